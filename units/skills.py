"""Building blocks for skills: a closed loop of confirm, do, check and recover, and a skill's way to the tree."""

import inspect
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from reflexarc.drivers.driver import EPISODE_ENDED
from reflexarc.drivers.errors import UsageError
from reflexarc.units import arguments, messages
from reflexarc.units.connection import RunEndedError, current
from reflexarc.units.outcomes import Cancelled, Escalation
from reflexarc.units.reflexes import drop_reflex, reflexes, set_reflex
from reflexarc.units.time_limit import TimeLimit

Skilled = TypeVar("Skilled")


class Reactive:
    """The run's one tree."""

    set = staticmethod(set_reflex)
    drop = staticmethod(drop_reflex)
    list = staticmethod(reflexes)


class Skill:
    """A base for classes whose methods set nodes with `self.reactive.set(...)`."""

    reactive: ClassVar[Reactive] = Reactive()


def skill(plain: Skilled) -> Skilled:
    """Give `self.reactive` to a class, or to one instance, that has no `Skill` base, and return it."""
    if not hasattr(plain, "reactive"):
        try:
            plain.reactive = Skill.reactive  # type: ignore[attr-defined]
        except (AttributeError, TypeError):
            raise UsageError(f"{plain!r:.80} takes no new attribute: pass its class, or derive from Skill") from None
    return plain


class Stop(Exception):
    """Raise it in a step of a `ClosedLoop` to end the loop with this reason and no more tries."""


class Result(dict[str, Any]):
    """What a `ClosedLoop` came to: `ok`, `reason`, `tries`, `seconds` and `detail`. It is true when it is ok."""

    ok: bool
    reason: str | None
    tries: int
    seconds: float
    detail: dict[str, Any]

    def __bool__(self) -> bool:
        return bool(self["ok"])

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class _RunsWhenCalled(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs).run()


class ClosedLoop(Skill, metaclass=_RunsWhenCalled):
    """Fill in `do` and `check`. Calling the class runs it and gives a `Result`.

    Its keyword arguments land on `self`. So do positional ones: as `self.args`, and under the names that the class
    annotates, in order. An exception in `catches` fails the try; any other ends the program. After `max_seconds`
    in all, the try under way is cancelled, and is the last.
    """

    tries: int = 3
    max_seconds: float | None = None
    catches: tuple[type[Exception], ...] = (Escalation,)
    detail: dict[str, Any]

    if TYPE_CHECKING:  # type checkers do not follow the metaclass, and mypy not `__new__` either
        ok: bool
        reason: str | None
        seconds: float

        def __new__(cls, *args: Any, **kwargs: Any) -> Result: ...  # type: ignore[misc]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        own = [kind for kind in reversed(type(self).__mro__) if kind not in ClosedLoop.__mro__]
        annotated = dict.fromkeys(name for kind in own for name in inspect.get_annotations(kind))
        names = [name for name in annotated if name not in ClosedLoop.__annotations__]
        self.args = args
        vars(self).update(zip(names, args, strict=False), **kwargs)

    def confirm(self) -> bool | str:
        """Before each try: `True`, or the reason not to act, which ends the loop."""
        return True

    def do(self) -> object:
        """One try."""
        raise UsageError(f"{type(self).__name__} needs a do() method")

    def check(self) -> bool | str:
        """After `do`: `True`, or why it has not worked."""
        return True

    def recover(self, reason: str) -> None:
        """Between two tries."""

    def run(self) -> Result:
        """Make the tries. Calling the class does this."""
        self.detail = dict(getattr(self, "detail", None) or {})
        began, number = _now(), 0
        limit = TimeLimit(arguments.optional_seconds("max_seconds", self.max_seconds))
        reason: str | None = None
        is_last = False
        while not is_last:
            number, try_began = number + 1, _now()
            last_reason, reason = reason, f"it ran out of max_seconds ({self.max_seconds})"
            with limit:
                reason, is_last = self._try(last_reason)
            ended = _now()
            is_last |= reason is None or number >= self.tries or limit.has_run_out
            step = {"skill": type(self).__name__, "try": number, "ok": reason is None, "reason": reason}
            current().request(messages.Tell("skill_step", {**step, "seconds": ended - try_began}))
        return Result(ok=reason is None, reason=reason, tries=number, seconds=_now() - began, detail=self.detail)

    def _try(self, last_reason: str | None) -> tuple[str | None, bool]:
        """Why this try failed, if it did, and whether it must be the last."""
        try:
            if last_reason is not None:
                self.recover(last_reason)
            if refusal := _reason(self.confirm(), "confirm"):
                return refusal, True
            self.do()
            return _reason(self.check(), "check"), False
        except Stop as stop:
            return str(stop) or "stopped", True
        except (Cancelled, KeyboardInterrupt, RunEndedError, SystemExit):
            raise
        except self.catches as error:
            if isinstance(error, Escalation) and error.event == EPISODE_ENDED:
                raise
            return str(error) or type(error).__name__, False


def _reason(verdict: object, step: str) -> str | None:
    if verdict and not isinstance(verdict, str):
        return None
    return verdict if verdict and isinstance(verdict, str) else f"{step}() gave {verdict!r}"


def _now() -> float:
    return float(current().request(messages.GetTime()))
