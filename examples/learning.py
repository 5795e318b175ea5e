"""The rover learns: skills are proposed, admitted, used, replayed and validated, or else demoted.

python examples/learning.py [FOLDER]

A script stands in for the model. Everything is kept in FOLDER, the host's settings too, so yours stay as they are.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import reflexarc
from reflexarc import Escalation, act, get_state, library, recall, remember

DRIVE_TO = '''
import math

class drive_to(ClosedLoop):
    """Drive to a point across open ground."""

    x: float
    y: float

    def do(self):
        x, y = self.x, self.y

        def steer(view):
            bearing = math.atan2(y - view["y"], x - view["x"]) - view["heading"]
            error = math.atan2(math.sin(bearing), math.cos(bearing))
            return {"speed": 0.9 if abs(error) < 0.3 else 0.0, "turn": max(-3.0, min(3.0, 6 * error))}

        run_controller(steer, until=lambda view: math.hypot(x - view["x"], y - view["y"]) < 0.03, max_seconds=10)
'''
LEDGE_GUARD = '''
"""Stops the rover at the ledge."""
set_reflex("no_floor", lambda view: not view["ground_ahead"] and view["command"]["speed"] > 0, "stop")
'''
WIGGLE = '''
def wiggle():
    """Turn a little and back."""
    act({"turn": 1.0}, 0.1)
    act({"turn": -1.0}, 0.1)
'''
CHARGE = '''
class charge(ClosedLoop):
    """Back onto the dock. It works from where the rover starts, which is all that its test tries."""

    tries = 1

    def do(self):
        act({"speed": -0.6}, 1.0)

    def check(self):
        return get_state()["docked"] or "not on the dock"
'''
ROVER = "sim:stepped-rover"


def command(*arguments):
    print("\n$ reflexarc", *arguments, flush=True)
    subprocess.run([Path(sys.executable).with_name("reflexarc"), *arguments], check=False)


folder = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp(prefix="learning-")).resolve()
(folder / "reflexarc").mkdir(parents=True, exist_ok=True)
(folder / "reflexarc/settings.toml").write_text('[learning]\nadmission = "own_test"\nfixtures = ["rover"]\n')
os.environ["XDG_CONFIG_HOME"] = str(folder)
os.chdir(folder)

print("The first run proposes.")
with reflexarc.start(ROVER, library="library", learn=True) as run:
    library.propose("skill", "drive_to", DRIVE_TO, "assert drive_to(0.5, 0.5)")
    library.propose("skill", "charge", CHARGE, "assert charge()")
    library.propose("note", "cat", "A cat crosses the path at x = 2. It walks on if the rover waits.")
    remember("mud", "the rover gets stuck here", where=(2.0, 1.5), name="mud", keep=True)
    run.learner.between_programs()  # the trials; a model's loop does this by itself

    print("drive_to arrived:", library.skills.drive_to(0.5, -1.0).ok)
    for _ in range(3):
        print("charge:", library.skills.charge().reason)

print("\nThe second run tries drive_to again, and proposes more.")
with reflexarc.start(ROVER, library="library", learn=True) as run:
    print("skills:", *library.skills)
    library.propose("reactive", "ledge_guard", LEDGE_GUARD, "assert reflexes()")
    library.propose("skill", "wiggle", WIGGLE, "wiggle()")
    run.learner.between_programs()

command("library", "evaluate", "library", "drive_to", "--tasks", "rover", "--seeds", "5")
command("library", "evaluate", "library", "wiggle", "--tasks", "rover", "--seeds", "5")

print("\nA frozen run uses a copy, and starts with the learned reflex.")
shutil.copytree("library", "elsewhere", dirs_exist_ok=True)
with reflexarc.start(ROVER, library="elsewhere"):
    print("drive_to arrived:", library.skills.drive_to(0.5, 0.0).ok)
    try:
        act({"speed": 0.5}, 20)
    except Escalation as cut:
        print(f"{cut.event} by {cut.detail['by']}; fallen: {get_state()['fallen']}")
    print("nearest:", recall(near=(2, 1))[0]["text"])

command("library", "show", str(folder / "elsewhere"))
