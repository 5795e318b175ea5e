"""Turns a plain Python function of the view into flat numba source, and loads the result."""
