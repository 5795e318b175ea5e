"""What can be told of an entry from its text. Code is parsed here, and never run."""

import ast
import builtins
import keyword
import warnings

import reflexarc
from reflexarc.control.library.entries import Kind, Version
from reflexarc.drivers.errors import UsageError


def parse(text: str, what: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError as error:
        raise UsageError(f"{what} is not Python: {error.msg} (line {error.lineno})") from None
    except (MemoryError, RecursionError, ValueError):
        raise UsageError(f"{what} is nested too deeply to be read") from None


def check_code(kind: Kind, name: str, text: str) -> None:
    tree = parse(text, f"the code of {name}")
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


def outside_names(text: str) -> set[str]:
    """The names that it reads and does not define at its top level."""
    tree = parse(text, "the code")
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    return read - {node.name for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)}


def summary(version: Version) -> str:
    """For code: how it is called, and its docstring."""
    if not version.is_code:
        return version.content.text.strip()
    tree = parse(version.content.text, version.name)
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
