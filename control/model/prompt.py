"""What a model is told before its task: how to work, and what this robot is."""

from collections.abc import Iterator
from importlib import resources

from reflexarc.control.model.wording import brief, clipped
from reflexarc.drivers.profile import Input, Profile, Signal

WITH_TOOLS = """\
Run programs with the tool run_program, one in a reply. An event wakes you while one runs: then look, wait or cancel."""

IN_FENCES = """\
To run a program, reply with it in a fenced block, and stop there: you will be told what happened.

```python
print(get_state())
```

An event wakes you while a program runs. Then reply with one word: LOOK, WAIT, CANCEL (before you can run another) or \
EMERGENCY_STOP. WAIT takes a number of seconds after it, and LOOK and CANCEL a unit's id."""

AS_SUB_AGENT = """\
You are a sub-agent. Another model has given you this task, and shares the robot, the tree, the facts and the memory \
with you. The tree's events go to it. `finish(result)` in your program ends your task alone, and hands it the result. \
To ask it something, reply with the question and nothing else."""

_DELEGATING = """\
`delegate(task)` gives a task, in words, to a sub-agent with a context of its own, and returns its unit's handle: \
`wait()` gives its result, and `send(text)` answers its questions or gives it more to do."""

_PAUSES = "When a node takes the body, your call pauses, and goes on by itself afterwards."
_PREEMPTS = "When a node takes the body, your call ends with `PREEMPTED`, and it is for you to make it again."


def build_prompt(profile: Profile, manner: str, can_delegate: bool = False, library: str = "") -> str:
    """`manner` says how programs are handed in."""
    method = resources.files(__package__).joinpath("method.md").read_text(encoding="utf-8")
    robot = "a real, physical robot: mistakes can do harm" if profile.physical else "a simulated robot"
    parts = [f"You are in charge of {robot}.", method, "\n".join(_robot(profile)), library]
    parts += ["# Your turns", _DELEGATING if can_delegate else "", manner]
    return "\n\n".join(part.strip() for part in parts if part)


def _robot(profile: Profile) -> Iterator[str]:
    yield "# This robot\n\nSignals:"
    yield from (_line(name, _kind(signal), signal) for name, signal in profile.state.items())
    yield "\nInputs:" if profile.inputs else "\nIt has no inputs."
    yield from (_line(name, _limits(entry), entry) for name, entry in profile.inputs.items())
    yield ""
    if profile.step_seconds:
        yield f"Its time moves in steps of {profile.step_seconds:g} s, one a command, and not while nothing acts."
    elif profile.max_hz:
        yield f"It runs in real time, at {profile.max_hz:g} Hz."
    if profile.reaction_delay_ms:
        yield f"A command takes effect after {profile.reaction_delay_ms:g} ms."
    yield _PAUSES if profile.pauses else _PREEMPTS
    if profile.channels:
        yield (
            f"Units on different channels move at once; the channels are {brief(profile.channels, 2000)}. "
            "`claim(names)` reserves some, `release(names)` frees them, and `do=stop(name)` stops only one."
        )
    if profile.routines:
        yield f"`call(name, **arguments)` runs one of its own routines: {brief(profile.routines, 2000)}."
    if profile.actions:
        yield f'A node\'s `do` may name one of its actions, each a kind of "stop": {brief(profile.actions, 2000)}.'
    if profile.senses:
        yield (
            "`sense(name, code)` has it work out a value with each state. `code` is Python: a function of the state, "
            'such as `lambda state: ...`. The value is `view["sensed"][name]`; `senses()` lists them.'
        )


def _line(name: str, facts: str, entry: Signal | Input) -> str:
    """A device may be anybody's, so its words get one short line."""
    notes = [facts, entry.unit and f"in {entry.unit}", entry.description]
    return clipped(" ".join(f"- {name!r}: {'; '.join(filter(None, notes))}".split()), 600)


def _kind(signal: Signal) -> str:
    return (
        str(signal.kind)
        + (f" of shape {signal.shape}" if signal.shape else "")
        + (", may be NaN" if signal.nan else "")
    )


def _limits(entry: Input) -> str:
    safe = "it keeps its last value" if entry.safe is None else f"it is {brief(entry.safe)}"
    notes = [
        f"{'whole numbers ' if entry.whole else ''}from {brief(entry.low, 150)} to {brief(entry.high, 150)}",
        f"of shape {entry.shape}" if entry.shape else "",
        f"undriven, it stays at the signal {entry.safe!r}" if isinstance(entry.safe, str) else f"undriven, {safe}",
        f"it changes by at most {brief(entry.max_slew)} a second" if entry.max_slew is not None else "",
        f"on the channel {entry.channel!r}" if entry.channel else "",
    ]
    return "; ".join(filter(None, notes))
