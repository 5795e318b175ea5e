"""The options that several commands share."""

import tomllib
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


def driver_arguments(pairs: list[str] | None) -> dict[str, Any]:
    arguments = {}
    for pair in pairs or ():
        name, is_pair, value = pair.partition("=")
        if not is_pair:
            raise UsageError(f"--arg takes NAME=VALUE, not {pair!r}")
        try:
            arguments[name] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            arguments[name] = value
    return arguments
