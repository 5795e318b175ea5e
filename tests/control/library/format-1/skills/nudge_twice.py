def nudge_twice():
    nudge()
    nudge()
