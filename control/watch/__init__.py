"""`reflexarc watch`: a live run, on a terminal."""
