"""Translates a described function into the source of a shape, and the parameters of this instance of it."""

from collections.abc import Mapping
from typing import Any, Literal, NoReturn

from msgspec import Struct, ValidationError, msgpack

from reflexarc.drivers.slots import SenseTag
from reflexarc.reflex_engine.layout import Layout, Outcome
from reflexarc.reflex_engine.translator.captured import Description
from reflexarc.reflex_engine.translator.captures import Captures, call
from reflexarc.reflex_engine.translator.command import CommandWriter
from reflexarc.reflex_engine.translator.context import Context
from reflexarc.reflex_engine.translator.errors import DeadEnd, TooLarge, Untranslatable
from reflexarc.reflex_engine.translator.fusing import fuse
from reflexarc.reflex_engine.translator.log import LogEntry
from reflexarc.reflex_engine.translator.memory import Memory
from reflexarc.reflex_engine.translator.operators import truth
from reflexarc.reflex_engine.translator.remembering import Plan, Remembering
from reflexarc.reflex_engine.translator.rendering import render
from reflexarc.reflex_engine.translator.sources import printable
from reflexarc.reflex_engine.translator.statements import Functions
from reflexarc.reflex_engine.translator.values import Value
from reflexarc.reflex_engine.translator.view_reads import ViewReader

__all__ = ["Role", "Translation", "Untranslatable", "translate"]

Role = Literal["condition", "controller"]

BOUNDED_OPERATIONS = 5000
_MAX_PASSES = 24
_RETURN = object()


class Translation(Struct, frozen=True):
    """A function as compiled code takes it.

    `source` defines `shape(heap, words, base)`, which reads its parameters from `block`, put in the heap at
    `base`. Whoever puts it there writes in word 0 the offset of the function's `memory`, and in the word that
    `fact_cells` gives for a fact the offset of that fact's cell. A `bounded` function needs no timing.
    """

    source: str
    block: bytes
    fact_cells: dict[str, int]
    memory: Memory | None
    bounded: bool
    log: tuple[LogEntry, ...]


def translate(
    description: Description,
    role: Role,
    layout: Layout,
    facts: Mapping[str, Any],
    senses: Mapping[str, tuple[int, SenseTag]],
) -> Translation:
    """Translate for facts of these types and senses in these cells, or raise `Untranslatable`."""
    plan, context = Plan(), Context(layout.scratch, description.line)
    try:
        for _ in range(_MAX_PASSES):
            view = ViewReader(context, layout, facts, senses)
            if translation := _Pass(context, role, layout, view).run(description, plan):
                return _sendable(translation)
            context = Context(layout.scratch, description.line, context.steps)
        raise TooLarge("the types of what it keeps between steps keep changing")
    except Untranslatable as refusal:
        raise Untranslatable(printable(refusal.reason), refusal.line or context.line) from None
    except (RecursionError, MemoryError):
        raise Untranslatable("it is nested too deeply to compile", context.line) from None
    except Exception as error:  # a description comes from another process, and may be anything
        raise Untranslatable(f"the translator could not follow it ({error!r:.200})", context.line) from error


def _sendable(translation: Translation) -> Translation:
    """It holds the user's names and keys, and the arbiter has to be able to read it."""
    try:
        return msgpack.decode(msgpack.encode(translation), type=Translation)
    except (UnicodeError, ValidationError):
        raise Untranslatable("the names of what it reads, logs or keeps must be sound texts or whole numbers") from None


class _Pass:
    def __init__(self, context: Context, role: Role, layout: Layout, view: ViewReader) -> None:
        self._context, self._view = context, view
        self._command = CommandWriter(context, layout) if role == "controller" else None

    def run(self, description: Description, plan: Plan) -> Translation | None:
        """The translation, unless the plan for the memory had to change."""
        context, view = self._context, self._view
        if not description.line:
            raise Untranslatable("it is not a function written in Python")
        captures = Captures(context, description, Functions(self._deliver).from_description)
        remembering = Remembering(captures, plan)
        try:
            call(context, captures.value(0), [view.part()], {})
        except DeadEnd:
            context.line = description.line
        exits = context.take_edges(_RETURN, 0)
        if not exits and context.failure and not view.fact_cells:
            raise context.failure
        if not remembering.settle(
            exits, has_hidden_paths=bool(context.failure or view.fact_cells or view.reads_senses)
        ):
            return None
        code = context.code
        source, block, words = render(fuse(code.root, code.passes), code.parameters, code.tables)
        return Translation(
            source=source,
            block=block,
            fact_cells={name: words[cell] for name, cell in view.fact_cells.items() if cell in words},
            memory=remembering.memory(),
            bounded=code.work <= BOUNDED_OPERATIONS,
            log=tuple(self._command.log) if self._command else (),
        )

    def _deliver(self, value: Value) -> NoReturn:
        context = self._context
        if self._command:
            self._command.write(value)
        outcome = f"{Outcome.TRUE:d}" if self._command else f"int({truth(context, value).code})"
        context.arrive(_RETURN)
        context.code.add(f"return {outcome}")
        raise DeadEnd
