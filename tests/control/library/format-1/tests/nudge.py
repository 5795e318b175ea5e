nudge()
