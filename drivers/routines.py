"""A driver's routines. Each proposes its commands in the state, so that the run guards them like any other."""

import inspect
from collections.abc import Callable, Generator, Mapping
from typing import Any

from reflexarc.drivers.driver import Driver
from reflexarc.drivers.errors import explain, unknown_name
from reflexarc.drivers.frames import Answer, Message, RoutinePriority, RunRoutine
from reflexarc.drivers.profile import Profile
from reflexarc.drivers.slots import CommandError, Slots, command_numbers, encode_plain, offsets, total_slots

REFUSED = "refused"  # an answer's value, when its error is that the routine gave what is no command


class Routines:
    """Several may be under way, but only the one that has the body goes on."""

    def __init__(self, driver: Driver, profile: Profile, proposal: Slots, tell: Callable[[Message], None]) -> None:
        self._driver, self._profile, self._proposal, self._tell = driver, profile, proposal, tell
        self._under_way: dict[int, Generator[Any, Any, Any]] = {}
        self._commands: dict[int, Mapping[str, Any]] = {}  # proposed, and not yet carried out
        self._told: tuple[int, object] = (0, None)  # whose priority the run knows, and what it is
        self.owner = 0

    def run(self, order: RunRoutine) -> None:
        if order.owner not in self._under_way:
            self._under_way[order.owner] = self._steps(order)
        self.owner = order.owner

    def _steps(self, order: RunRoutine) -> Generator[Any, Any, Any]:
        if order.name not in self._profile.routines:
            raise ValueError(unknown_name("routine", order.name, self._profile.routines))
        started = getattr(self._driver, order.name)(**order.arguments)
        return (yield from started) if inspect.isgenerator(started) else started

    def carried_out(self, owners: tuple[int, ...]) -> None:
        if self.owner in owners:
            self._commands.pop(self.owner, None)

    def propose(self, state: Mapping[str, Any]) -> None:
        owner, steps = self.owner, self._under_way[self.owner]
        try:
            if not self._commands.get(owner):
                is_new = inspect.getgeneratorstate(steps) == inspect.GEN_CREATED
                command = steps.send(None if is_new else state)
                if not isinstance(command, Mapping | None):
                    raise CommandError(f"a command is a dict of inputs and their values, not {command!r:.100}")
                self._commands[owner] = dict(command or {})
            self._write(self._commands[owner], state)
        except StopIteration as finished:
            self._end(_answer(owner, finished.value))
        except CommandError as error:
            self._end(Answer(owner, REFUSED, str(error)))
        except Exception as error:
            self._end(Answer(owner, error=explain(error)))

    def _write(self, command: Mapping[str, Any], state: Mapping[str, Any]) -> None:
        inputs = self._profile.inputs
        starts, flags = offsets(inputs), total_slots(inputs.values())
        self._proposal[flags:] = 0.0
        for name in command.keys() - {"priority", "log"}:
            numbers = command_numbers(inputs, name, command[name])
            self._proposal[starts[name] : starts[name] + len(numbers)] = numbers
            self._proposal[flags + list(inputs).index(name)] = 1.0
        if not self._proposal[flags:].any():
            self._commands.pop(self.owner)  # there is nothing to wait for
        priority = command.get("priority", state.get("priority"))
        if (self.owner, priority) != self._told:
            self._told = (self.owner, priority)
            self._tell(RoutinePriority(None if priority is None else int(priority)))

    def _end(self, answer: Answer) -> None:
        self.drop(answer.ticket)
        self._tell(answer)

    def drop(self, owner: int) -> None:
        self._commands.pop(owner, None)
        if owner == self.owner:
            self.owner = 0
        if steps := self._under_way.pop(owner, None):
            steps.close()

    def drop_all(self) -> None:
        for owner in list(self._under_way):
            self.drop(owner)


def _answer(owner: int, result: object) -> Answer:
    try:
        encode_plain(result)
    except TypeError as error:
        return Answer(owner, error=f"its result cannot be sent: {error}")
    return Answer(owner, result)
