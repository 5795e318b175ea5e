"""The calls with which a program shows the model a picture, ends its episode, and hands work to a sub-agent."""

import functools
import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from reflexarc.drivers.errors import UsageError
from reflexarc.drivers.shipping import ship
from reflexarc.units import arguments, messages
from reflexarc.units.connection import current
from reflexarc.units.entries import Entry, receive
from reflexarc.units.host import ask_host

SHOW, FINISH = "show", "finish"
AGENT_BEGIN, AGENT_MESSAGE, AGENT_RESULT = "delegate", "delegate.message", "delegate.result"
LONGEST_SIDE = 2048
MAX_TASK_CHARS = 20_000


def show(image: ArrayLike) -> None:
    """Show the model a picture: an array of (height, width), or with a third axis of grey, RGB or RGBA.

    Bytes are taken as they are. Other numbers run from 0 to 1, or in colour from 0 to 255, or else from their least to
    their greatest.
    """
    pixels = np.asarray(image)
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if (
        pixels.dtype.kind not in "buif"
        or pixels.ndim < 2
        or pixels.shape[2:] not in ((), (3,), (4,))
        or not pixels.size
    ):
        raise UsageError(f"show takes an array of (height, width) or (height, width, 3), not {image!r:.80}")
    stride = math.ceil(max(pixels.shape[:2]) / LONGEST_SIDE)
    pixels = pixels[::stride, ::stride, :3] if pixels.ndim == 3 else pixels[::stride, ::stride]
    ask_host(SHOW, pixels=_as_bytes(pixels).tobytes(), shape=list(pixels.shape))


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    finite = pixels[np.isfinite(pixels)].astype(float)
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    if low >= 0 and high <= 1:
        low, high = 0.0, 1.0
    elif low >= 0 and high <= 255 and pixels.ndim == 3:
        low, high = 0.0, 255.0
    shares = np.nan_to_num((pixels.astype(float) - low) / (high - low or 1.0))
    scaled: np.ndarray = (255 * shares.clip(0, 1)).round().astype(np.uint8)
    return scaled


def finish(result: Any = None) -> NoReturn:
    """End the episode, and this program with it. `result` is plain data, for whoever set the task.

    In a sub-agent's program it ends that sub-agent alone.
    """
    ask_host(FINISH, result=result)
    raise SystemExit


def delegate(task: str, name: str = "sub-agent") -> Entry:
    """Give a task to a sub-agent, which is a unit: `wait` gives its result, and `send` an answer or more work."""
    if not (isinstance(task, str) and task.strip() and len(task) <= MAX_TASK_CHARS):
        raise UsageError(f"a task is text of at most {MAX_TASK_CHARS:,} characters, not {task!r:.80}")
    program = messages.Program(ship(functools.partial(_stand_for_agent, task), "the task"))
    request = messages.Spawn(program, arguments.name("a unit", name), 0, None, None, False, None, kind="agent")
    return Entry(current().request(request))


def _stand_for_agent(task: str) -> Any:
    """The talk with the model is the host's, which has the key. It sends `last_word` when that is over."""
    last_word = ask_host(AGENT_BEGIN, task=task)
    while not (isinstance(message := receive(), str) and message == last_word):
        ask_host(AGENT_MESSAGE, text=str(message)[:MAX_TASK_CHARS])
    return ask_host(AGENT_RESULT)
