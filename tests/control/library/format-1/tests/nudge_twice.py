nudge_twice()
