"""`reflexarc check`: tries each device of a robot against the rules that a run relies on."""

import contextlib
import shutil
from collections.abc import Iterator

from reflexarc.control.diagnosis import trials
from reflexarc.control.diagnosis.findings import Finding, Verdict, print_findings
from reflexarc.control.diagnosis.probe import Probe
from reflexarc.control.diagnosis.trials import DoubtError, NotApplicableError, ShortfallError, Trial
from reflexarc.control.latches import is_latched
from reflexarc.control.printing import printable
from reflexarc.control.robot_file import Robot
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.folders import new_run_folder
from reflexarc.drivers.profile import Profile
from reflexarc.reflex_engine.layout import Device, Layout


def check_robot(robot: Robot, may_move: bool) -> int:
    """Print what is found, and return the exit status. Only with `may_move` is a physical device driven."""
    failed: list[str] = []
    opened: list[Device] = []
    for attachment in robot.devices:
        print(printable(attachment.name), flush=True)
        folder = new_run_folder("check-")
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, folder)
            probe = cleanup.enter_context(contextlib.closing(Probe(attachment, folder)))
            failed += print_findings(examine(probe, may_move))
        if probe.link.profile:
            opened.append(Device(attachment.name, probe.link.profile, attachment.prefix))
    if opened:
        Layout(opened)  # it refuses devices that cannot be one robot
    print(f"\nIt falls short on: {', '.join(dict.fromkeys(failed))}." if failed else "\nIt passes.")
    return 1 if failed else 0


def examine(probe: Probe, may_move: bool) -> Iterator[Finding]:
    attachment = probe.link.attachment
    try:
        probe.open()
    except (DeviceError, UsageError) as error:
        if isinstance(error, UsageError) and not attachment.optional:
            raise UsageError(f"{attachment.name}: {error}") from None
        yield Finding(Verdict.WARNING if attachment.optional else Verdict.FAILED, "opening", str(error))
        return
    yield Finding(Verdict.OK, "opening", _summary(probe.profile))
    yield from _hardware_timeout(probe.profile)

    chosen = dict(trials.STILL)
    if probe.profile.inputs and (hindrance := _why_not_to_move(probe, may_move)):
        yield Finding(Verdict.SKIPPED, "moving", f"{', '.join(trials.MOVING)}: {hindrance}")
    elif probe.profile.inputs:
        chosen |= trials.MOVING
    for topic, trial in (chosen | {"reopening": trials.reopening}).items():
        try:
            yield _try(topic, trial, probe)
        except DeviceError as error:
            yield Finding(Verdict.FAILED, topic, str(error))
            return


def _try(topic: str, trial: Trial, probe: Probe) -> Finding:
    try:
        finding = Finding(Verdict.OK, topic, trial(probe))
    except NotApplicableError as reason:
        finding = Finding(Verdict.SKIPPED, topic, str(reason))
    except DoubtError as doubt:
        finding = Finding(Verdict.WARNING, topic, str(doubt))
    except ShortfallError as shortfall:
        finding = Finding(Verdict.FAILED, topic, str(shortfall))
    if topic in trials.MOVING:
        probe.carry_out({})
    return finding


def _why_not_to_move(probe: Probe, may_move: bool) -> str | None:
    is_physical = probe.profile.physical
    if probe.was_halted or (is_physical and is_latched(probe.link.attachment.identity)):
        return "its emergency stop is latched; `reflexarc reset` clears it"
    return "it is physical; clear the space around it and add --move" if is_physical and not may_move else None


def _summary(profile: Profile) -> str:
    timing = [f"{1000 * profile.step_seconds:g} ms a step"] if profile.step_seconds else []
    timing += [f"{profile.max_hz:g} Hz"] if profile.max_hz else []
    counts = [
        f"{len(named)} {what}{'s' * (len(named) != 1)}"
        for what, named in (("signal", profile.state), ("input", profile.inputs))
    ]
    return ", ".join(["physical" if profile.physical else "not physical", *counts, *(timing or ["not paced"])])


def _hardware_timeout(profile: Profile) -> Iterator[Finding]:
    if not (profile.physical and profile.inputs):
        return
    if profile.hardware_timeout_ms:
        yield Finding(Verdict.OK, "hardware timeout", f"it says that it stops after {profile.hardware_timeout_ms:g} ms")
    else:
        yield Finding(
            Verdict.WARNING,
            "hardware timeout",
            "there is none: if its worker or its computer dies, it keeps the last command",
            "If the hardware has one, arm it in open() and declare Profile(hardware_timeout_ms=...).",
        )
