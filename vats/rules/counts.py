"""Rules that are used up."""

from datetime import datetime

from pydantic import Field, field_validator

from vats.rules.rule import Call, Rule, State
from vats.rules.times import parse_duration, spell_duration

# A window is kept as this many slices, so that its state stays small whatever the count.
# A slice is forgotten when its latest call leaves the window, which errs toward refusing.
_SLICES = 60


class MaxCalls(Rule):
    """At most this many calls, in all or in any period."""

    name = "max_calls"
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

    def left(self, state: State, now: datetime) -> str:
        return f"{self.calls - self._used(state, now)} of {self.calls} calls left"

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
