"""Runs a model's text in a unit, among the names that its earlier programs defined, and hands those on."""

import ast
import contextlib
import importlib
import io
import linecache
import math
import pickle
import sys
import types
from typing import Any

import numpy as np

from reflexarc.drivers.errors import UsageError, explain
from reflexarc.drivers.shipping import Pickler
from reflexarc.units.host import ask_host
from reflexarc.units.library import Loadout, install
from reflexarc.units.outcomes import Cancelled
from reflexarc.units.public_calls import public_calls

MAX_CARRIED_BYTES = 16 << 20
CARRY = "carry"
_MOST_NAMED = 10

_namespace: dict[str, Any] = {}  # a unit runs one program


def run_text(code: str, filename: str, carried: bytes, loadout: Loadout) -> Any:
    """Returns the value of its last expression. `carried` is what the program before gave the host."""
    given = _public_names() | {"__name__": "__main__", "__builtins__": __builtins__}
    _namespace.update(given)
    if carried:
        _restore(carried)
    install(_namespace, loadout)
    intact = [name for name, value in given.items() if _namespace[name] is value]
    try:
        return _execute(code, filename)
    finally:
        defined = {name: value for name, value in _namespace.items() if given.get(name, given) is not value}
        if hidden := ", ".join(name for name in intact if name in defined and name in public_calls()):
            print(f"[you have hidden a call of reflexarc; to have it back: from reflexarc import {hidden}]")
        try:
            _hand_on(defined)
        except Cancelled:  # it comes only once
            _hand_on(defined)
            raise


def _public_names() -> dict[str, Any]:
    return public_calls() | {"np": np, "math": math, "UsageError": UsageError}


def _execute(code: str, filename: str) -> Any:
    lines = io.StringIO(code, newline=None).readlines()
    linecache.cache[filename] = (len(code), None, lines, filename)  # compiling a condition needs its source
    tree = ast.parse("".join(lines), filename)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    ending = ast.Expression(last.value) if isinstance(last, ast.Expr) else ast.parse("None", mode="eval")
    body, value = compile(tree, filename, "exec", dont_inherit=True), compile(ending, filename, "eval", 0, True)
    exec(body, _namespace)
    result = eval(value, _namespace)
    try:
        _pickled(result)
    except Exception:  # a look at some object must not make the program a failure
        return f"{result!r:.200}"
    return result


class _TheNamespace:
    """Stands for the globals of carried functions, which are then those of the program that loads them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _own_namespace, ()


def _own_namespace() -> dict[str, Any]:
    return _namespace


def _pickled(value: object) -> bytes:
    with io.BytesIO() as file:
        pickler = Pickler(file)
        pickler.globals_ref[id(_namespace)] = _TheNamespace()
        pickler.dump(value)
        return file.getvalue()


def _hand_on(defined: dict[str, Any]) -> None:
    whole = dict(_namespace)
    _namespace.clear()  # or each function would take copies of its globals along, and be lost with any of them
    try:
        carried = _packed(defined)
    finally:
        _namespace.update(whole)
    ask_host(CARRY, carried=carried)


def _packed(defined: dict[str, Any]) -> bytes:
    """All in one pickle, so that two names for one thing stay that."""
    packages = tuple(f"{value.__name__}." for value in defined.values() if isinstance(value, types.ModuleType))
    submodules = [name for name in sys.modules if name.startswith(packages)]
    with contextlib.suppress(Exception):
        return _checked((submodules, defined))
    sizes, left_out = {}, {}
    for name, value in defined.items():
        try:
            sizes[name] = len(_checked(value))
        except Exception as error:
            left_out[name] = explain(error)
    while sum(sizes.values()) > MAX_CARRIED_BYTES:
        del sizes[largest := max(sizes, key=sizes.__getitem__)]
        left_out[largest] = f"all together may take {MAX_CARRIED_BYTES:,} bytes"
    for name, reason in list(left_out.items())[:_MOST_NAMED]:
        print(f"[{name} will not be there for the next program: {reason:.200}]")
    if len(left_out) > _MOST_NAMED:
        print(f"[nor will {len(left_out) - _MOST_NAMED} other names]")
    return _pickled((submodules, {name: defined[name] for name in sizes}))


def _checked(value: object) -> bytes:
    pickled = _pickled(value)
    if len(pickled) > MAX_CARRIED_BYTES:
        raise OverflowError(f"it takes {len(pickled):,} bytes, over the limit of {MAX_CARRIED_BYTES:,}")
    pickle.loads(pickled)  # some things can be written but not read
    return pickled


def _restore(carried: bytes) -> None:
    try:
        submodules, defined = pickle.loads(carried)
    except Exception as error:
        print(f"[what earlier programs defined is lost: {explain(error)}]")
        return
    _namespace.update(defined)
    for name in submodules:  # `import a.b` defines only `a`
        with contextlib.suppress(Exception):
            importlib.import_module(name)
