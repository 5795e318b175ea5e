def nudge():
    act({"speed": 0.1}, 0.2)
