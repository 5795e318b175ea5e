"""`gym:ENV_ID`: any Gymnasium environment with box or discrete spaces as a robot."""

from typing import Annotated, Any

import gymnasium
import msgspec
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space

from reflexarc.drivers.driver import EPISODE_ENDED, Driver
from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.profile import Input, Profile, Signal
from reflexarc.drivers.settings import checked_settings
from reflexarc.drivers.sim.patience import STEPPED_WATCHDOG_MS


class Settings(msgspec.Struct, frozen=True):
    """`docs/simulators.md` describes each. All others are the environment's own."""

    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    paced: bool = False
    safe_action: float | list[Any] | None = None


class GymEnvironment(Driver):
    """Each command is one step. When an episode ends, the next begins at once."""

    def __init__(self, name: str = "", **given: Any) -> None:
        ours = {key: given.pop(key) for key in Settings.__struct_fields__ if key in given}
        self._settings = settings = checked_settings(ours, Settings, "setting")
        self._environment = environment = _make(name, given)
        step_seconds = _step_seconds(environment)
        self.profile = Profile(
            physical=False,
            senses=True,
            step_seconds=step_seconds,
            max_hz=1 / step_seconds if settings.paced else None,
            watchdog_ms=STEPPED_WATCHDOG_MS + 1000 * step_seconds,
            state={
                "observation": _signal(environment.observation_space),
                "reward": Signal(description="for the last step"),
            },
            inputs={"action": _input(environment.action_space, settings.safe_action)},
        )
        self._reward = 0.0

    def open(self) -> None:
        self._begin_episode(self._settings.seed)

    def close(self) -> None:
        self._environment.close()

    def read(self) -> dict[str, Any]:
        return {"observation": self._observation, "reward": self._reward}

    def write(self, command: dict[str, Any]) -> None:
        action, space = command["action"], self._environment.action_space
        self._observation, reward, terminated, truncated, _ = self._environment.step(
            action if isinstance(space, Discrete) else np.asarray(action, space.dtype)
        )
        self._reward = float(reward)
        self._total_reward += self._reward
        self._steps += 1
        if terminated or truncated:
            is_image = self.profile.state["observation"].kind == "image"
            self.emit(
                EPISODE_ENDED,
                reason=f"the episode was {'terminated' if terminated else 'truncated'} after {self._steps} steps",
                terminated=bool(terminated),
                truncated=bool(truncated),
                episode_steps=self._steps,
                total_reward=self._total_reward,
                observation=None if is_image else self._observation,
            )
            self._begin_episode(None)

    def _begin_episode(self, seed: int | None) -> None:
        self._observation, _ = self._environment.reset(seed=seed)
        self._total_reward, self._steps = 0.0, 0


def _make(name: str, arguments: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    if not name:
        raise UsageError("name the environment too, as in gym:CartPole-v1")
    try:
        return gymnasium.make(name, **arguments)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise UsageError(f"Gymnasium cannot make {name}: {error}") from None


def _step_seconds(environment: gymnasium.Env[Any, Any]) -> float:
    """Gymnasium has no one name for it. An environment that gives none counts a second for each step."""
    for name in ("dt", "tau"):
        seconds = getattr(environment.unwrapped, name, None)
        if isinstance(seconds, int | float) and seconds > 0:
            return float(seconds)
    return 1 / float(environment.metadata.get("render_fps") or 1)


def _limits(what: str, space: Space[Any]) -> tuple[np.ndarray, np.ndarray]:
    match space:
        case Box() if space.dtype == np.float32:  # its 0.7 is 0.69999999, and a command of 0.7 must pass
            low, high = (limit.astype(str).astype(float) for limit in (space.low, space.high))
            return np.minimum(low, space.low), np.maximum(high, space.high)
        case Box():
            return space.low, space.high
        case Discrete():
            return np.asarray(space.start), np.asarray(space.start + space.n - 1)
        case MultiDiscrete():
            return space.start, space.start + space.nvec - 1
        case MultiBinary():
            return np.zeros(space.shape), np.ones(space.shape)
    raise UsageError(f"its {what} space is a {type(space).__name__}, and only box and discrete spaces can be attached")


def _is_whole(space: Space[Any]) -> bool:
    return np.dtype(space.dtype).kind != "f"


def _signal(space: Space[Any]) -> Signal:
    _, high = _limits("observation", space)
    if space.dtype == np.uint8 and high.ndim in (2, 3) and np.all(high == 255):
        return Signal("image", shape=high.shape)
    return Signal(int if _is_whole(space) else float, shape=high.shape)


def _input(space: Space[Any], safe: float | list[Any] | None) -> Input:
    low, high = _limits("action", space)
    return Input(low, high, safe=np.clip(0, low, high) if safe is None else safe, whole=_is_whole(space))
