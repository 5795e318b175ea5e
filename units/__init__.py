"""The calls that programs make, and the processes that programs run in."""
