"""What the cycle needs that numba's Python lacks: addresses, calls by pointer, and the C library."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from reflexarc.reflex_engine.exchange import Exchange
from reflexarc.reflex_engine.plan import Lane, Plan

Compiled = TypeVar("Compiled", bound=Callable[..., Any])

NO_DESCRIPTOR = 0xFFFFFFFF  # -1, which `ppoll` passes over

_MONOTONIC, _THREAD_TIME = 1, 3
_DONT_WAIT, _NO_SIGNAL = 0x40, 0x4000
_POLL_IN, _POLL_OUT = 1, 4
_EXCHANGE = Exchange.dtype
_WORD = ir.IntType(64)


def native(function: Compiled) -> Compiled:
    """Compile a part of the cycle. Only other parts call it, so it needs no wrapper for Python."""
    return cast(Compiled, register_jitable(no_cfunc_wrapper=True, error_model="numpy")(function))


def _libc(name: str, result: Any, arguments: int) -> Any:
    return types.ExternalFunction(name, result(*[types.int64] * arguments))


_clock_gettime = _libc("clock_gettime", types.int32, 2)
_ppoll = _libc("ppoll", types.int32, 4)
_recv, _send = _libc("recv", types.int64, 4), _libc("send", types.int64, 4)
_read, _write = _libc("read", types.int64, 3), _libc("write", types.int64, 3)
_move = _libc("memmove", types.int64, 3)
_compare = _libc("memcmp", types.int32, 3)


def _address_of(_context: Any, thing: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        is_array = isinstance(thing, types.Array)
        start = context.make_array(thing)(context, builder, arguments[0]).data if is_array else arguments[0]
        return builder.ptrtoint(start, _WORD)

    return types.int64(thing), build


def _pointer_to(_context: Any, _address: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())

    return types.voidptr(types.int64), build


def _call_shape(_context: Any, _address: Any, _heap: Any, _block: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address, heap, block = arguments
        shape = builder.inttoptr(address, ir.FunctionType(_WORD, [_WORD] * 3).as_pointer())
        return builder.call(shape, [heap, heap, block])

    return types.int64(types.int64, types.int64, types.int64), build


address_of: Callable[[object], int] = intrinsic(_address_of)
pointer_to: Callable[[int], Any] = intrinsic(_pointer_to)
call_shape: Callable[[int, int, int], int] = intrinsic(_call_shape)
view_memory: Callable[..., Any] = numba.carray


@native
def slot(plan: Plan, offset: int) -> int:
    """The address of a slot of the heap."""
    return address_of(plan.heap) + 8 * offset


@native
def copy_slots(to: int, source: int, count: int) -> None:
    _move(to, source, 8 * count)


@native
def same_slots(first: int, second: int, count: int) -> bool:
    return bool(_compare(first, second, 8 * count) == 0)


@native
def exchange_of(lane: Lane) -> Exchange:
    exchange: Exchange = view_memory(pointer_to(lane.exchange), 1, _EXCHANGE)[0]
    return exchange


@native
def _read_clock(plan: Plan, clock: int) -> int:
    _clock_gettime(clock, address_of(plan.spare))
    return plan.spare[0] * 1_000_000_000 + plan.spare[1]


@native
def wall_ns(plan: Plan) -> int:
    return _read_clock(plan, _MONOTONIC)


@native
def processor_ns(plan: Plan) -> int:
    return _read_clock(plan, _THREAD_TIME)


@native
def receive(socket: int, address: int, size: int) -> int:
    """The bytes received: -1 if there were none, and 0 if the other end has closed."""
    return int(_recv(socket, address, size, _DONT_WAIT))


@native
def send(socket: int, address: int, size: int) -> int:
    return int(_send(socket, address, size, _DONT_WAIT | _NO_SIGNAL))


@native
def ring(plan: Plan, bell: int) -> None:
    plan.spare[0] = 1
    _write(bell, address_of(plan.spare), 8)


@native
def has_rung(plan: Plan, bell: int) -> bool:
    return bool(_read(bell, address_of(plan.spare), 8) == 8)


@native
def watch(plan: Plan, place: int, descriptor: int, for_writing: bool) -> None:
    """Put a descriptor among those that `wait_for` watches. A `struct pollfd` is one word."""
    plan.polled[place] = descriptor | (_POLL_IN | (_POLL_OUT if for_writing else 0)) << 32


@native
def wait_for(plan: Plan, watched: int, until_ns: int) -> None:
    left = max(0, until_ns - wall_ns(plan))
    plan.spare[0], plan.spare[1] = left // 1_000_000_000, left % 1_000_000_000
    _ppoll(address_of(plan.polled), watched, address_of(plan.spare), 0)


@native
def is_ready(plan: Plan, place: int) -> bool:
    return plan.polled[place] >> 48 != 0
