"""The options that several commands share."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from reflexarc.drivers.errors import UsageError

ROBOT_HELP = (
    "sim:rover, FILE.py:Class, package.module:Class, a driver's name, serial:PORT, tcp://..., ipc://... or robot.toml"
)
RobotOption = Annotated[str, typer.Option("--robot", "-r", metavar="R", help=ROBOT_HELP, show_default=False)]
RobotArgument = Annotated[str, typer.Argument(metavar="R", help=ROBOT_HELP, show_default=False)]
DriverArguments = Annotated[
    list[str] | None, typer.Option("--arg", metavar="NAME=VALUE", help="An argument for the driver, as in TOML.")
]
BudgetOption = Annotated[float | None, typer.Option(help="Conditions and controllers share this each cycle.")]
LibraryOption = Annotated[
    Path | None, typer.Option("--library", metavar="FOLDER", help="Load what has been learned from this library.")
]
LearnOption = Annotated[bool, typer.Option("--learn-while-working", help="Let the run add to its library.")]
TraceOption = Annotated[Path | None, typer.Option("--trace", metavar="FILE", help="Record to this MCAP file.")]
NoTraceOption = Annotated[bool, typer.Option("--no-trace", help="Record nothing.")]
TrustOption = Annotated[
    bool, typer.Option("--trust-programs", help="Go on where the kernel cannot confine code that a model wrote.")
]


def driver_arguments(pairs: list[str] | None) -> dict[str, Any]:
    arguments = {}
    for pair in pairs or ():
        name, is_pair, value = pair.partition("=")
        if not is_pair:
            raise UsageError(f"--arg takes NAME=VALUE, not {pair!r}")
        arguments[name] = typed_value(value)
    return arguments


def typed_value(text: str) -> Any:
    """What it means in TOML, or else the text itself."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
