"""What tests of simulators and cameras have in common."""

import ctypes.util
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

CHECKOUT = Path(__file__).parents[2]
EXAMPLES = CHECKOUT / "examples"
COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


def _require(is_there, packages):
    if not is_there:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"it needs: apt-get install {packages}")


def draw_in_software(monkeypatch):
    _require(ctypes.util.find_library("OSMesa"), "libosmesa6")
    for name in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


def require_virtual_screen():
    _require(shutil.which("Xvfb") and ctypes.util.find_library("GL"), "xvfb libgl1 libgl1-mesa-dri")


def write_video(path, colours=COLOURS, hz=30):
    """A 640x480 video with one plain frame for each RGB colour."""
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), hz, (640, 480))
    for colour in colours:
        video.write(np.full((480, 640, 3), colour[::-1], np.uint8))
    video.release()
    return path
