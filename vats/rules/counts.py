"""Rules that are used up."""

import math
from collections.abc import Callable, Iterable
from datetime import datetime
from decimal import Decimal, localcontext
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, Field, FiniteFloat

from vats.errors import UsageError
from vats.interfaces import Interface, Json, Method
from vats.rules.reaching import declaring, is_number, reached
from vats.rules.rule import Call, Moment, Name, Rule, State, Unwaivable
from vats.rules.spellings import spellings
from vats.rules.times import parse_duration, period_of, spell_duration

# A window is kept as this many slices, so that its state stays small whatever the count.
# A slice is forgotten when its latest call leaves the window, which errs toward refusing.
_SLICES = 60
_EXACT = 800  # Enough digits to add the smallest float to the largest, and lose neither.


def _as_period(per: str | None) -> str | None:
    if per is None:
        return None
    if (period := parse_duration(per)) is None:
        raise ValueError('it is not a period such as "90 min" or "2d"')
    return spell_duration(period)


Period: TypeAlias = Annotated[
    str | None,
    AfterValidator(_as_period),
    Field(description="A period, such as 1h. Without one, in all."),
]


def _slices(per: str, state: State, now: datetime) -> list[list[Any]]:
    """Those in the window. Each is its first time, its latest, and what was used."""
    start = now.timestamp() - period_of(per).total_seconds()
    return [each for each in state.get("slices", []) if each[1] > start]


def _add_to_window(per: str, state: State, now: datetime, add: Callable[[Any], object]) -> None:
    """`add` is given what the newest slice has used, and gives its new total."""
    time, slices = now.timestamp(), _slices(per, state, now)
    first, latest, used = time, time, 0
    if slices and time - slices[-1][0] < period_of(per).total_seconds() / _SLICES:
        first, latest, used = slices.pop()
    state["slices"] = [*slices, [first, max(latest, time), add(used)]]


class MaxCalls(Rule):
    """At most this many calls, in all or in any period.

    `per` is a sliding window. It is kept in 60 slices, so a call may count for up to a sixtieth of
    the period too long, and never too short.
    """

    name = "max_calls"
    reads_any_argument = False
    examples = ("max_calls(20)", 'max_calls(5, per="1h", on=[add])')
    positional = ("calls",)

    calls: int = Field(ge=0, le=2**53, description="How many calls.")
    per: Period = None

    def prose(self) -> str:
        return f"You may make at most {self._allowance()}."

    def check(self, call: Call, state: State) -> str | None:
        is_used_up = self._used(state, call.now) >= self.calls
        if self.per is None:
            state["used"] = state.get("used", 0) + 1
        else:
            _add_to_window(self.per, state, call.now, lambda used: int(used) + 1)
        return f"used up: at most {self._allowance()}" if is_used_up else None

    def forbids(self, method: Method) -> bool:
        return not self.calls

    def left(self, state: State, moment: Moment) -> str:
        return f"{max(self.calls - self._used(state, moment.now), 0)} of {self.calls} calls left"

    def _allowance(self) -> str:
        calls = "1 call" if self.calls == 1 else f"{self.calls} calls"
        return f"{calls} in any {self.per}" if self.per else calls

    def _used(self, state: State, now: datetime) -> int:
        if self.per is None:
            return int(state.get("used", 0))
        return int(sum(count for _, _, count in _slices(self.per, state, now)))


class Budget(Rule):
    """The sum of an argument, over all calls or in any period, stays within a total.

    Every item of a list counts. Sums are decimal and exact. An amount that is left out, negative,
    infinite or not a number is refused. `per` slides as that of `max_calls` does.
    """

    name = "budget"
    reads_any_argument = False
    examples = ("budget(amount, 100)", 'budget(amount, 100, per="1d")')
    positional = ("arg", "total")

    arg: Name = Field(description="The argument's name; a dotted name reaches inside.")
    total: int | FiniteFloat = Field(ge=0, le=2**64, description="The most that it may add up to.")
    per: Period = None

    def prose(self) -> str:
        over = f"In any {self.per}" if self.per else "Over all your calls"
        return f"{over}, the argument {self.arg} may add up to at most {self.total}."

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        for method, type_ in declaring(self.covered(thing), self.arg, insist=bool(self.on)).items():
            if not is_number(type_) and type_ != Json():
                raise UsageError(f"{self.arg} in {method.name}() is not a number")

    def arguments(self, method: Method) -> tuple[str, ...]:
        return (self.arg,)

    def check(self, call: Call, state: State) -> str | None:
        given = reached(call, self.arg, insist=bool(self.on))
        if not (amounts := [spellings(call, self.arg, each)[0] for each in given]):
            return None
        if not all(type(each) in (int, float) and 0 <= each < math.inf for each in amounts):
            why = f"{self.arg} must be given, as a finite number that is not negative"
            return Unwaivable(why)
        before = self._spent(state, call.now)
        spent = _sum([before, *amounts])
        if self.per is None:
            state["spent"] = str(spent)
        else:
            _add_to_window(self.per, state, call.now, lambda used: str(_sum([used, *amounts])))
        is_over = spent > Decimal(str(self.total))
        return f"over budget: {self._left(before)} for {self.arg}" if is_over else None

    def left(self, state: State, moment: Moment) -> str:
        return self._left(self._spent(state, moment.now))

    def _spent(self, state: State, now: datetime) -> Decimal:
        if self.per is None:
            return Decimal(state.get("spent", 0))
        return _sum(spent for _, _, spent in _slices(self.per, state, now))

    def _left(self, spent: Decimal) -> str:
        rest = (Decimal(str(self.total)) - spent).normalize()
        return f"{rest:f} of {self.total} left" if rest >= 0 else f"{-rest:f} past {self.total}"


def _sum(amounts: Iterable[object]) -> Decimal:
    with localcontext(prec=_EXACT):
        return sum((Decimal(str(each)) for each in amounts), Decimal(0))
