"""`mujoco:FILE.xml`: any MJCF model as a robot."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import mujoco
import numpy as np

from reflexarc.drivers.driver import Driver
from reflexarc.drivers.errors import DeviceError, UsageError, unknown_name
from reflexarc.drivers.profile import RESERVED_SIGNALS, Input, Profile, Signal
from reflexarc.drivers.settings import Pixels, Positive, checked_settings
from reflexarc.drivers.sim.mujoco_actuators import Controls
from reflexarc.drivers.sim.mujoco_display import FREE_CAMERA, Camera, Display, Viewer
from reflexarc.drivers.sim.patience import STEPPED_WATCHDOG_MS, paced_watchdog_ms

_FASTEST_DEFAULT_HZ = 500.0  # when it is paced
_LONGEST_CATCH_UP_SECONDS = 0.05
_OWN_SIGNALS = ("qpos", "qvel", "actuator_force", "rest_ctrl", "image", *RESERVED_SIGNALS)
_UNSTABLE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{part}")) for part in ("QPOS", "QVEL", "QACC", "CTRL")]


class Settings(msgspec.Struct, frozen=True):
    """`docs/simulators.md` describes each."""

    paced: bool | None = None
    hz: Positive | None = None
    keyframe: str | None = None
    camera: str | None = None
    camera_hz: Positive = 30.0
    width: Pixels = 640
    height: Pixels = 480
    viewer: bool = False
    watchdog_ms: Positive | None = None


def mujoco_model(file: str = "", **given: Any) -> "MujocoModel":
    settings = checked_settings(given, Settings, "MuJoCo setting")
    is_paced = settings.viewer if settings.paced is None else settings.paced
    return (PacedModel if is_paced else MujocoModel)(file, settings)


class MujocoModel(Driver):
    """Each command advances the model by one period."""

    def __init__(self, file: str, settings: Settings) -> None:
        self._settings = settings
        self._warnings: list[str] = []
        mujoco.set_mju_user_warning(self._warnings.append)  # or it writes a log file into the user's folder
        self._model = model = _load(file)
        self._data = data = mujoco.MjData(model)
        if settings.keyframe is not None:
            keyframes = [model.key(key).name for key in range(model.nkey)]
            mujoco.mj_resetDataKeyframe(model, data, _index("keyframe", settings.keyframe, keyframes))
        self._controls = Controls(model)
        self._sensors = _sensor_places(model)
        self._camera: Camera | None = None
        self._displays: list[Display] = []
        self._substeps = max(1, round(1 / (settings.hz * model.opt.timestep))) if settings.hz else 1
        arrays = {"qpos": data.qpos, "qvel": data.qvel, "actuator_force": data.actuator_force}
        self._arrays = {name: array for name, array in arrays.items() if array.size}
        self.profile = Profile(
            physical=False, senses=True, state=self._signals(), inputs=self._inputs(), **self._timing()
        )

    def _timing(self) -> dict[str, Any]:
        return {
            "step_seconds": self._substeps * self._model.opt.timestep,
            "watchdog_ms": self._settings.watchdog_ms or STEPPED_WATCHDOG_MS,
        }

    def _signals(self) -> dict[str, Signal]:
        model, settings = self._model, self._settings
        joints = ", ".join(model.joint(joint).name or f"joint{joint}" for joint in range(model.njnt))
        signals = {
            name: Signal(shape=array.shape, description=f"of {joints:.1000}" if name == "qpos" else "")
            for name, array in self._arrays.items()
        }
        if self._controls.has_servos:
            signals["rest_ctrl"] = Signal(shape=(model.nu,), description="the ctrl that keeps the present pose")
        signals |= {name: Signal(shape=np.shape(self._data.sensordata[at])) for name, at in self._sensors.items()}
        if settings.camera is not None:
            signals["image"] = Signal("image", shape=(settings.height, settings.width, 3), description="RGB")
        return signals

    def _inputs(self) -> dict[str, Input]:
        controls = self._controls
        if not self._model.nu:
            return {}
        safe = "rest_ctrl" if controls.has_servos else controls.at_rest(self._data)
        return {"ctrl": Input(controls.low, controls.high, safe=safe, description=", ".join(controls.names)[:1000])}

    def open(self) -> None:
        self._advance(0)
        try:
            self._open_displays()
        except BaseException:
            self.close()
            raise

    def _open_displays(self) -> None:
        model, settings = self._model, self._settings
        if settings.camera is not None:
            cameras = [*(model.camera(camera).name for camera in range(model.ncam)), FREE_CAMERA]
            number = _index("camera", settings.camera, cameras)
            self._camera = Camera(model, number, (settings.height, settings.width), settings.camera_hz)
            self._displays.append(self._camera)
        if settings.viewer:
            self._displays.append(Viewer(model))
        for display in self._displays:
            display.update(self._data, waits=True)

    def close(self) -> None:
        for display in self._displays:
            display.close()

    def read(self) -> dict[str, Any]:
        state: dict[str, Any] = dict(self._arrays)
        if self._sensors:
            readings = self._data.sensordata
            state |= {name: readings[at] for name, at in self._sensors.items()}
        if "rest_ctrl" in self.profile.state:
            state["rest_ctrl"] = self._controls.at_rest(self._data)
        for display in self._displays:
            # Stepped time stands still for a picture, so that a run is repeatable.
            display.update(self._data, waits=display is self._camera and not self.profile.max_hz)
        if self._camera:
            state["image"] = self._camera.picture
        return state

    def write(self, command: dict[str, Any]) -> None:
        if command:
            self._data.ctrl = command["ctrl"]
        if self.profile.step_seconds:
            self._advance(self._substeps)

    def _advance(self, steps: int) -> None:
        if steps:
            mujoco.mj_step(self._model, self._data, steps)
        mujoco.mj_forward(self._model, self._data)  # a step leaves the sensors as they were before it
        while self._warnings:
            warning = self._warnings.pop(0)
            if self._data.warning.number[_UNSTABLE].any():  # MuJoCo has reset the model, and would go on
                self._warnings.clear()
                raise DeviceError(f"MuJoCo: {warning}")
            self.emit("SIMULATION_WARNING", reason=warning)


class PacedModel(MujocoModel):
    """The model follows the wall clock. One that is too heavy for that runs slow."""

    def _timing(self) -> dict[str, Any]:
        hz = self._settings.hz or min(1 / self._model.opt.timestep, _FASTEST_DEFAULT_HZ)
        return {"max_hz": hz, "watchdog_ms": self._settings.watchdog_ms or paced_watchdog_ms(hz)}

    def open(self) -> None:
        super().open()
        self._simulated_until = time.monotonic()

    def read(self) -> dict[str, Any]:
        now, timestep = time.monotonic(), self._model.opt.timestep
        longest = max(_LONGEST_CATCH_UP_SECONDS, 2 * self.profile.period, 2 * timestep)
        self._simulated_until = max(self._simulated_until, now - longest)
        steps = round((now - self._simulated_until) / timestep)
        self._simulated_until += steps * timestep
        self._advance(steps)
        return super().read()

    def safe(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Having this keeps the world moving while nothing drives or watches it."""
        return {}


def _load(file: str) -> mujoco.MjModel:
    if not file:
        raise UsageError("name the model's file too, as in mujoco:scene.xml")
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise UsageError(f"the model's file {path} does not exist")
    try:
        return mujoco.MjModel.from_xml_path(str(path))
    except ValueError as error:
        raise UsageError(f"MuJoCo cannot load {path}: {' '.join(str(error).split())}") from None


def _index(what: str, name: str, names: list[str]) -> int:
    if name not in names:
        raise UsageError(unknown_name(what, name, filter(None, names)))
    return names.index(name)


def _sensor_places(model: mujoco.MjModel) -> dict[str, int | slice]:
    """Where each sensor is in `sensordata`, by its signal's name."""
    places: dict[str, int | slice] = {}
    given = [model.sensor(sensor).name for sensor in range(model.nsensor)]
    for sensor, own_name in enumerate(given):
        name = own_name or f"sensor{sensor}"
        while name in _OWN_SIGNALS or (name != own_name and name in given):
            name = f"sensor_{name}"
        first, count = int(model.sensor_adr[sensor]), int(model.sensor_dim[sensor])
        places[name] = first if count == 1 else slice(first, first + count)
    return places
