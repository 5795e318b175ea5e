"""Finds the source of a code object, and proves that it is the source that was compiled."""

import __future__

import ast
import dis
import linecache
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

from reflexarc.reflex_engine.translator.captured import Source

FunctionNode = ast.Lambda | ast.FunctionDef

MAX_SOURCE_CHARACTERS = 50_000
MUTATING_METHODS = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "remove", "pop", "popleft", "popitem", "clear"}
    | {"sort", "reverse", "rotate", "update", "setdefault", "add", "discard", "fill", "put", "resize"}
)
_MUTATING_OPERATIONS = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR", "DELETE_ATTR")
_PLACELESS_OPERATIONS = ("RESUME", "RETURN_VALUE", "COPY_FREE_VARS", "MAKE_CELL", "RETURN_GENERATOR")
_COMPILER_FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # as notebooks have it


@dataclass(frozen=True)
class CodeSummary:
    """What does not change from one function object of this code to the next."""

    source: Source
    global_names: tuple[str, ...]
    attribute_names: frozenset[str]


class _File:
    """The functions of one file, as it reads now."""

    def __init__(self, lines: list[str], filename: str) -> None:
        self.lines, self._filename = lines, filename
        self._tree = self._parse()
        self._compiled: dict[tuple[int, int], set[CodeType]] = {}
        self._nodes: dict[int, list[tuple[FunctionNode, ast.stmt]]] = defaultdict(list)
        for statement in self._tree.body:
            for node in ast.walk(statement):
                if isinstance(node, FunctionNode):
                    first = (getattr(node, "decorator_list", None) or [node])[0]
                    self._nodes[first.lineno].append((node, statement))

    def _parse(self) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("".join(self.lines))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.Module([], [])

    def find(self, code: CodeType) -> FunctionNode | None:
        """The node that compiles to exactly this code, if there is one."""
        found = [
            (node, statement)
            for node, statement in self._nodes.get(code.co_firstlineno, [])
            if getattr(node, "name", "<lambda>") == code.co_name
        ]
        if len(found) > 1:
            found = [(node, statement) for node, statement in found if _encloses(node, code)][-1:]  # innermost
        for node, statement in found:
            # A notebook compiles each statement alone, which can give other bytecode than the whole file.
            if code in self._codes(self._tree.body, code) or code in self._codes([statement], code):
                return node
        return None

    def _codes(self, body: list[ast.stmt], like: CodeType) -> set[CodeType]:
        flags = like.co_flags & __future__.annotations.compiler_flag | _COMPILER_FLAGS
        key = (id(body[0]) if len(body) == 1 else 0, flags)
        if key not in self._compiled:
            try:
                with warnings.catch_warnings(action="ignore"):
                    module = compile(ast.Module(body, []), self._filename, "exec", flags, dont_inherit=True)
                self._compiled[key] = set(_nested(module))
            except (SyntaxError, ValueError, RecursionError):
                self._compiled[key] = set()
        return self._compiled[key]

    def text(self, node: FunctionNode) -> str:
        """The node's text, under one added line that lets it be parsed wherever it stood."""
        lines = [line.encode(errors="replace") for line in self.lines[node.lineno - 1 : node.end_lineno]]
        lines[-1] = lines[-1][: node.end_col_offset]
        if isinstance(node, ast.Lambda):
            return f"(\n{b''.join(lines)[node.col_offset :].decode()})"
        return ("if 1:\n" if node.col_offset else "\n") + b"".join(lines).decode()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _encloses(node: FunctionNode, code: CodeType) -> bool:
    """Whether every instruction of the code comes from the body of this lambda."""
    if not isinstance(node, ast.Lambda):
        return False
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [
        ((at.lineno or 0, at.col_offset or 0), (at.end_lineno or 0, at.end_col_offset))
        for step in dis.get_instructions(code)
        if (at := step.positions) and at.end_col_offset and step.opname not in _PLACELESS_OPERATIONS
    ]
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


_files: dict[str, _File] = {}
_MAX_FILES = 32


def _file(filename: str) -> _File:
    lines = linecache.getlines(filename)
    if filename not in _files or _files[filename].lines is not lines:
        if len(_files) >= _MAX_FILES:
            _files.clear()
        _files[filename] = _File(lines, filename)
    return _files[filename]


def _text_or_problem(code: CodeType) -> tuple[str, int, str]:
    for _ in range(2):
        file = _file(code.co_filename)
        if node := file.find(code):
            text = file.text(node)
            if len(text) > MAX_SOURCE_CHARACTERS:
                return "", node.lineno, f"its source is over {MAX_SOURCE_CHARACTERS:,} characters long"
            return text, node.lineno, ""
        linecache.checkcache(code.co_filename)  # the lines may be older than the code
    if file.lines:
        return "", code.co_firstlineno, "its file does not match the code that was loaded from it"
    return "", code.co_firstlineno, "it has no source file (it was typed at a prompt, or made by exec)"


def printable(text: str) -> str:
    """Text that MessagePack can carry."""
    return text.encode(errors="replace").decode()


@lru_cache(maxsize=16_384)
def summarise(code: CodeType, filename: str) -> CodeSummary:
    """Read a code object once. The file is in the cache's key because code objects compare without it."""
    steps = [step for part in _nested(code) for step in dis.get_instructions(part)]

    def names(*operations: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.argval for step in steps if step.opname in operations))

    attributes = frozenset(names("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"))
    assigned = names("STORE_GLOBAL", "DELETE_GLOBAL")
    shared = tuple(name for name in names("STORE_DEREF", "DELETE_DEREF") if name in code.co_freevars)
    mutates = not attributes.isdisjoint(MUTATING_METHODS) or any(
        step.opname in _MUTATING_OPERATIONS or (step.opname == "BINARY_OP" and step.argrepr.endswith("="))
        for step in steps
    )
    text, line, problem = _text_or_problem(code)
    source = Source(code.co_name, printable(filename), line, text, problem, assigned + shared, mutates)
    return CodeSummary(source, names("LOAD_GLOBAL", "STORE_GLOBAL"), attributes)


@lru_cache(maxsize=1024)
def parse(text: str) -> FunctionNode:
    """The function in a `Source`'s text. Line 2 of the tree is the source's `line`."""
    if len(text) > MAX_SOURCE_CHARACTERS:
        raise SyntaxError("the text is too long")
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
    match tree.body:
        case [ast.Expr(ast.Lambda() as node) | (ast.FunctionDef() as node) | ast.If(body=[ast.FunctionDef() as node])]:
            return node
    raise SyntaxError("the text is not one function")


def standalone_text(code: CodeType) -> str:
    """The function's source alone, as it would stand at the top of a file. It is empty if there is none."""
    text = summarise(code, code.co_filename).source.text
    own = text.partition("\n")[2]
    if text.startswith("("):
        return f"({own}" if "\n" in own else own.removesuffix(")")
    return textwrap.dedent(own)


@lru_cache(maxsize=1024)
def lacks_return(code: CodeType, filename: str) -> bool:
    """Whether it is known to be a `def` in which no `return` has a value."""
    text = summarise(code, filename).source.text
    if not text or isinstance(function := parse(text), ast.Lambda):
        return False
    return not any(isinstance(node, ast.Return) and node.value for node in ast.walk(function))


@lru_cache(maxsize=1024)
def local_names(function: FunctionNode) -> frozenset[str]:
    """The names that are a function's own: its parameters and what it assigns."""
    names = {node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)}
    outer: set[str] = set()
    pending: list[ast.AST] = [function.body] if isinstance(function, ast.Lambda) else [*function.body]
    while pending:
        match node := pending.pop():
            case ast.Global() | ast.Nonlocal():
                outer.update(node.names)
            case ast.Name(ctx=ast.Store() | ast.Del()):
                names.add(node.id)
            case ast.FunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.comprehension():
                pending += [node.iter, *node.ifs]
            case _ if not isinstance(node, ast.Lambda):
                pending.extend(ast.iter_child_nodes(node))
    return frozenset(names - outer)


@lru_cache(maxsize=1024)
def is_generator(function: FunctionNode) -> bool:
    """Whether a function may yield, even on a path that is never taken."""
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
