"""The calls that shape the reflex tree."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.shipping import ship
from reflexarc.reflex_engine.parcel import pack_condition
from reflexarc.units import arguments, messages
from reflexarc.units.arguments import Condition, Controller
from reflexarc.units.connection import current
from reflexarc.units.motion import control_for, run_controller
from reflexarc.units.replies import NodeState

_OPERATORS = frozenset("<>=[")


@dataclass(frozen=True)
class StopResponse:
    channels: tuple[str, ...]


@dataclass(frozen=True)
class ControllerResponse:
    fn: Controller
    until: Condition | None
    max_seconds: float | None
    resume: bool | None


Response = Callable[..., object] | str | StopResponse | ControllerResponse | None


def stop(*channels: str) -> StopResponse:
    """A node's `do` that ends the executions on these channels only. With none it is `"stop"`."""
    return StopResponse(channels)


def controller(
    fn: Controller, until: Condition | None = None, max_seconds: float | None = None, *, resume: bool | None = None
) -> ControllerResponse:
    """A node's `do` that takes the body in the very cycle in which the node's condition comes to hold.

    Without an `until`, it runs until that condition no longer holds.
    """
    return ControllerResponse(fn, until, max_seconds, resume)


def set_reflex(
    name: str,
    when: Condition | str,
    do: Response = None,
    under: str | None = None,
    priority: int = 0,
    every: float | None = None,
    again_seconds: float = 0,
    for_seconds: float = 0,
) -> None:
    """Put a node on the tree, or replace the one of that name. It is in force when this returns.

    `when` is a function of the view, or the name of an event to answer. `do` is a program, `controller(...)`,
    `"stop"`, `stop(...)`, an action of the driver, the name of an event to tell the model, or `None`.

    A node `under` another is judged only while that one holds, and goes before it. Among siblings the higher
    `priority` goes first. The condition is judged only `every` so many seconds, and must have held `for_seconds`;
    `again_seconds` must pass between two responses.
    """
    run = current()
    name = arguments.name("a reflex", name)
    is_event = isinstance(when, str)
    request = messages.SetReflex(
        name=name,
        when=arguments.name("an event", when)
        if isinstance(when, str)
        else pack_condition(run.layout, f"the condition of {name!r}", when),
        does="nothing",
        under=None if under is None else arguments.name("a reflex", under),
        priority=arguments.priority(priority),
        every=arguments.seconds("every", every or 0),
        again_seconds=arguments.seconds("again_seconds", again_seconds),
        for_seconds=arguments.seconds("for_seconds", for_seconds),
    )
    if is_event and (every or for_seconds):
        raise UsageError("every and for_seconds are for a condition; an event is answered when it comes")
    if is_event and isinstance(do, ControllerResponse):
        if do.until is None and do.max_seconds is None:
            raise UsageError("a controller that answers an event needs an until or max_seconds to end it")
        do = functools.partial(run_controller, do.fn, do.until, do.max_seconds, resume=do.resume)
    _fill_in_response(request, do)
    if isinstance(when, str):
        _check_is_event(when, request.does == "stop")
    run.request(request)


def _check_is_event(when: str, stops: bool) -> None:
    """Text that was meant as a condition would wait for an event that never comes."""
    if not _OPERATORS.isdisjoint(when) or (stops and when in current().layout.signals):
        raise UsageError(f"when={when!r} would be the name of an event; a condition is a function: `lambda view: ...`")


def _fill_in_response(request: messages.SetReflex, do: Response) -> None:
    layout = current().layout
    stopping = {word.casefold(): word for word in ("stop", *layout.profile.actions)}
    if do is stop:
        do = "stop"
    if isinstance(do, str) and do.casefold() in stopping:
        if do not in ("stop", *layout.profile.actions):  # as an event's name, it would guard nothing
            raise UsageError(
                f"do={do!r} would only tell the model; to stop the robot, write {stopping[do.casefold()]!r}"
            )
        request.does, request.stops = "stop", layout.all_channels
        request.action = do if do in layout.profile.actions else ""
    elif isinstance(do, str):
        request.does, request.tells = "tell", arguments.name("an event", do)
    elif isinstance(do, StopResponse):
        request.does, request.stops = "stop", arguments.channel_mask(layout, do.channels) or layout.all_channels
    elif isinstance(do, ControllerResponse):
        request.does, request.control = "controller", control_for(do.fn, do.until, do.max_seconds, do.resume)
    elif callable(do):
        what = f"the program of {request.name!r}"
        arguments.check_program(what, do, gets_event=isinstance(request.when, str))
        request.does, request.program = "program", messages.Program(ship(do, what))
    elif do is not None:
        raise UsageError(f'do is a function, controller(...), "stop", stop(...) or an event\'s name, not {do!r:.80}')


def drop_reflex(names: str | Iterable[str] | None = None) -> None:
    """Remove these nodes, or all, with those under them, and cancel their programs."""
    current().request(messages.DropReflexes(None if names is None else arguments.names("a reflex", names)))


def reflexes(under: str | None = None, start: int = 0) -> list[NodeState]:
    """The top nodes, or those `under` one, in order: 50 at a time, from the `start`th."""
    name = None if under is None else arguments.name("a reflex", under)
    listed: list[NodeState] = current().request(messages.ListReflexes(name, max(0, int(start))))
    return listed
