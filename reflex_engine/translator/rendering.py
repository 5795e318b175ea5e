"""The tree of generated statements, and its text.

Variables (`v7`), parameters (`$7`) and tables (`@7`) get their final numbers here, after what is unused has
been dropped. So functions that differ only in their values, or in work that has no effect, give one text.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from reflexarc.reflex_engine.layout import Outcome
from reflexarc.reflex_engine.translator.errors import TooLarge

ASK = f"return {Outcome.ASK_PYTHON:d}"
MAX_LINES = 2500
_MAX_INDENT = 80  # Python's parser stops at 100
_MAX_NESTED_LOOPS = 18  # and its compiler at 20
_NAMES = re.compile(r"\bv\d+|\bscratch(?: \+ \d+)?\b|\bfuel\b|\bjump\b")
VARIABLES = re.compile(r"\bv\d+")
_TARGET = re.compile(r" *(?:for )?(v\d+) (?:=|in) ")
_TOKENS = re.compile(r"\bv\d+|[$@]\d+")
_MODULE_HEAD = """\
from reflexarc.reflex_engine.translator.runtime import *


@entry_point
def shape(heap, words, base):
"""


@dataclass
class Let:
    """An assignment with no other effect, which is dropped if nothing reads the variable."""

    name: str
    expression: str


@dataclass
class Store(Let):
    """Sets an element of the temporary array at the offset `name`. It is dropped if nothing reads that array."""

    index: str


@dataclass
class If:
    test: str
    body: list["Line"] = field(default_factory=list)
    orelse: list["Line"] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    """A loop. With no header it is a block that runs once, and is there to be jumped out of."""

    header: str = ""
    body: list["Line"] = field(default_factory=list)
    orelse: list["Line"] = field(default_factory=list)


@dataclass
class Jump:
    target: Loop
    word: Literal["break", "continue"]


Line = str | Let | If | Loop | Jump | list["Line"]


def render(
    lines: list[Line], parameters: Sequence[int | float], tables: Sequence[np.ndarray]
) -> tuple[str, bytes, dict[str, int]]:
    """The module's source, the parameter block, and the word of the block that each parameter got."""
    writer = _Writer(_live_names(lines))
    body = writer.write(lines, [], 1)
    if writer.far_jumps:
        body.insert(0, "    jump = 0")
    if len(body) > MAX_LINES:
        raise TooLarge(f"it makes more than {MAX_LINES:,} lines of compiled code")
    body[:0] = _declarations(body)
    text = "\n".join([*body, f"    {ASK}"])  # never reached, but numba cannot tell
    tokens = list(dict.fromkeys(_TOKENS.findall(text)))
    final = {name: f"v{number}" for number, name in enumerate(t for t in tokens if t[0] == "v")}
    places = {token: word for word, token in enumerate((t for t in tokens if t[0] == "$"), start=1)}
    block = np.zeros(len(places) + 1)
    for token, word in places.items():
        value = parameters[int(token[1:])]
        (block if isinstance(value, float) else block.view(np.int64))[word] = value
        final[token] = f"{'heap' if isinstance(value, float) else 'words'}[base + {word}]"
    data = block.tobytes()
    for token in (t for t in tokens if t[0] == "@"):
        final[token] = f"(base + {len(data) // 8})"
        data += tables[int(token[1:])].tobytes()
    return _MODULE_HEAD + _TOKENS.sub(lambda match: final[match[0]], text) + "\n", data, places


def _declarations(body: list[str]) -> list[str]:
    """numba wants a variable set above its first use, which one that a loop carries may not be."""
    is_set: dict[str, bool] = {}
    for line in body:
        target = _TARGET.match(line)
        for name in VARIABLES.findall(line, target.end() if target else 0):
            is_set.setdefault(name, False)
        if target:
            is_set.setdefault(target[1], True)
    return [f"    {name} = False" for name in is_set if not is_set[name]]  # a bool widens to any type of number


def flat(lines: list[Line]) -> Iterator[str | Let | If | Loop | Jump]:
    for line in lines:
        if isinstance(line, list):
            yield from flat(line)
        else:
            yield line


def _live_names(lines: list[Line]) -> set[str]:
    expressions: dict[str, list[str]] = defaultdict(list)
    needed: list[str] = []
    pending = list(lines)
    while pending:
        match line := pending.pop():
            case Store():
                expressions[line.name] += [line.expression, line.index]
            case Let():
                expressions[line.name].append(line.expression)
            case str():
                needed.append(line)
            case list():
                pending += line
            case If() | Loop():
                needed.append(line.test if isinstance(line, If) else line.header)
                pending += line.body + line.orelse
    live: set[str] = set()
    while needed:
        for name in _NAMES.findall(needed.pop()):
            if name not in live:
                live.add(name)
                needed += [*expressions[name], name.partition(" ")[0]]
    return live


def _drop_last_jumps(lines: list[Line], target: Loop) -> None:
    """Remove the jumps out of a block that are at its end anyway."""
    if not lines:
        return
    match last := lines[-1]:
        case Jump() if last.target is target:
            lines.pop()
        case If():
            _drop_last_jumps(last.body, target)
            _drop_last_jumps(last.orelse, target)


def _jumps(lines: list[Line]) -> Iterator[Jump]:
    for line in flat(lines):
        if isinstance(line, Jump):
            yield line
        elif isinstance(line, If | Loop):
            yield from _jumps(line.body + line.orelse)


class _Writer:
    """Python has no goto, so a jump out of several loops leaves each in turn, with its number in `jump`."""

    def __init__(self, live: set[str]) -> None:
        self.far_jumps: dict[tuple[Loop, str], int] = {}
        self._live = live

    def write(self, lines: list[Line], around: list[Loop], depth: int) -> list[str]:
        if depth > _MAX_INDENT or len(around) > _MAX_NESTED_LOOPS:
            raise TooLarge("its branches, loops and calls are nested too deeply")
        pad = "    " * depth
        text = []
        for line in flat(lines):
            match line:
                case str():
                    text.append(pad + line)
                case Let():
                    place = f"heap[{line.name} + {line.index}]" if isinstance(line, Store) else line.name
                    text += [f"{pad}{place} = {line.expression}"] if line.name in self._live else []
                case If():
                    text += self._if(line, around, depth)
                case Loop():
                    text += self._loop(line, around, depth)
                case Jump(target, word) if target is around[-1]:
                    text.append(pad + word)
                case Jump(target, word):
                    number = self.far_jumps.setdefault((target, word), len(self.far_jumps) + 1)
                    text += [f"{pad}jump = {number}", f"{pad}break"]
        return text

    def _if(self, node: If, around: list[Loop], depth: int) -> list[str]:
        pad = "    " * depth
        text = [f"{pad}if {node.test}:", *(self.write(node.body, around, depth + 1) or [f"{pad}    pass"])]
        while len(node.orelse) == 1 and isinstance(node.orelse[0], If):
            node = node.orelse[0]
            text += [f"{pad}elif {node.test}:", *(self.write(node.body, around, depth + 1) or [f"{pad}    pass"])]
        orelse = self.write(node.orelse, around, depth + 1)
        return [*text, f"{pad}else:", *orelse] if orelse else text

    def _loop(self, node: Loop, around: list[Loop], depth: int) -> list[str]:
        pad = "    " * depth
        if not node.header:
            _drop_last_jumps(node.body, node)
        jumps = list(_jumps(node.body))
        if not node.header and not any(jump.target is node for jump in jumps):
            return self.write(node.body, around, depth)
        body = self.write(node.body if node.header else [*node.body, "break"], [*around, node], depth + 1)
        text = [f"{pad}{node.header or 'while True'}:", *(body or [f"{pad}    pass"])]
        if orelse := self.write(node.orelse, around, depth + 1):
            text += [f"{pad}else:", *orelse]
        passing = dict.fromkeys((jump.target, jump.word) for jump in jumps if jump.target in around)
        for target, word in passing:
            if target is around[-1]:
                text += [f"{pad}if jump == {self.far_jumps[target, word]}:", f"{pad}    jump = 0", f"{pad}    {word}"]
        if any(target is not around[-1] for target, _ in passing):
            text += [f"{pad}if jump != 0:", f"{pad}    break"]
        return text
