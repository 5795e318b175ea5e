def nudge():
    act({"speed": float(FILES["speed.txt"])}, 0.2)
