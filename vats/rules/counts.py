"""Rules that are used up."""

import math
from datetime import datetime
from decimal import Decimal, localcontext

from pydantic import Field, FiniteFloat, field_validator

from vats.errors import UsageError
from vats.interfaces import Interface, Json, Method
from vats.rules.reaching import declaring, is_number, reached
from vats.rules.rule import Call, Moment, Name, Rule, State
from vats.rules.spellings import spellings
from vats.rules.times import parse_duration, spell_duration

# A window is kept as this many slices, so that its state stays small whatever the count.
# A slice is forgotten when its latest call leaves the window, which errs toward refusing.
_SLICES = 60
_EXACT = 800  # Enough digits to add the smallest float to the largest, and lose neither.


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
    per: str | None = Field(default=None, description="A period, such as 1h. Without one, in all.")

    @field_validator("per")
    @classmethod
    def _is_a_period(cls, per: str | None) -> str | None:
        if per is None:
            return None
        if (period := parse_duration(per)) is None:
            raise ValueError('it is not a period such as "90 min" or "2d"')
        return spell_duration(period)

    def prose(self) -> str:
        return f"You may make at most {self._allowance()}."

    def check(self, call: Call, state: State) -> str | None:
        if self._used(state, call.now) >= self.calls:
            return f"used up: at most {self._allowance()}"
        if self.per is None:
            state["used"] = state.get("used", 0) + 1
            return None
        now, slices = call.now.timestamp(), self._slices(state, call.now)
        first, latest, count = now, now, 0.0
        if slices and now - slices[-1][0] < self._seconds() / _SLICES:
            first, latest, count = slices.pop()
        state["slices"] = [*slices, [first, max(latest, now), int(count) + 1]]
        return None

    def forbids(self, method: Method) -> bool:
        return not self.calls

    def left(self, state: State, moment: Moment) -> str:
        return f"{self.calls - self._used(state, moment.now)} of {self.calls} calls left"

    def _allowance(self) -> str:
        calls = "1 call" if self.calls == 1 else f"{self.calls} calls"
        return f"{calls} in any {self.per}" if self.per else calls

    def _seconds(self) -> float:
        period = parse_duration(self.per or "")
        assert period is not None
        return period.total_seconds()

    def _slices(self, state: State, now: datetime) -> list[list[float]]:
        start = now.timestamp() - self._seconds()
        return [each for each in state.get("slices", []) if each[1] > start]

    def _used(self, state: State, now: datetime) -> int:
        if self.per is None:
            return int(state.get("used", 0))
        return int(sum(count for _, _, count in self._slices(state, now)))


class Budget(Rule):
    """The sum of an argument, over all calls, stays within a total.

    Every item of a list counts. Sums are decimal and exact. An amount that is left out, negative,
    infinite or not a number is refused.
    """

    name = "budget"
    reads_any_argument = False
    examples = ("budget(amount, 100)",)
    positional = ("arg", "total")

    arg: Name = Field(description="The argument's name; a dotted name reaches inside.")
    total: int | FiniteFloat = Field(ge=0, le=2**64, description="The most that it may add up to.")

    def prose(self) -> str:
        return f"Over all your calls, the argument {self.arg} may add up to at most {self.total}."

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
            return f"{self.arg} must be given, as a finite number that is not negative"
        with localcontext(prec=_EXACT):
            spent = sum((Decimal(str(each)) for each in amounts), Decimal(state.get("spent", 0)))
        if spent > Decimal(str(self.total)):
            return f"over budget: {self._left(state)} for {self.arg}"
        state["spent"] = str(spent)
        return None

    def left(self, state: State, moment: Moment) -> str:
        return self._left(state)

    def _left(self, state: State) -> str:
        rest = Decimal(str(self.total)) - Decimal(state.get("spent", 0))
        return f"{rest.normalize():f} of {self.total} left"
