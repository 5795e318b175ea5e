set_reflex("no_floor", lambda view: not view["ground_ahead"], "stop")
