"""The cycle: numba code that runs on one native thread. It starts in `loop.py`."""
