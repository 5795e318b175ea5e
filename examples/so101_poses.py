"""A simulated SO-101 reaches three poses, then presses on the table until an overload reflex takes it back.

    reflexarc run examples/so101_poses.py --robot mujoco:SO-ARM100/Simulation/SO101/scene.xml

The model is in its makers' repository, TheRobotStudio/SO-ARM100. Add `--arg viewer=true` to watch.
"""

import numpy as np

from reflexarc import Escalation, get_state, run_controller, set_reflex

SPEED = 1.5  # rad/s
OVERLOAD = 3.0  # N m; the servos can give 3.35

# shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper
POSES = {
    "left": np.array([-0.8, -0.5, 0.4, 0.3, 0.0, 1.0]),
    "right": np.array([0.8, -0.3, -0.2, 0.6, 1.0, 0.2]),
    "home": np.zeros(6),
}
UNDER_THE_TABLE = np.array([0.0, 1.2, 0.0, 0.3, 0.0, 0.0])


def move_to(pose):
    start = get_state()["rest_ctrl"]
    seconds = max(np.abs(pose - start).max() / SPEED, 0.1)

    def ramp(view):
        return {"ctrl": start + min(view["elapsed"] / seconds, 1.0) * (pose - start)}

    return run_controller(ramp, until=lambda view: np.abs(view["qpos"] - pose).max() < 0.01, max_seconds=seconds + 1)


def retreat():
    move_to(POSES["home"])


set_reflex("overload", lambda view: np.abs(view["actuator_force"]).max() > OVERLOAD, retreat, for_seconds=0.1)

for name, pose in POSES.items():
    print(f"reached {name} in {move_to(pose)['seconds']:.2f} s")

try:
    move_to(UNDER_THE_TABLE)
except Escalation as cut:
    print(f"{cut.event} by {cut.detail['by']}")

move_to(POSES["home"])  # this waits for the reflex to give the arm back
print(f"back home, with at most {np.abs(get_state()['actuator_force']).max():.1f} N m on a joint")
