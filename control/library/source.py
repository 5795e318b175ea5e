"""What can be told of an entry from its text. Code is parsed here, and never run."""

import ast
import builtins
import contextlib
import keyword
import symtable
import warnings
from collections.abc import Iterator

import reflexarc
from reflexarc.control.library.entries import Content, Kind, Version
from reflexarc.drivers.errors import UsageError


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except SyntaxError as error:
        raise UsageError(f"{what} is not Python: {error.msg} (line {error.lineno})") from None
    except (MemoryError, RecursionError, ValueError):
        raise UsageError(f"{what} is nested too deeply to be read") from None


def _parse(text: str, what: str) -> ast.Module:
    with _reading(what):
        return ast.parse(text)


def check_code(kind: Kind, name: str, content: Content) -> None:
    tree = _parse(content.text, f"the code of {name}")
    _parse(content.test, f"the test of {name}")
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="library") | ast.Attribute(attr="library"), attr="skills"):
                raise UsageError(
                    f"{name} uses library.skills (line {node.lineno}): an entry calls another skill by its name alone, "
                    "which ties it to the version that it was tried with"
                )
    if kind != "skill":
        return
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"programs call a skill by its name, so it cannot be {name!r}")
    if name in dir(reflexarc) or hasattr(builtins, name):
        raise UsageError(f"a skill called {name!r} would hide the {name} that programs have already")
    if not _definition(tree, name):
        raise UsageError(f"the code of the skill {name} must define a class or a function called {name}")


def _definition(tree: ast.Module, name: str) -> ast.ClassDef | ast.FunctionDef | None:
    found = [node for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name]
    return found[-1] if found else None


def outside_names(name: str, content: Content) -> set[str]:
    """The global names that an entry's code or its test reads, and does not bind itself."""
    with _reading(f"the code or the test of {name}"):
        return (_unbound(content.text) | _unbound(content.test)) - {name}


def _unbound(text: str) -> set[str]:
    top = symtable.symtable(text, "<entry>", "exec")
    read, scopes = set(), [top]
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        read |= {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
    return read - {symbol.get_name() for symbol in top.get_symbols() if symbol.is_assigned() or symbol.is_imported()}


def summary(version: Version) -> str:
    """For code: how it is called, and its docstring."""
    if not version.is_code:
        return version.content.text.strip()
    tree = _parse(version.content.text, version.name)
    node = _definition(tree, version.name) if version.kind == "skill" else None
    if node is None:
        return ast.get_docstring(tree) or ""
    try:
        if isinstance(node, ast.FunctionDef):
            parameters = ast.unparse(node.args)
        else:
            parameters = ", ".join(ast.unparse(line) for line in node.body if isinstance(line, ast.AnnAssign))
    except (RecursionError, ValueError):
        parameters = "..."
    return f"{version.name}({parameters}) {ast.get_docstring(node) or ''}".strip()
