"""Measurements of a run on this computer, beside its peers."""
