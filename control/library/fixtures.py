"""What a host writes to judge learned code: fixtures, which admit it, and held-out tasks, which validate it."""

import importlib
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from reflexarc.control.library.settings import expanded_path
from reflexarc.drivers.attachment import resolved
from reflexarc.drivers.errors import UsageError, explain

BUILT_IN = {"rover": "reflexarc.control.library.rover"}
DEFAULT_SECONDS, DEFAULT_MODEL_SECONDS = 60.0, 600.0


@dataclass(frozen=True)
class Exercise:
    """A trusted program on a simulated robot of its own."""

    function: Callable[..., Any]
    robot: str
    args: Mapping[str, Any]
    max_seconds: float

    def __post_init__(self) -> None:
        if not (isinstance(self.max_seconds, int | float) and 0 < self.max_seconds < math.inf):
            raise UsageError(f"max_seconds must be a number above 0, not {self.max_seconds!r}")
        if inspect.iscoroutinefunction(self.function) or inspect.isgeneratorfunction(self.function):
            raise UsageError(f"{self.function.__name__} is async or a generator, so none of it would run")

    @property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or "").split())


@dataclass(frozen=True)
class Fixture(Exercise):
    name: str
    kind: str


@dataclass(frozen=True)
class Task(Exercise):
    ask: str | Callable[[int], str] | None


Found = TypeVar("Found", bound=Exercise)


def fixture(
    name: str,
    *,
    robot: str,
    args: Mapping[str, Any] | None = None,
    kind: Literal["skill", "reactive"] = "skill",
    max_seconds: float = DEFAULT_SECONDS,
) -> Callable[[Callable[..., object]], Fixture]:
    """Make a function the judge of the entry called `name`, on the simulated `robot`. It passes it by returning.

    The function is given the skill to call; for a reactive entry it is given nothing, and finds the nodes set. Its
    docstring tells the model what is wanted. `max_seconds` is in wall time.
    """
    if kind not in ("skill", "reactive"):
        raise UsageError(f'a fixture\'s kind is "skill" or "reactive", not {kind!r}')
    return lambda function: Fixture(function, robot, args or {}, max_seconds, name, kind)


def task(
    *,
    robot: str,
    args: Mapping[str, Any] | None = None,
    ask: str | Callable[[int], str] | None = None,
    max_seconds: float | None = None,
) -> Callable[[Callable[[int], float]], Task]:
    """Make a function a held-out task. Given a seed, it uses what the library has, and returns a score to maximise.

    With `ask`, a text or a function of the seed, a model first does what that says, and the function only scores it.
    """
    default = DEFAULT_SECONDS if ask is None else DEFAULT_MODEL_SECONDS
    return lambda function: Task(function, robot, args or {}, default if max_seconds is None else max_seconds, ask)


def read_exercises(file: str, folder: Path, kind: type[Found]) -> list[Found]:
    """Those of a built-in set, or of the host's own file, which is run here."""
    if file in BUILT_IN:
        members = vars(importlib.import_module(BUILT_IN[file]))
    else:
        path = expanded_path(file, folder)
        if not path.is_file():
            raise UsageError(f"the file {path} does not exist; the built-in sets are: {', '.join(BUILT_IN)}")
        try:
            members, folder = _run_file(path), path.parent
        except Exception as error:
            is_text = b"\0" not in path.read_bytes()
            raise UsageError(f"{path}: {explain(error) if is_text else 'save it as UTF-8'}") from None
    if not (found := [member for member in members.values() if isinstance(member, kind)]):
        raise UsageError(f"{file} has no function marked with @{kind.__name__.lower()}")
    return [_anchored(member, folder) for member in found]


def _run_file(path: Path) -> dict[str, Any]:
    """With its asserts even under `python -O`: they are the verdict."""
    members = {"__name__": "reflexarc_fixtures", "__file__": str(path)}
    sys.path.insert(0, str(path.parent))  # for its neighbours
    try:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True, optimize=0), members)
    finally:
        sys.path.remove(str(path.parent))
    return members


def _anchored(exercise: Found, folder: Path) -> Found:
    """A robot's file is looked for beside the file that names it."""
    robot = exercise.robot
    return replace(exercise, robot=str(folder / robot) if robot.lower().endswith(".toml") else resolved(robot, folder))
