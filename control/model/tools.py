"""What a model can ask for, as a tool's call or in plain text. The docstrings here are what it reads."""

import re
import textwrap
from typing import Annotated, Any, ClassVar

import msgspec

from reflexarc.control.model.talk import ToolSpec
from reflexarc.drivers.errors import UsageError, unknown_name

MAX_PROGRAM_CHARS = 100_000

Seconds = Annotated[float, msgspec.Meta(ge=0, le=86_400, description="The longest to wait, by the wall clock.")]
UnitId = Annotated[int, msgspec.Meta(ge=1, lt=1 << 31, description="A unit's id, in place of your program.")]


class Tool(msgspec.Struct, forbid_unknown_fields=True):
    name: ClassVar[str]


class RunProgram(Tool):
    """Run Python on the robot. The calls of reflexarc, np and math are there without imports, and so is what your
    earlier programs defined. Returns when the program ends or an event comes, with its output, pictures and report,
    the events, and the state of the robot and the tree. If it is still running then, you can look, wait or cancel."""

    name = "run_program"
    code: Annotated[str, msgspec.Meta(max_length=MAX_PROGRAM_CHARS)]
    seconds: Seconds | None = None


class Look(Tool):
    """See at once the robot's state and cameras, the units that are running, and your program's new output."""

    name = "look"
    unit: UnitId | None = None


class Wait(Tool):
    """Wait until your program ends or an event comes. The reflex tree goes on meanwhile."""

    name = "wait"
    seconds: Seconds | None = None


class Cancel(Tool):
    """End your running program. The tree, what it has defined and the units that it has spawned all stay."""

    name = "cancel"
    unit: UnitId | None = None


class EmergencyStop(Tool):
    """Make the robot safe at once and refuse all motion, reflexes included, until a person resets it."""

    name = "emergency_stop"


_TOOLS = {tool.name: tool for tool in (RunProgram, Look, Wait, Cancel, EmergencyStop)}
_THOUGHT = re.compile(r"<think>.*?(</think>|\Z)", re.DOTALL)
_FENCE = re.compile(r"^[ \t]*(`{3,})[ \t]*([^`\s]*)[^`\n]*\n(.*?)(^[ \t]*\1`*[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
_WORD = re.compile(r"[*`]*(LOOK|WAIT|CANCEL|EMERGENCY_STOP)(?: (\d{1,5}))?[*`.]*")


def tool_specs() -> list[ToolSpec]:
    specs = []
    for name, tool in _TOOLS.items():
        schema = msgspec.json.schema_components([tool])[1][tool.__name__]
        del schema["title"], schema["description"]
        schema["properties"] = {key: _plain(argument) for key, argument in schema["properties"].items()}
        specs.append(ToolSpec(name, " ".join((tool.__doc__ or "").split()), schema))
    return specs


def _plain(argument: dict[str, Any]) -> dict[str, Any]:
    """Servers make a grammar of a schema, and llama.cpp can make none of a great length. So bounds are checked here."""
    given = argument.get("anyOf", [argument])[0]
    return {key: given[key] for key in ("type", "description") if key in given}


def tool_called(name: str, arguments: str) -> Tool:
    if name not in _TOOLS:
        raise UsageError(f"the robot's own calls go inside a program, and {unknown_name('tool', name[:80], _TOOLS)}")
    try:
        return msgspec.json.decode(arguments, type=_TOOLS[name], strict=False)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise UsageError(f"the arguments of {name} cannot be used: {error!s:.300}") from None


def tool_written(text: str) -> Tool | None:
    """What a reply in plain text asks for: its blocks of Python as one program, or else the word on its last line."""
    text = _THOUGHT.sub("", text.replace("\r\n", "\n")).strip()
    blocks = [found for found in _FENCE.finditer(text) if found[2].casefold() in ("python", "python3", "py", "")]
    if not all(block[4] for block in blocks):
        raise UsageError("a block of code has no closing fence, so none of it was run")
    if blocks:
        code = "\n".join(textwrap.dedent(block[3]) for block in blocks)
        return tool_called(RunProgram.name, msgspec.json.encode({"code": code}).decode())
    if word := _WORD.fullmatch(text.rpartition("\n")[2].strip()):
        argument = f'"{"seconds" if word[1] == "WAIT" else "unit"}": {int(word[2])}' if word[2] else ""
        return tool_called(word[1].lower(), f"{{{argument}}}")
    return None
