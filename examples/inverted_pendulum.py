"""A compiled controller balances Gymnasium's inverted pendulum for a whole episode.

reflexarc run examples/inverted_pendulum.py --robot gym:InvertedPendulum-v5
"""

import numpy as np

from reflexarc import Escalation, prepare, run_controller

GAINS = np.array([0.5, 6.0, 0.7, 0.9])  # the cart's position, the pole's angle, and their speeds


def balance(view):
    return {"action": [np.clip(GAINS @ view["observation"], -3.0, 3.0)]}


prepare(balance)
try:
    run_controller(balance)
except Escalation as cut:
    if cut.event != "EPISODE_ENDED":
        raise
    outcome = "fell" if cut.detail["terminated"] else "stayed up"
    print(f"the pole {outcome}: a reward of {cut.detail['total_reward']:g} in {cut.detail['episode_steps']} steps")
