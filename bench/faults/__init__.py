"""Faults brought about on purpose, and what the device saw of each."""
