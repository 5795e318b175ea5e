"""The view as interpreted code sees it: a read-only mapping over a copy of the heap."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from reflexarc.drivers.errors import UsageError, unknown_name
from reflexarc.drivers.profile import RESERVED_SIGNALS
from reflexarc.drivers.slots import SENSE_SLOTS, CommandError, Slots, command_numbers, read_sense, read_signal
from reflexarc.reflex_engine.layout import DT, ELAPSED, TIME, Layout, SignalPlace


class MissingKeyError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Lookup(Mapping[str, Any]):
    """A read-only mapping whose values are worked out when they are asked for."""

    def __init__(self, what: str, names: Collection[str], read: Callable[[str], Any]) -> None:
        self._what, self._names, self._read = what, names, read

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise MissingKeyError(unknown_name(self._what, name, self._names))
        return self._read(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self._read(name) if name in self._names else default

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))


@dataclass
class Surroundings:
    """The parts of a view that are not in the heap."""

    facts: dict[str, Any] = field(default_factory=dict)
    senses: dict[str, int] = field(default_factory=dict)  # name: cell
    units: Iterable[Mapping[str, Any]] = ()  # each with "started" in place of "seconds"
    image: Callable[[str, int], Any] = lambda name, serial: None


class View(Lookup):
    """What a condition or a controller is given: the state's signals, and the keys in `docs/reflexes.md`."""

    def __init__(self, layout: Layout, heap: Slots, surroundings: Surroundings) -> None:
        super().__init__("signal", dict.fromkeys([*layout.signals, *RESERVED_SIGNALS]), self._read_key)
        self._layout, self._heap, self._around = layout, heap, surroundings

    def _read_key(self, name: str) -> Any:
        heap = self._heap
        if place := self._layout.signals.get(name):
            return self._signal(name, place, place.now)
        match name:
            case "time":
                return heap.item(TIME)
            case "dt":
                return heap.item(DT)
            case "elapsed":
                return heap.item(ELAPSED)
            case "facts":
                return Lookup("fact", self._around.facts, lambda fact: _frozen(self._around.facts[fact]))
            case "command":
                return Lookup("input", self._layout.inputs, self._command)
            case "units":
                return [self._unit(unit) for unit in self._around.units]
            case "sensed":
                return self._senses(lambda sense, place: self._sense(sense, place.now))
            case "was":
                return self._history(
                    lambda signal, place: self._signal(signal, place, place.was),
                    lambda sense, place: self._sense(sense, place.was),
                )
            case "unchanged":
                return self._history(self._unchanged, self._unchanged)
            case _:
                return self._history(self._age, self._age)

    def _signal(self, name: str, place: SignalPlace, at: int) -> Any:
        value = read_signal(place.signal, self._heap, at)
        return self._around.image(name, value) if place.signal.kind == "image" else value

    def _sense(self, name: str, at: int) -> Any:
        value, error = read_sense(self._heap[at : at + SENSE_SLOTS].tobytes())
        if error:  # reading it as None would quietly switch a guard off
            raise UsageError(f"the sense {name!r} has failed: {error}")
        return value

    def _senses(self, read: Callable[[str, SignalPlace], Any]) -> Lookup:
        cells = self._around.senses
        return Lookup("sense", cells, lambda name: read(name, self._layout.senses[cells[name]]))

    def _history(
        self, of_signal: Callable[[str, SignalPlace], Any], of_sense: Callable[[str, SignalPlace], Any]
    ) -> Lookup:
        signals = self._layout.signals
        return Lookup(
            "signal",
            [*signals, "sensed"],
            lambda name: self._senses(of_sense) if name == "sensed" else of_signal(name, signals[name]),
        )

    def _unchanged(self, _name: str, place: SignalPlace) -> float:
        return self._heap.item(TIME) - self._heap.item(place.changed_at)

    def _age(self, _name: str, place: SignalPlace) -> float:
        return self._heap.item(TIME) - self._heap.item(place.read_at)

    def _command(self, name: str) -> Any:
        place = self._layout.inputs[name]
        at = self._layout.command + place.offset
        if not place.input.shape:
            return self._heap.item(at)
        return _frozen(self._heap[at : at + place.input.slots].reshape(place.input.shape).copy())

    def _unit(self, unit: Mapping[str, Any]) -> dict[str, Any]:
        described = dict(unit)
        described["seconds"] = max(0.0, self._heap.item(TIME) - described.pop("started"))
        return described


def _frozen(value: Any) -> Any:
    """A value that its reader cannot change for the next one."""
    if isinstance(value, list):
        return [_frozen(item) for item in value]
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    if hasattr(value, "flags"):
        value.flags.writeable = False
    return value


def write_command(layout: Layout, command: object, output: Slots) -> None:
    """Put a command into `output` in the form that `Layout` describes. `None` drives nothing."""
    output[layout.input_slots :] = 0.0
    if command is None:
        return
    if not isinstance(command, Mapping):
        raise CommandError(f"a command is a dict of inputs and their values, not {command!r:.200}")
    for name, value in command.items():
        if name != "log":
            numbers = command_numbers(layout.profile.inputs, name, value)
            place = layout.inputs[name]
            output[place.offset : place.offset + len(numbers)] = numbers
            output[layout.input_slots + place.index] = 1.0
