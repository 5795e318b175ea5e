"""The examples on simulators, run as their first lines say."""

import os
import re
import runpy
from pathlib import Path

import pytest
from simulators import CHECKOUT, EXAMPLES, draw_in_software
from waiting import command_line

import reflexarc

SO101 = Path(os.environ.get("SO101_MODEL") or CHECKOUT.parent / "shared/models/so101/scene.xml")


def output_of(example, robot, *options):
    result = command_line("run", EXAMPLES / example, "--robot", robot, *options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.skipif(not SO101.is_file(), reason="set SO101_MODEL to the scene.xml of the SO-101's MuJoCo model")
def test_the_so101_reaches_its_poses_and_an_overload_interrupts_it():
    output = output_of("so101_poses.py", f"mujoco:{SO101}")
    assert re.findall(r"reached (\w+)", output) == ["left", "right", "home"]
    assert "PREEMPTED by overload" in output
    assert float(re.search(r"back home, with at most (\S+)", output)[1]) < 3


def test_a_compiled_controller_balances_the_inverted_pendulum():
    assert "stayed up: a reward of 1000 in 1000 steps" in output_of("inverted_pendulum.py", "gym:InvertedPendulum-v5")


def test_a_visual_servo_follows_the_ball(monkeypatch):
    draw_in_software(monkeypatch)
    output = output_of("visual_servo.py", EXAMPLES / "pan_tilt.toml")
    first, *later = [list(map(float, row)) for row in re.findall(r"pan (\S+) rad, ball at (\S+) (\S+)", output)]
    assert min(abs(first[1]), abs(first[2])) > 0.3
    assert all(abs(right) < 0.1 and abs(down) < 0.1 for _, right, down in later)
    assert later[0][0] - later[-1][0] > 0.5  # the ball has swung across meanwhile


def test_a_slow_policy_drives_the_arm_without_a_gap_until_a_reflex_takes_over(tmp_path, capsys):
    (tmp_path / "logged.py").write_text(f"""
from reflexarc.drivers.sim.mujoco_model import PacedModel, Settings

class LoggedArm(PacedModel):
    def __init__(self):
        super().__init__({str(EXAMPLES / "two_link_arm.xml")!r}, Settings(hz=100, watchdog_ms=5000))
        self.log = open({str(tmp_path / "log")!r}, "w", buffering=1)

    def safe(self, state):
        return {{"ctrl": state["rest_ctrl"].round(3)}}  # which tells a cycle that nobody drives from a row

    def write(self, command):
        self.log.write("." if (command["ctrl"] == command["ctrl"].round(3)).all() else "d")
        super().write(command)

    def close(self):
        self.log.close()
""")
    with reflexarc.start(f"{tmp_path / 'logged.py'}:LoggedArm", quiet=True):
        runpy.run_path(str(EXAMPLES / "streamed_policy.py"))
    output = capsys.readouterr().out
    chunks, steps = map(int, re.search(r"with (\d+) chunks in (\d+) steps", output).groups())
    first_stretch = re.search("d+", (tmp_path / "log").read_text())[0]
    assert len(first_stretch) >= steps > chunks > 1
    assert "PREEMPTED by touched\nthe arm is clear of the post" in output
