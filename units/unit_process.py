"""A unit's process: it connects ahead of need, runs one program, says how that ended, and exits."""

import contextlib
import inspect
import os
import pickle
import runpy
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from reflexarc.drivers.confinement import Walls, confine
from reflexarc.drivers.errors import UsageError, explain, is_users_file
from reflexarc.drivers.shipping import ship
from reflexarc.units import messages
from reflexarc.units.connection import Connection, current, make_current
from reflexarc.units.motion import control_for
from reflexarc.units.outcomes import Cancelled, Escalation, Event
from reflexarc.units.skills import Result, skill
from reflexarc.units.values import Value

CANCEL_SIGNAL = signal.SIGUSR1
_LONGEST_PLAIN_RESULT = 4096
_LONGEST_ERROR = 8000
_WALLS = (
    "; this code is confined: it has its working folder and spawn, but no other files, sockets, threads or processes"
)


def serve(output: int, folder: str, key: int, arbiter_pid: int, walls: Walls | None) -> None:
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    os.close(output)
    sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)
    run = Connection(Path(folder), key, arbiter_pid)
    make_current(run)
    _warm_up()
    if walls:
        confine(walls)  # its line to the arbiter is open by now, and it can open no other
        run.is_confined = True
    signal.pthread_sigmask(signal.SIG_BLOCK, [CANCEL_SIGNAL])
    signal.signal(CANCEL_SIGNAL, _cancel)
    assignment = msgspec.convert(run.request(messages.Ready()), messages.Assignment)
    run.unit, run.restarts = assignment.unit, assignment.restart
    end = _run(assignment)
    end.error = end.error and _shortened(end.error)
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    run.request(end)


def _warm_up() -> None:
    """Touch now the memory that starting a program touches: after a fork, each first touch is a page fault."""
    _run(messages.Assignment(0, messages.Program(ship(lambda: os.getpid(), "")), None, False))
    msgspec.convert([0, [], None, False], messages.Assignment)
    control_for(lambda view: None, lambda view: view["time"] > 0, None, None)


def _cancel(*_: object) -> NoReturn:
    signal.signal(CANCEL_SIGNAL, signal.SIG_IGN)  # once, so that `finally` blocks can finish
    raise Cancelled


def _run(assignment: messages.Assignment) -> messages.End:
    try:
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [CANCEL_SIGNAL])
            return _returned(_run_program(assignment.program, assignment.event and Event(*assignment.event)))
        finally:
            signal.signal(CANCEL_SIGNAL, signal.SIG_IGN)
    except Cancelled:
        return messages.End("cancelled")
    except Escalation as cut:
        return messages.End(cut.event, error=_with_event(cut))
    except SystemExit as leaving:
        return (
            messages.End("error", error=f"it exited with {leaving.code!r}")
            if leaving.code
            else messages.End("returned")
        )
    except BaseException as error:
        return messages.End("error", error=explain(error) + (_WALLS if _has_met_a_wall(error) else ""))


def _has_met_a_wall(error: BaseException) -> bool:
    is_refusal = isinstance(error, PermissionError) or (type(error) is RuntimeError and "new thread" in str(error))
    return is_refusal and current().is_confined


def _shortened(error: str) -> str:
    """The end names the line."""
    text, half = error.encode(errors="replace").decode(), _LONGEST_ERROR // 2
    return text if len(text) <= _LONGEST_ERROR else f"{text[:half]}...{text[-half:]}"


def _with_event(cut: Escalation) -> str:
    return explain(cut).removeprefix("Escalation: ")


def _run_program(program: messages.Program, event: Event | None) -> Any:
    if program.pickled:
        return _call(pickle.loads(program.pickled), event)
    sys.argv = [program.path, *program.arguments]
    sys.path.insert(0, str(Path(program.path).resolve().parent))
    runpy.run_path(program.path, run_name="__main__")
    return None


def _call(function: Callable[..., Any], event: Event | None) -> Any:
    _equip(function)
    result = function(event) if event is not None and _takes_event(function) else function()
    if inspect.iscoroutine(result) or inspect.isgenerator(result):
        result.close()
        raise UsageError("a program is a plain function: this one is async or a generator, so none of it ran")
    has_failed_to_answer = event is not None and isinstance(result, Result) and not result
    return False if has_failed_to_answer else result


def _equip(function: Callable[..., Any]) -> None:
    """A method of the user's finds `self.reactive`, whatever its class derives from."""
    code = getattr(function, "__code__", None)
    if inspect.ismethod(function) and code and is_users_file(code.co_filename):
        owner = function.__self__
        skill(owner if isinstance(owner, type) else type(owner))


def _takes_event(function: Callable[..., Any]) -> bool:
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first is None or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return False
    return first.default is first.empty or first.default is None  # any other default is a captured value


def _returned(result: object) -> messages.End:
    """Reports show plain data. The result itself goes along, for `wait` to give back as it was."""
    if result is None or type(result) in (bool, float):
        return messages.End("returned", result)
    try:
        shown = msgspec.to_builtins(result, enc_hook=_shown, str_keys=False)
        is_short = len(msgspec.msgpack.encode(shown)) <= _LONGEST_PLAIN_RESULT
    except (OverflowError, RecursionError, TypeError, ValueError):
        shown, is_short = None, False
    whole = Value.of(result, "the result", current().is_confined)
    return messages.End("returned", shown if is_short else f"{result!r:.200}", whole)


def _shown(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") and value.size <= _LONGEST_PLAIN_RESULT else f"{value!r:.200}"
