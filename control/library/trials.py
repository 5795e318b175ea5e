"""Tries a version in a run of its own, on a simulated robot, so that nothing that it does reaches the real run."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from reflexarc.control.launch import Confinement
from reflexarc.control.library.entries import Version
from reflexarc.control.library.fixtures import DEFAULT_SECONDS, Fixture
from reflexarc.control.robot_file import Robot, find_robot
from reflexarc.control.run import open_run
from reflexarc.control.run_handle import Run
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.shipping import ship
from reflexarc.units import messages
from reflexarc.units.learned import LearnedSkill, run_own_test

_PASSED = "passed"


@contextlib.contextmanager
def simulated_run(
    robot: Robot, loaded: Sequence[Version], needed: Sequence[Version], confinement: Confinement
) -> Iterator[Run]:
    with open_run(robot, quiet=True, trace=False, confinement=confinement, is_trial=True) as run:
        run.learner.stock.load(loaded, needed)
        yield run


class Finished(NamedTuple):
    ended: str
    returned: Any
    failure: str | None


def finish(run: Run, program: Callable[[], Any], name: str, seconds: float, is_confined: bool) -> Finished:
    """The limit is in wall time, which a busy loop cannot stop."""
    unit = run.start_program(messages.Program(ship(program, name)), name, is_confined=is_confined)
    if not (report := run.report_of(unit, seconds)):
        return Finished("timeout", None, f"it had not ended after {seconds:g} s")
    ended = report["ended"]
    return Finished(ended, report["returned"], None if ended == "returned" else str(report["error"] or ended))


def try_on_fixtures(
    fixtures: list[Fixture], version: Version, needed: list[Version], confinement: Confinement
) -> str | None:
    """Why it failed, if it did. A fixture is a trusted unit, and the entry runs in others, which are confined."""
    arguments = [LearnedSkill(*version.key)] if version.kind == "skill" else []
    for fixture in fixtures:
        with simulated_run(find_robot(fixture.robot, dict(fixture.args)), [version], needed, confinement) as run:
            judge = functools.partial(_judge, fixture.function, *arguments)
            if failure := _try(run, version, judge, fixture.max_seconds, is_confined=False):
                return failure
    return None


def try_own_test(robot: Robot, version: Version, needed: list[Version], confinement: Confinement) -> str | None:
    skills = version.record.needs | ({version.name: version.id} if version.kind == "skill" else {})
    with simulated_run(robot, [version], needed, confinement) as run:
        test = functools.partial(run_own_test, *version.key, version.content.test, skills)
        failure = _try(run, version, test, DEFAULT_SECONDS, is_confined=True)
        is_untested = version.kind == "skill" and version.key not in run.learner.stock.take_uses()
        return failure or (f"the test never calls {version.name}" if is_untested else None)


def _try(run: Run, version: Version, program: Callable[[], str], seconds: float, is_confined: bool) -> str | None:
    if version.kind == "reactive" and (failure := run.learner.stock.set_reactive(version)):
        return failure
    _, returned, failure = finish(run, program, "trial", seconds, is_confined)
    return failure or (None if returned == _PASSED else "it left before its end")


def _judge(function: Callable[..., object], *arguments: LearnedSkill) -> str:
    if (verdict := function(*arguments)) is not None and not verdict:
        raise UsageError(f"the fixture returned {verdict!r}")
    return _PASSED
