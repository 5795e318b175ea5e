"""`reflexarc facts`: read and tune the facts of a live run."""

import contextlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reflexarc.control.commands.options import typed_value
from reflexarc.control.printing import printable
from reflexarc.drivers.errors import DeviceError, UsageError, unknown_name

if TYPE_CHECKING:
    from reflexarc.units.knowledge import Facts

app = typer.Typer(help="Read and change the facts of a live run.", no_args_is_help=True, rich_markup_mode=None)
Name = Annotated[str, typer.Argument(metavar="NAME", help='As in view["facts"][NAME].')]


@app.command("get")
def get_fact(name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The fact to print.")] = None) -> None:
    """Print a fact's value as JSON, or every fact."""
    with _live_facts() as facts:
        known = facts.all()
    if name is None:
        for each, value in sorted(known.items()):
            print(f"{printable(each)} = {_as_json(value)}")
    else:
        _check_known(name, known)
        print(_as_json(known[name]))


@app.command("set", context_settings={"ignore_unknown_options": True})  # -0.5 is a value
def set_fact(name: Name, value: Annotated[str, typer.Argument(metavar="VALUE", help="As in TOML, or text.")]) -> None:
    """Set a fact. The next cycle sees it."""
    with _live_facts() as facts:
        facts.set(name, _in_the_type_of(facts.get(name), typed_value(value)))


@app.command("drop")
def drop_fact(name: Name) -> None:
    """Remove a fact."""
    with _live_facts() as facts:
        _check_known(name, facts.all())
        facts.drop(name)


@contextlib.contextmanager
def _live_facts() -> Iterator["Facts"]:
    from reflexarc.control.live import as_operator, choose_run
    from reflexarc.units.connection import RunEndedError
    from reflexarc.units.knowledge import facts

    try:
        with as_operator(choose_run()):
            yield facts
    except RunEndedError as error:
        raise DeviceError(str(error)) from None


def _check_known(name: str, known: dict[str, Any]) -> None:
    if name not in known:
        raise UsageError(unknown_name("fact", name, known))


def _in_the_type_of(old: Any, new: Any) -> Any:
    """Typing 2 for 2.0, or a list for an array, is not meant as a new type, which would recompile its readers."""
    import numpy as np

    if isinstance(old, float) and type(new) is int:
        return float(new)
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(_in_the_type_of, old, new))
    if isinstance(old, np.ndarray) and isinstance(new, list):
        with contextlib.suppress(TypeError, ValueError):
            return np.array(new).astype(old.dtype, casting="same_kind")
    return new


def _as_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else repr(other)

    return printable(json.dumps(value, ensure_ascii=False, default=plain))
