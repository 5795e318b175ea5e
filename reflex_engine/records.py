"""Fixed memory layouts written as annotated classes, so that numba, NumPy and mypy all know their fields."""

from typing import Annotated, ClassVar, get_args, get_origin

import numpy as np


class Record:
    """Every `int`, `bool` and `float` field is 8 bytes. `Annotated[list[T], n]` is an array of `n`."""

    dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls) -> None:
        if "dtype" not in vars(cls):
            cls.dtype = np.dtype([(name, _dtype(kind)) for name, kind in cls.__annotations__.items()])


def _dtype(kind: type) -> np.dtype[np.generic]:
    if get_origin(kind) is Annotated:
        array, length = get_args(kind)
        return np.dtype((_dtype(get_args(array)[0]), (length,)))
    if issubclass(kind, Record):
        return kind.dtype
    return np.dtype(np.float64 if kind is float else np.int64)
