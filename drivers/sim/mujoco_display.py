"""A MuJoCo model's camera and its viewer. Each draws in a process of its own, as a frame can take many cycles."""

import contextlib
import ctypes.util
import math
import mmap
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any

import mujoco
import numpy as np

from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.images import Picture
from reflexarc.drivers.kernel import end_with_parent, memory_file, name_process, start_module

FREE_CAMERA = "free"
_VIEWER_HZ = 60.0
_DRAWING_NICENESS = 5
_POSE = mujoco.mjtState.mjSTATE_INTEGRATION
_NO_OPENGL = "without a screen it needs EGL or OSMesa (apt-get install libosmesa6); MUJOCO_GL chooses"


class Display:
    """The worker's side: it hands over a pose when one is due and the last has been drawn."""

    def __init__(self, model: mujoco.MjModel, hz: float, camera: tuple[int, tuple[int, int], int] | None) -> None:
        self._model, self._period = model, 1 / hz
        self._pose = np.empty(mujoco.mj_stateSize(model, _POSE))
        self._due, self._is_drawing = -math.inf, False
        self._pipe, theirs = Pipe()
        with theirs:
            shared = [theirs.fileno(), camera[2]] if camera else [theirs.fileno()]
            self._process = start_module("drivers.sim.mujoco_display", theirs.fileno(), fds=shared, env=_environment())
        with contextlib.suppress(OSError):  # the first update says what became of it
            self._pipe.send((model, camera))

    def update(self, data: mujoco.MjData, waits: bool) -> None:
        try:
            if not self._is_drawing and (now := self._clock(data)) >= self._due:
                mujoco.mj_getState(self._model, data, self._pose, _POSE)
                self._pipe.send_bytes(self._pose.data)
                self._due, self._is_drawing = max(self._due + self._period, now + self._period / 2), True
            if self._is_drawing and self._pipe.poll(None if waits else 0):
                self._is_drawing = False
                self._on_answer(self._pipe.recv())
        except (EOFError, OSError):
            self._on_answer("its process has ended")

    def _clock(self, data: mujoco.MjData) -> float:
        raise NotImplementedError

    def _on_answer(self, trouble: str | None) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self._pipe.close()
        self._process.kill()
        self._process.wait()


class Camera(Display):
    """`picture` is the latest that has been drawn. The camera after the model's last is the free one."""

    def __init__(self, model: mujoco.MjModel, number: int, size: tuple[int, int], hz: float) -> None:
        memory = memory_file("picture", 3 * math.prod(size))
        self.picture = self._canvas = _map_picture(memory, size)
        super().__init__(model, hz, (number if number < model.ncam else -1, size, memory))
        os.close(memory)

    def _clock(self, data: mujoco.MjData) -> float:
        return float(data.time)

    def _on_answer(self, trouble: str | None) -> None:
        if trouble:
            raise DeviceError(f"the camera cannot draw ({trouble}); {_NO_OPENGL}")
        self.picture = self._canvas.copy()
        self.picture.flags.writeable = False


class Viewer(Display):
    """A window that only shows. Once it has been closed, the run goes on without it."""

    def __init__(self, model: mujoco.MjModel) -> None:
        if not _has_screen():
            raise UsageError("the viewer needs a screen, and neither DISPLAY nor WAYLAND_DISPLAY is set")
        super().__init__(model, _VIEWER_HZ, None)
        self._has_opened = False

    def _clock(self, data: mujoco.MjData) -> float:
        return time.monotonic()

    def _on_answer(self, trouble: str | None) -> None:
        if trouble and not self._has_opened:
            raise DeviceError(f"the viewer cannot open its window: {trouble}")
        if trouble:
            self._due, self._is_drawing = math.inf, False
        self._has_opened = True


def _has_screen() -> bool:
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _environment() -> dict[str, str]:
    """MuJoCo's own choice of OpenGL works only with a screen."""
    backend = "glfw" if _has_screen() else "osmesa" if ctypes.util.find_library("OSMesa") else "egl"
    return {"MUJOCO_GL": backend, **os.environ}


def _map_picture(memory: int, size: tuple[int, int]) -> Picture:
    return np.frombuffer(mmap.mmap(memory, 0), np.uint8).reshape(*size, 3)


# The drawing process.


@contextlib.contextmanager
def _camera(
    model: mujoco.MjModel, data: mujoco.MjData, number: int, size: tuple[int, int], memory: int
) -> Iterator[Callable[[], None]]:
    canvas = _map_picture(memory, size)
    model.vis.global_.offheight, model.vis.global_.offwidth = size
    with mujoco.Renderer(model, *size) as renderer:

        def draw() -> None:
            renderer.update_scene(data, number)
            renderer.render(out=canvas)

        yield draw


@contextlib.contextmanager
def _window(model: mujoco.MjModel, data: mujoco.MjData) -> Iterator[Callable[[], None]]:
    import glfw
    from mujoco import viewer

    if not glfw.init():  # the viewer would try this on a thread of its own, and wait for ever if it failed
        raise DeviceError("the screen cannot be reached")
    with viewer.launch_passive(model, data, show_left_ui=False, show_right_ui=False) as window:

        def draw() -> None:
            if not window.is_running():
                raise DeviceError("it was closed")
            window.sync()

        yield draw


def _serve(pipe: Connection, model: mujoco.MjModel, camera: Any) -> None:
    data = mujoco.MjData(model)
    with _camera(model, data, *camera) if camera else _window(model, data) as draw:
        while True:
            mujoco.mj_setState(model, data, np.frombuffer(pipe.recv_bytes()), _POSE)
            mujoco.mj_forward(model, data)
            draw()
            pipe.send(None)


def main() -> None:
    end_with_parent()
    name_process("display")
    os.nice(_DRAWING_NICENESS)
    mujoco.set_mju_user_warning(lambda _: None)  # the worker reports them
    warnings.simplefilter("ignore")  # GLFW's come before an error that is passed on
    pipe = Connection(int(sys.argv[1]))
    try:
        _serve(pipe, *pipe.recv())
    except Exception as error:
        with contextlib.suppress(EOFError, OSError):
            pipe.send(str(error) or type(error).__name__)
            pipe.recv_bytes()  # the worker looks for an answer only once it has sent a pose


if __name__ == "__main__":
    main()
