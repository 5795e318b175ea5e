"""`camera:DEVICE` and `camera:VIDEO_FILE`, through OpenCV."""

import math
import os
import threading
import time
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from reflexarc.drivers.driver import Driver
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.images import Picture
from reflexarc.drivers.profile import Profile, Signal
from reflexarc.drivers.settings import Pixels, Positive, checked_settings

_USUAL_HZ = 30.0  # for a source that does not say
_PATIENCE_MS, _PATIENCE_FRAMES = 1000.0, 5  # in dim light a camera slows down by itself


class Settings(msgspec.Struct, frozen=True):
    """`docs/simulators.md` describes each."""

    width: Pixels | None = None
    height: Pixels | None = None
    hz: Positive | None = None
    loop: bool = True
    watchdog_ms: Positive | None = None

    def __post_init__(self) -> None:
        if (self.width is None) != (self.height is None):
            raise ValueError("give both width and height, or neither")


class Camera(Driver):
    """A thread takes every frame as it comes, because one that waited in the camera's queue would be old."""

    def __init__(self, source: str = "", **given: Any) -> None:
        if not source:
            raise UsageError("name the camera or the video too, as in camera:0, camera:/dev/video0 or camera:clip.mp4")
        self._settings = checked_settings(given, Settings, "camera setting")
        self._path = Path(source).expanduser().absolute()
        self._is_video = self._path.is_file()
        if not (self._is_video or self._path.exists() or self._path.is_relative_to("/dev")):
            raise UsageError(f"the video {self._path} does not exist")
        self.profile = Profile(physical=not self._is_video)
        self._closing = threading.Event()
        self._has_ended = False

    def open(self) -> None:
        settings = self._settings
        self._capture = self._open_capture()
        reported_hz = self._capture.get(cv2.CAP_PROP_FPS)
        hz = settings.hz or (reported_hz if 0 < reported_hz < math.inf else _USUAL_HZ)
        if (picture := self._take()) is None:
            raise (UsageError if self._is_video else DeviceError)(f"OpenCV gets no picture from {self._path}")
        self._latest = (picture, 0, time.monotonic())
        self.profile = Profile(
            physical=not self._is_video,
            max_hz=hz,
            watchdog_ms=settings.watchdog_ms or max(_PATIENCE_MS, 1000 * _PATIENCE_FRAMES / hz),
            senses=True,
            state={
                "image": Signal("image", shape=picture.shape, description="RGB"),
                "frame": Signal(int, description="counts the pictures"),
            },
        )
        self._taker = threading.Thread(target=self._keep_taking, name="camera", daemon=True)
        self._taker.start()

    def _open_capture(self) -> cv2.VideoCapture:
        if not os.access(self._path, os.R_OK):
            cause = "you may not read it; a camera needs the group video" if self._path.exists() else "it is not there"
            raise DeviceError(f"cannot open {self._path}: {cause}")
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        capture = cv2.VideoCapture(str(self._path), cv2.CAP_ANY if self._is_video else cv2.CAP_V4L2)
        settings = self._settings
        wishes = {
            cv2.CAP_PROP_FRAME_WIDTH: settings.width,
            cv2.CAP_PROP_FRAME_HEIGHT: settings.height,
            cv2.CAP_PROP_FPS: settings.hz,
        }
        for name, value in wishes.items():
            if value and not self._is_video:
                capture.set(name, value)
        return capture

    def close(self) -> None:
        self._closing.set()
        self._taker.join(self.profile.watchdog_seconds)
        if not self._taker.is_alive():
            self._capture.release()

    def read(self) -> dict[str, Any]:
        picture, number, taken_at = self._latest
        is_late = not self._taker.is_alive() or time.monotonic() - taken_at > self.profile.watchdog_seconds
        if is_late and not self._has_ended:
            raise DeviceError(f"{self._path} has stopped giving pictures")
        return {"image": picture, "frame": number}

    def _keep_taking(self) -> None:
        due = time.monotonic()
        while True:
            if self._is_video:  # a camera paces itself
                due = max(due + self.profile.period, time.monotonic())
            if self._closing.wait(due - time.monotonic()) or (picture := self._take_next()) is None:
                return
            self._latest = (picture, self._latest[1] + 1, time.monotonic())

    def _take_next(self) -> Picture | None:
        picture = self._take()
        if picture is None and self._is_video:
            if self._settings.loop:
                self._capture.open(str(self._path))  # not every format can seek
                return self._take()
            self._has_ended = True
            self.emit("VIDEO_ENDED", frames=self._latest[1] + 1)
        return picture

    def _take(self) -> Picture | None:
        is_taken, frame = self._capture.read()
        if not is_taken:
            return None
        width, height = self._settings.width, self._settings.height
        if width and height and frame.shape[:2] != (height, width):
            frame = cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)
        picture = np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), np.uint8)
        picture.flags.writeable = False  # so that it is stored once, however often it is read
        return picture
