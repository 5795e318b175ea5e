"""Joins elementwise loops that follow each other, so that `(a * b > c) & d` is one pass with no arrays between."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from reflexarc.reflex_engine.translator.rendering import VARIABLES, If, Let, Line, Loop, Store, flat

if TYPE_CHECKING:
    from reflexarc.reflex_engine.translator.values import Array


@dataclass(eq=False)
class Pass:
    """What one elementwise loop over one axis does: it stores `result`, and reads each of `sources` by its code."""

    result: "Array"
    store: Store
    sources: dict[str, "Array"]


@dataclass
class _Group:
    loop: Loop
    passes: list[Pass]


def fuse(lines: list[Line], passes: dict[Loop, Pass]) -> list[Line]:
    fused: list[Line] = []
    group: _Group | None = None
    for line in flat(lines):
        if isinstance(line, If | Loop):
            line.body, line.orelse = fuse(line.body, passes), fuse(line.orelse, passes)
        if group and isinstance(line, Let) and _can_go_before(line, group.loop):
            fused.insert(-1, line)
        elif isinstance(line, Loop) and line in passes and _is_plain(line, passes[line]):
            if not (group and _join(group, line, passes[line])):
                group = _Group(line, [passes[line]])
                fused.append(line)
        else:
            group = None
            fused.append(line)
    return fused


def _lets(loop: Loop) -> list[Let]:
    return [line for line in loop.body if isinstance(line, Let)]


def _is_plain(loop: Loop, made: Pass) -> bool:
    """Whether it only computes, and reads nothing of the heap but one element of each source."""
    if len(_lets(loop)) < len(loop.body):
        return False
    return sum(line.expression.count("heap") for line in _lets(loop)) == sum(
        line.expression.count(code) for line in _lets(loop) for code in made.sources
    )


def _can_go_before(line: Let, loop: Loop) -> bool:
    """`heap[$7]` is a signal, which no loop writes."""
    if line.expression.count("heap") != line.expression.count("heap[$"):
        return False
    written = {let.name for let in _lets(loop)}
    read = VARIABLES.findall(" ".join([loop.header, *(let.expression for let in _lets(loop))]))
    return line.name not in written.union(read) and written.isdisjoint(VARIABLES.findall(line.expression))


def _join(group: _Group, loop: Loop, made: Pass) -> bool:
    if made.result.extents != group.passes[0].result.extents:
        return False
    known: dict[str, str] = {}
    for code, source in made.sources.items():
        for earlier in group.passes:
            if source.buffers & earlier.result.buffers:
                if (source.offset, source.strides) != (earlier.result.offset, earlier.result.strides):
                    return False  # such as a reversed view: it needs elements that are not made yet
                known[code] = earlier.store.expression
    group.loop.body.append(Let(made.store.index, group.passes[0].store.index))
    for line in _lets(loop):
        for code, value in known.items():
            line.expression = line.expression.replace(code, value)
        group.loop.body.append(line)
    group.passes.append(made)
    return True
