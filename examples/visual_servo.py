"""A camera follows a red ball. A sense finds it in each picture, and a compiled controller turns the head.

reflexarc run examples/visual_servo.py --robot examples/pan_tilt.toml
"""

import numpy as np

from reflexarc import get_state, run_controller, sense, set_reflex

GAIN = 6.0  # rad/s for a ball at the picture's edge


def ball_offset(axis):
    """A sense: where the red pixels are along one axis of the picture, from -1 to 1, or None if there are none."""

    def offset(state):
        red, green, blue = state["image"][::2, ::2].transpose(2, 0, 1)
        is_ball = (red > 100) & (green < red // 3) & (blue < red // 3)
        places = np.nonzero(is_ball)[axis]
        return float(2 * (places.mean() + 0.5) / is_ball.shape[axis] - 1) if len(places) else None

    return offset


def follow(view):
    right, down = view["sensed"]["right"], view["sensed"]["down"]
    if right is None or down is None:
        return None
    return {"ctrl": np.clip([-GAIN * right, GAIN * down], -3.0, 3.0)}


sense("down", ball_offset(0))
sense("right", ball_offset(1))
set_reflex("ball_lost", lambda view: view["sensed"]["right"] is None, "stop", for_seconds=0.5)

for _ in range(6):
    state = get_state()
    print(f"pan {state['qpos'][0]:+.2f} rad, ball at {state['sensed']['right']:+.2f} {state['sensed']['down']:+.2f}")
    run_controller(follow, max_seconds=0.5)
