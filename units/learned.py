"""Runs learned code. The host gives its source to confined units only, so a trusted one calls it through a new unit."""

import contextlib
import functools
import inspect
import linecache
import sys
import types
from typing import Any

import msgspec
import numpy as np

from reflexarc.drivers.driver import EPISODE_ENDED
from reflexarc.drivers.errors import UsageError, explain
from reflexarc.drivers.shipping import ship
from reflexarc.drivers.slots import decode_plain, encode_plain
from reflexarc.units import messages
from reflexarc.units.connection import RunEndedError, current
from reflexarc.units.entries import Entry
from reflexarc.units.host import ask_host
from reflexarc.units.outcomes import ENTRY_FAILED, Cancelled, Escalation
from reflexarc.units.public_calls import public_calls
from reflexarc.units.skills import Result

_MODULE = "reflexarc_learned"
_loaded: dict[tuple[str, str], Any] = {}


class _Outcome(msgspec.Struct):
    value: Any = None
    is_result: bool = False
    event: tuple[str, dict[str, Any]] | None = None


class LearnedSkill:
    """One version of a library's skill. Call it as you would the skill."""

    def __init__(self, name: str, version: str) -> None:
        self.__name__, self.version = name, version

    def __repr__(self) -> str:
        return f"<the learned skill {self.__name__}, version {self.version}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        key = (self.__name__, self.version)
        code = ask_host("library.fetch", name=self.__name__, version=self.version, is_known=key in _loaded)
        if code is None:
            return self._call_confined(args, kwargs)
        try:
            if key not in _loaded:
                _loaded[key] = _run_entry(self.__name__, code)[self.__name__]
            result = _ran(self.__name__, _loaded[key](*args, **kwargs))
        except RunEndedError:
            raise
        except Exception as error:
            if not (isinstance(error, Escalation) and error.event == EPISODE_ENDED):
                self._count(explain(error))
            raise
        if isinstance(result, Result):
            self._count(None if result else str(result.reason))
        else:
            self._count("it returned False" if result is False or result is np.False_ else None)
        return result

    def _count(self, failure: str | None) -> None:
        ask_host("library.use", name=self.__name__, version=self.version, failure=failure and failure[:500])

    def _call_confined(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            call = functools.partial(_call_for_another, self, encode_plain((args, kwargs)))
        except (OverflowError, RecursionError, TypeError) as error:
            raise UsageError(f"{self.__name__} runs confined, so its arguments are plain data: {error}") from None
        request = messages.Spawn(messages.Program(ship(call, "")), self.__name__, kind="skill", is_confined=True)
        unit = Entry(current().request(request))
        try:
            returned = unit.wait()
        except (Cancelled, KeyboardInterrupt):  # it must not drive on for a caller who has left
            with contextlib.suppress(RunEndedError, UsageError):
                unit.cancel()
            raise
        try:
            outcome = msgspec.convert(returned, _Outcome)
        except msgspec.ValidationError:
            reason = f"{self.__name__} was cut short ({unit.status})"
            raise Escalation(ENTRY_FAILED, {"reason": reason, "entry": unit.id, "report": unit.report}) from None
        if outcome.event:
            raise Escalation(*outcome.event)
        return Result(outcome.value) if outcome.is_result else outcome.value


def _ran(name: str, result: Any) -> Any:
    if inspect.iscoroutine(result) or inspect.isgenerator(result):
        result.close()
        raise UsageError(f"{name} is async or a generator, so none of it ran")
    return result


def _call_for_another(skill: LearnedSkill, arguments: bytes) -> dict[str, Any]:
    args, kwargs = decode_plain(arguments)
    try:
        value = skill(*args, **kwargs)
    except Escalation as cut:
        return {"event": (cut.event, cut.detail)}
    is_result = isinstance(value, Result)
    try:
        return {"value": decode_plain(encode_plain(dict(value) if is_result else value)), "is_result": is_result}
    except TypeError as error:
        raise UsageError(f"a trusted caller can be given only plain data: {error}") from None


def _run_source(text: str, filename: str, names: dict[str, Any]) -> dict[str, Any]:
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)  # for compiling lambdas
    # A dataclass looks for its module. This one stays empty, so that functions go to other processes by value.
    sys.modules.setdefault(_MODULE, types.ModuleType(_MODULE))
    namespace = {**public_calls(), **names, "__name__": _MODULE}
    exec(compile(text, filename, "exec", dont_inherit=True, optimize=0), namespace)
    return namespace


def _run_entry(name: str, code: dict[str, Any]) -> dict[str, Any]:
    needed = {other: LearnedSkill(other, version) for other, version in code["needs"].items()}
    return _run_source(code["text"], f"<{name} {code['version']}>", {**needed, "FILES": code["files"]})


def set_reactive(name: str, version: str) -> None:
    """A program: the lines of a reactive entry."""
    _run_entry(name, ask_host("library.fetch", name=name, version=version, is_known=False))


def run_own_test(name: str, version: str, test: str, skills: dict[str, str]) -> str:
    """A program: the lines of an entry's test, then each of its functions whose name begins with `test`."""
    names = {skill: LearnedSkill(skill, its_version) for skill, its_version in skills.items()}
    for found, function in list(_run_source(test, f"<test of {name} {version}>", names).items()):
        if found.startswith("test") and inspect.isfunction(function):
            _ran(found, function())
    return "passed"
