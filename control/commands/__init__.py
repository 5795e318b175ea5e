"""The commands that have no folder of their own, and what commands share."""
