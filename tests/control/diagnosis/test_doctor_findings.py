import grp
import os

import pytest
from waiting import command_line

from reflexarc.control.diagnosis import doctor
from reflexarc.control.diagnosis.findings import Verdict


@pytest.fixture
def computer(tmp_path):
    """Gives the findings on a computer that has these files."""

    def examined(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
            (tmp_path / name).chmod(0o660)
        return {finding.topic: finding for finding in doctor.examine_computer(tmp_path)}

    return examined


def files(governor, latency):
    return {
        "sys/devices/system/cpu/cpufreq/policy0/scaling_governor": "performance",
        "sys/devices/system/cpu/cpufreq/policy4/scaling_governor": governor,
        "sys/bus/usb-serial/devices/ttyUSB0/latency_timer": latency,
        "dev/ttyUSB0": "",
    }


def test_a_well_set_computer_needs_no_fix(computer, monkeypatch):
    monkeypatch.setattr(os, "sched_setscheduler", lambda *_: None)
    findings = computer(files("performance", 1)).values()
    assert [(finding.verdict, finding.fix) for finding in findings] == [(Verdict.OK, "")] * 5


def test_a_kernel_that_cannot_confine_is_named(computer, monkeypatch):
    monkeypatch.setattr(doctor, "obstacles", lambda: {"Landlock": "it is switched off"})
    assert "lsm=" in computer({})["confinement"].fix


def test_each_trouble_comes_with_its_fix(computer, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "sched_setscheduler", refuse)
    monkeypatch.setattr(os, "access", lambda *_: False)
    findings = computer(files("powersave", 16))
    assert "rtprio 42" in findings["real-time rights"].fix
    assert "powersave" in findings["CPU governor"].text
    assert "echo performance" in findings["CPU governor"].fix
    assert findings["serial permissions"].verdict is Verdict.FAILED
    joins = f"usermod -aG {grp.getgrgid(os.getgid()).gr_name}" if os.getgid() else "chown"  # never join root's group
    assert joins in findings["serial permissions"].fix
    assert "16 ms" in findings["USB latency"].text
    assert "ttyUSB0/latency_timer" in findings["USB latency"].fix


def test_what_the_computer_lacks_is_skipped_and_nothing_is_changed(computer):
    before = os.sched_getscheduler(0)
    assert [finding.verdict for finding in computer({}).values()][2:] == [Verdict.SKIPPED] * 3
    assert os.sched_getscheduler(0) == before


def test_the_command_prints_every_topic():
    result = command_line("doctor")
    assert all(topic in result.stdout for topic in ("real-time", "governor", "permissions", "latency"))
    assert result.returncode == ("FAILED" in result.stdout)
