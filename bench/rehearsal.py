"""Runs a program with every branch of its tree open and nothing driven, and samples what that costs."""

import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reflexarc.control.commands.program_run import load_program
from reflexarc.control.robot_file import find_robot
from reflexarc.control.run import open_run
from reflexarc.control.run_handle import Run
from reflexarc.control.timing import Timing
from reflexarc.drivers.driver import EPISODE_ENDED
from reflexarc.drivers.errors import DeviceError
from reflexarc.drivers.shipping import ship
from reflexarc.reflex_engine.plan import MAX_FUNCTIONS
from reflexarc.units import messages
from reflexarc.units.connection import RunEndedError
from reflexarc.units.motion import sleep
from reflexarc.units.outcomes import REACTIVE_FAULT, Escalation

_POLL_SECONDS = 0.02
_STEADY_SECONDS = 0.3
_LONGEST_WAIT_SECONDS = 120.0
_FOREVER_SECONDS = 1e8


@dataclass
class Samples:
    """The costs of a node's condition, or of a unit's controllers in one tier."""

    latest: dict[str, Any]  # as the overview last described it
    seconds: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Rehearsal:
    nodes: list[Samples]
    controllers: list[Samples]
    faults: list[str]
    timing: Timing
    period_seconds: float  # or a stepped device's step; 0 if the device sets no pace
    reactive_budget_seconds: float
    program: dict[str, Any] | None  # its report, if it ended


def rehearse(file: Path, robot: str, args: dict[str, Any], seconds: float, budget_ms: float | None) -> Rehearsal:
    program = load_program(file, [])
    try:
        with (
            tempfile.TemporaryDirectory() as folder,  # recording is part of the load, but this trace is of no use
            open_run(
                find_robot(robot, args), budget_ms, quiet=True, trace=Path(folder, "bench.mcap"), is_rehearsal=True
            ) as run,
        ):
            return _Sampler(run).rehearse(program, file.name, seconds)
    except RunEndedError:
        raise DeviceError("the run ended while it was being benched") from None


class _Sampler:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._nodes: dict[str, Samples] = {}
        self._controllers: dict[tuple[str, bool], Samples] = {}
        self._overview = run.overview()  # from now on, the cycle measures costs

    def rehearse(self, program: messages.Program, name: str, seconds: float) -> Rehearsal:
        run, layout = self._run, self._run.operator.layout
        unit = run.start_program(program, name)
        if layout.profile.step_seconds:  # its time stands still unless somebody waits for it
            pacer = messages.Program(ship(_keep_time_moving, ""))
            run.start_program(pacer, "the bench")
        self._await_compiling(unit)
        for samples in self._nodes.values():
            samples.seconds.clear()
        before = run.timing()
        self._sample(seconds)
        return Rehearsal(
            nodes=list(self._nodes.values()),
            controllers=list(self._controllers.values()),
            faults=self._faults(),
            timing=run.timing() - before,
            period_seconds=layout.profile.step_seconds or layout.shortest_period,
            reactive_budget_seconds=self._overview["interpreter_budget_seconds"],
            program=run.report_of(unit),
        )

    def _await_compiling(self, unit: int) -> None:
        """Until the program has got going, and for a while has set no node and had nothing to compile."""
        give_up = time.monotonic() + _LONGEST_WAIT_SECONDS
        while time.monotonic() < give_up:
            before = self._overview
            was_compiling = self._sample(_STEADY_SECONDS)
            after = self._overview
            has_begun = after["executions"] or after["node_count"] or self._run.report_of(unit)
            is_steady = after["node_count"] == before["node_count"] and after["time"] > before["time"]
            if _hindrances(after) or (has_begun and is_steady and not was_compiling):
                return

    def _sample(self, seconds: float) -> bool:
        """Returns whether anything was waiting to be compiled."""
        was_compiling, end = False, time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(_POLL_SECONDS)
            overview = self._overview = self._run.overview(MAX_FUNCTIONS, self._overview["news_seen"])
            for node in overview["nodes"]:
                was_compiling |= _add(self._nodes.setdefault(node["name"], Samples(node)), node)
            responses = [node["response"] for node in overview["nodes"] if "response" in node]
            for execution in (*overview["executions"], *responses):
                if execution.get("awaits_compiling"):
                    was_compiling = True
                elif execution["cost_seconds"]:
                    key = execution["unit"], execution["compiled"]
                    _add(self._controllers.setdefault(key, Samples(execution)), execution)
        return was_compiling

    def _faults(self) -> list[str]:
        """An event names the node as well, but only some faults are told as events."""
        told = [event.detail["reason"] for event in self._run.events if event.name == REACTIVE_FAULT]
        idle = [node["response"] for node in self._overview["nodes"] if "response" in node and not node["starts"]]
        known = told + [fault for response in idle for fault in response["faults"]]  # it was called out of its turn
        untold = [fault for fault in self._overview["faults"] if not any(fault in text for text in known)]
        return list(dict.fromkeys([*told, *untold, *_hindrances(self._overview)]))


def _keep_time_moving() -> None:
    while True:
        try:
            sleep(_FOREVER_SECONDS)
        except Escalation as cut:
            if cut.event != EPISODE_ENDED:
                raise


def _hindrances(overview: dict[str, Any]) -> list[str]:
    down = [f"{device['name']} is down" for device in overview["devices"] if not device["is_online"]]
    return down + (["the emergency stop is on, so no controller ran"] if overview["is_halted"] else [])


def _add(samples: Samples, described: dict[str, Any]) -> bool:
    """Returns whether it awaits compiling, in which case its cost is not the one that it will have."""
    samples.latest, is_compiling = described, bool(described.get("awaits_compiling"))
    if described["cost_seconds"] and not is_compiling:
        samples.seconds.append(described["cost_seconds"])
    return is_compiling
