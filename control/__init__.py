"""A run: its arbiter, the supervision of its processes, and the command line."""
