"""A slow policy drives an arm without a gap, and a reflex takes the arm from it at the first touch.

reflexarc run examples/streamed_policy.py --robot mujoco:examples/two_link_arm.xml --arg paced=true --arg hz=100
"""

import time

import numpy as np

from reflexarc import Escalation, controller, get_state, set_reflex, stream, wait_until

HZ = 50  # rows a second
ROWS = 100  # in a chunk: it must last until the next has been worked out, with room to spare


def policy(state, goal):
    """Stands in for a learned policy, which looks once and then thinks for 60 ms."""
    time.sleep(0.06)
    seconds_ahead = np.arange(1, ROWS + 1)[:, None] / HZ
    return {"ctrl": goal + (state["qpos"] - goal) * np.exp(-3 * seconds_ahead)}


def follow_policy(goal):
    chunks = 0
    with stream(HZ, timeout=2) as rows:
        while np.abs((state := get_state())["qpos"] - goal).max() > 0.02:
            rows.send(policy(state, goal), at=state["time"])  # the rows that passed while it thought are skipped
            chunks += 1
    print(f"reached {goal} with {chunks} chunks in {rows.report['steps']} steps")


def recoil(view):
    return {"ctrl": [view["qpos"][0] - 0.05, 0.0]}


set_reflex("touched", lambda view: view["contact"] > 0, controller(recoil, until=lambda view: view["qpos"][0] < 1.0))

follow_policy(np.array([0.6, -0.4]))
try:
    follow_policy(np.array([1.8, 0.0]))
except Escalation as cut:
    print(f"{cut.event} by {cut.detail['by']}")
wait_until(lambda view: view["qpos"][0] < 1.0, max_seconds=10)
print("the arm is clear of the post")
