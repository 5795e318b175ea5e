"""Traces: recording a run to an MCAP file, and showing, plotting and replaying it."""
