"""`reflexarc doctor`: what on this computer would slow a robot down or keep it from connecting."""

import grp
import os
import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reflexarc.control.diagnosis.findings import Finding, Verdict
from reflexarc.drivers.confinement import obstacles
from reflexarc.drivers.kernel import LONE_DEVICE_PRIORITY, enter_realtime

_LATENCY_RULE = 'ACTION=="add", SUBSYSTEM=="usb-serial", DRIVER=="ftdi_sio", ATTR{latency_timer}="1"'
_CONFINEMENT_FIXES = {
    "Landlock": "Use Linux 5.13 or newer, and put landlock in the lsm= list on the kernel's command line.",
    "seccomp": "sudo apt install libseccomp2",
}


def examine_computer(root: Path = Path("/")) -> Iterator[Finding]:
    """It changes nothing. `root` is the folder that has `sys` and `dev`."""
    yield _realtime_rights()
    yield _confinement()
    yield _governor(root)
    yield from _serial_permissions(root)
    yield from _usb_latency(root)


def _realtime_rights() -> Finding:
    with ThreadPoolExecutor(1) as pool:  # on a thread that ends at once
        if pool.submit(enter_realtime, LONE_DEVICE_PRIORITY).result():
            return Finding(Verdict.OK, "real-time rights", "the cycle and the workers may use SCHED_FIFO")
    return Finding(
        Verdict.WARNING,
        "real-time rights",
        "SCHED_FIFO is refused, so any busy program can make a cycle late",
        f'echo "$USER - rtprio {LONE_DEVICE_PRIORITY}" | sudo tee /etc/security/limits.d/reflexarc.conf\n'
        f"Then log in again. A systemd service needs LimitRTPRIO={LONE_DEVICE_PRIORITY}, "
        f"and Docker --ulimit rtprio={LONE_DEVICE_PRIORITY}.",
    )


def _confinement() -> Finding:
    for mechanism, why in obstacles().items():
        said = f"there is no {mechanism} ({why}), so a model's code drives a physical robot only with --trust-programs"
        return Finding(Verdict.WARNING, "confinement", said, _CONFINEMENT_FIXES[mechanism])
    return Finding(Verdict.OK, "confinement", "a model's code is confined by Landlock and seccomp")


def _governor(root: Path) -> Finding:
    files = "sys/devices/system/cpu/cpufreq/policy*/scaling_governor"
    governors = {_setting(file) for file in root.glob(files)} - {""}
    if not governors:
        return Finding(Verdict.SKIPPED, "CPU governor", "there is none to set, as in a virtual machine")
    if others := sorted(governors - {"performance"}):
        return Finding(
            Verdict.WARNING,
            "CPU governor",
            f"{' and '.join(others)} slows a core down between cycles",
            f"echo performance | sudo tee /{files}",
        )
    return Finding(Verdict.OK, "CPU governor", "performance")


def _serial_permissions(root: Path) -> Iterator[Finding]:
    ports = sorted(port for kind in ("ACM", "USB") for port in root.glob(f"dev/tty{kind}*"))
    if not ports:
        yield Finding(Verdict.SKIPPED, "serial permissions", "no USB serial port is plugged in")
    for port in ports:
        if os.access(port, os.R_OK | os.W_OK):
            yield Finding(Verdict.OK, "serial permissions", f"you may use {port}")
        else:
            yield Finding(Verdict.FAILED, "serial permissions", f"you may not use {port}", _access_fix(port))


def _access_fix(port: Path) -> str:
    status = port.stat()
    group = next((group.gr_name for group in grp.getgrall() if group.gr_gid == status.st_gid), None)
    if group and status.st_gid != 0 and status.st_mode & 0o060 == 0o060:
        return f'sudo usermod -aG {shlex.quote(group)} "$USER"\nThen log in again.'
    return f'sudo chown "$USER" {shlex.quote(str(port))}\nThat lasts until it is unplugged.'


def _usb_latency(root: Path) -> Iterator[Finding]:
    timers = sorted(root.glob("sys/bus/usb-serial/devices/*/latency_timer"))
    if not timers:
        yield Finding(Verdict.SKIPPED, "USB latency", "no adapter with a latency_timer is plugged in")
    for timer in timers:
        port, milliseconds = timer.parent.name, _setting(timer)
        if not milliseconds.isdecimal():
            yield Finding(Verdict.SKIPPED, "USB latency", f"{timer} cannot be read")
        elif int(milliseconds) <= 1:
            yield Finding(Verdict.OK, "USB latency", f"{port} has a latency_timer of {milliseconds} ms")
        else:
            yield Finding(
                Verdict.WARNING,
                "USB latency",
                f"{port} holds each reply back for up to {milliseconds} ms",
                f"echo 1 | sudo tee {shlex.quote(str(timer))}\n"
                f"To keep it: echo {shlex.quote(_LATENCY_RULE)} | sudo tee /etc/udev/rules.d/99-reflexarc.rules",
            )


def _setting(file: Path) -> str:
    """Empty if the kernel will not say, as for a core that is switched off."""
    try:
        return file.read_text().strip()
    except OSError:
        return ""
