"""The commands that look for trouble before a run."""

from typing import Annotated

import typer

from reflexarc.control.commands.options import DriverArguments, RobotArgument, driver_arguments


def check(
    robot: RobotArgument,
    arg: DriverArguments = None,
    move: Annotated[bool, typer.Option("--move", help="Also drive a physical device's inputs a little.")] = False,
) -> None:
    """Try a robot's drivers against the rules for devices.

    For example: reflexarc check heater.py:Heater

    The device is opened and given its safe values. Exits with 1 if a trial fails.
    """
    from reflexarc.control.diagnosis.check import check_robot
    from reflexarc.control.robot_file import find_robot

    raise typer.Exit(check_robot(find_robot(robot, driver_arguments(arg)), move))


def doctor() -> None:
    """Say what to fix on this computer, and how.

    It changes nothing, and prints the command that fixes each finding.
    """
    from reflexarc.control.diagnosis.doctor import examine_computer
    from reflexarc.control.diagnosis.findings import print_findings

    raise typer.Exit(1 if print_findings(examine_computer()) else 0)


def register(app: typer.Typer) -> None:
    app.command()(check)
    app.command()(doctor)
