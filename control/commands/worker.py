"""The commands that serve a device, and that pair the computers at its two ends."""

import getpass
import sys
from typing import Annotated

import typer

from reflexarc.control.commands.options import DriverArguments, RobotArgument, driver_arguments
from reflexarc.control.printing import printable

keys_app = typer.Typer(help="Pair a run's computer with a worker's, or list the pairings.", rich_markup_mode=None)

_LONGEST_CODE = 1000


def worker(
    robot: RobotArgument,
    listen: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS",
            help="ipc://PATH, serial:PORT[@BAUD] or tcp://HOST:PORT. Any host but loopback needs `reflexarc keys`.",
        ),
    ],
    arg: DriverArguments = None,
    allow_senses: Annotated[
        bool, typer.Option("--allow-senses", help="Run the code that a run sends as senses.")
    ] = False,
) -> None:
    """Serve a device over ZeroMQ or a serial line.

    For example: reflexarc worker sim:rover --listen tcp://127.0.0.1:5555

    A run then takes that address as its --robot.
    """
    from reflexarc.control.commands.systemd import notify
    from reflexarc.drivers.attachment import attach
    from reflexarc.drivers.keeper import keep_serving

    attachment = attach(robot, driver_arguments(arg))
    raise typer.Exit(keep_serving(attachment, listen, allow_senses, on_serving=lambda: notify("READY=1")))


@keys_app.callback(invoke_without_command=True)
def list_keys(context: typer.Context) -> None:
    if context.invoked_subcommand:
        return
    from reflexarc.drivers.ports import keys

    for group, heading in {"allowed": "May drive this computer's workers", "paired": "This computer may drive"}.items():
        found = keys.fingerprints(group)
        print(f"{heading}:{'' if found else ' none'}")
        for name, fingerprint in found.items():
            print(printable(f"  {name:<24} {fingerprint}"))


@keys_app.command()
def allow(name: Annotated[str, typer.Argument(metavar="NAME", help="What to call the run's computer.")]) -> None:
    """On the worker's computer: let another in. This prints its secret pairing code."""
    from reflexarc.drivers.ports import keys

    replaced = ", and its earlier key may not" if name.lower() in keys.names("allowed") else ""
    code = keys.allow(name)
    print(f"{name} may connect{replaced}. Give the secret code to `reflexarc keys pair HOST` there.", file=sys.stderr)
    print(code)


@keys_app.command()
def pair(host: Annotated[str, typer.Argument(metavar="HOST", help="The worker's, as in tcp://HOST:PORT.")]) -> None:
    """On the run's computer: take the pairing code, typed or piped in."""
    from reflexarc.drivers.ports import keys
    from reflexarc.drivers.ports.addresses import host_in

    host = host_in(host)
    if sys.stdin.isatty():
        code = getpass.getpass("Pairing code: ")
    else:
        code = sys.stdin.buffer.read(_LONGEST_CODE).decode("utf-8-sig", errors="replace")
    keys.pair(host, code)
    print(f"Paired with {host}.")


@keys_app.command()
def forget(name: Annotated[str, typer.Argument(metavar="NAME", help="As `reflexarc keys` lists it.")]) -> None:
    """Remove a computer's key. A run that is connected stays so until it, or the worker, ends."""
    from reflexarc.drivers.ports import keys

    keys.forget(name)
    print(f"Forgot {name}.")


def register(app: typer.Typer) -> None:
    app.command()(worker)
    app.add_typer(keys_app, name="keys")
