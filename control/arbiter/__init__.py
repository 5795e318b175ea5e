"""The arbiter's rules. They have no I/O and no clock: events and the time go in, and effects come out."""
