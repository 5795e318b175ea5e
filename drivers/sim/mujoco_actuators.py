"""What a MuJoCo model's controls may be, and what they are at rest."""

import mujoco
import numpy as np

from reflexarc.drivers.slots import Slots


class Controls:
    """At rest, a position or an orientation is the present one. Every other control is as near zero as it may be."""

    def __init__(self, model: mujoco.MjModel) -> None:
        is_limited = model.actuator_ctrllimited.astype(bool)
        self.low = np.where(is_limited, model.actuator_ctrlrange[:, 0], -np.inf)
        self.high = np.where(is_limited, model.actuator_ctrlrange[:, 1], np.inf)
        self.names: list[str] = []
        # A control at rest is its offset, plus its scale times one of the actuators' lengths.
        self._offset, self._scale, self._length = np.zeros(model.nu), np.zeros(model.nu), np.zeros(model.nu, int)
        self._quaternions: list[tuple[slice, slice]] = []
        for actuator in np.flatnonzero(model.actuator_ctrlnum):
            self._add(model, int(actuator))

    def _add(self, model: mujoco.MjModel, actuator: int) -> None:
        first, count = model.actuator_ctrladr[actuator], model.actuator_ctrlnum[actuator]
        length = model.actuator_outadr[actuator]
        name = model.actuator(actuator).name or f"actuator{actuator}"
        parts = [mujoco.mj_actuatorInputName(model, actuator, part) for part in range(count)]
        self.names += [f"{name}.{part}" for part in parts] if count > 1 else [name]

        gain, bias = model.actuator_gainprm[actuator], model.actuator_biasprm[actuator]
        is_spring = (
            model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED
            and model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_AFFINE
            and gain[0] != 0 > bias[1]
        )
        if model.actuator_dyntype[actuator] == mujoco.mjtDyn.mjDYN_INTEGRATOR:
            return  # its control is how fast its goal moves
        if is_spring and parts[0] in ("pos", None):  # also a servo in other units, such as a gripper's 0 to 255
            self._offset[first], self._scale[first] = -bias[0] / gain[0], -bias[1] / gain[0]
            self._length[first] = length
        elif parts[0] in ("pos", "rx"):
            held = np.arange(1 if parts[0] == "pos" else 3)
            self._scale[first + held], self._length[first + held] = 1.0, length + held
        elif parts[0] == "qw":
            self._quaternions.append((slice(first, first + 4), slice(length, length + 3)))

    @property
    def has_servos(self) -> bool:
        """Whether the controls at rest depend on the pose."""
        return bool(self._scale.any() or self._quaternions)

    def at_rest(self, data: mujoco.MjData) -> Slots:
        lengths = data.actuator_length
        rest = self._offset + self._scale * lengths[self._length]
        for controls, rotation in self._quaternions:
            rest[controls] = (1, 0, 0, 0)
            mujoco.mju_quatIntegrate(rest[controls], lengths[rotation], 1.0)
        allowed: Slots = np.minimum(np.maximum(rest, self.low), self.high)  # quicker than np.clip
        return allowed
