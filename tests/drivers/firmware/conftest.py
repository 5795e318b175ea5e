import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

import reflexarc.drivers
from reflexarc.drivers.frames import COMMAND_HEAD, VERSION, Kind

HERE = Path(__file__).parent
LIBRARIES = Path(reflexarc.drivers.__file__).parent / "firmware"
SOURCES = LIBRARIES / "Reflexarc" / "src"
PACKAGES = "g++ gcc-avr avr-libc arduino-core-avr arduino-builder libsimavr-dev libelf-dev"
TIMEOUT_MS = 600  # longer than the sketch's own, so that a busy machine does not trip it


def require(*needs):
    if missing := [need for need in needs if not (shutil.which(need) or Path(need).exists())]:
        reason = f"{', '.join(missing)} not found; apt-get install {PACKAGES}"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def build(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="session")
def hosted_program(tmp_path_factory):
    require("g++")
    program = tmp_path_factory.mktemp("hosted") / "device"
    checks = [
        "-std=c++11",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fsanitize=address,undefined,bounds-strict",
        "-fno-sanitize-recover",
    ]
    build("g++", *checks, "-I", SOURCES, HERE / "hosted_device.cpp", *SOURCES.glob("*.cpp"), "-o", program)
    return program


@pytest.fixture(scope="session")
def uno_command(tmp_path_factory):
    core, builder = "/usr/share/arduino/hardware", "/usr/share/arduino-builder"
    require("cc", "avr-g++", "arduino-builder", core, "/usr/include/simavr", "/usr/include/libelf.h")
    folder = tmp_path_factory.mktemp("uno")
    build(
        "arduino-builder", "-compile", "-hardware", builder, "-hardware", core, "-tools", "/usr/bin",
        "-libraries", LIBRARIES, "-fqbn", "arduino:avr:uno", "-build-path", folder,
        "-prefs", f"compiler.cpp.extra_flags=-DDECIMAL_DIG=9 -DTIMEOUT_MS={TIMEOUT_MS}",
        LIBRARIES / "Reflexarc" / "examples" / "DifferentialDrive" / "DifferentialDrive.ino",
    )  # fmt: skip
    build("cc", "-O2", HERE / "emulated_uno.c", "-o", folder / "emulated_uno", "-lsimavr")
    return [folder / "emulated_uno", folder / "DifferentialDrive.ino.elf"]


class Uno:
    timeout_ms = TIMEOUT_MS

    def __init__(self, process):
        self._lines = process.stdout
        self.port = self._lines.readline().strip()

    def next_power(self):
        """The board's milliseconds, and the power of the left and right motors, when that next changes."""
        return tuple(map(int, self._lines.readline().split()))

    def await_power(self, left, right):
        while (change := self.next_power())[1:] != (left, right):
            assert change, "the emulator ended"
        return change[0]


@pytest.fixture
def uno(uno_command, request):
    """An emulated Uno. Its parameter, if any, is how many milliseconds it takes to reset when its port is opened."""
    command = [*uno_command, str(getattr(request, "param", 0))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Uno(process)


@pytest.fixture
def command_frame():
    def make(connection, number, stamp, values, owners=(1, 1), trips=0):
        head = COMMAND_HEAD.pack(VERSION, Kind.COMMAND, connection, number, stamp % 2**32, trips, 0)
        return head + struct.pack("<2d2I", *values, *owners)

    return make
