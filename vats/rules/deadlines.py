"""Rules about the clock."""

from datetime import UTC, datetime
from typing import Any

from pydantic import AwareDatetime, Field, ValidationInfo, field_validator

from vats.rules.rule import Call, Rule, State
from vats.rules.times import parse_instant, roughly


class Until(Rule):
    """The loan ends at this time."""

    name = "until"
    positional = ("time",)

    time: AwareDatetime = Field(description="An instant. As typed, also 2d, weekend or a date.")

    @field_validator("time", mode="before")
    @classmethod
    def _as_instant(cls, time: Any, info: ValidationInfo) -> Any:
        if not isinstance(time, str):
            return time
        # Only what is typed may be relative or local: in a key it would mean something new daily.
        instant = (
            parse_instant(time, info.context) if info.context else datetime.fromisoformat(time)
        )
        if not 1970 <= instant.year < 9999:
            raise ValueError("that year is out of range")
        return instant

    def prose(self) -> str:
        return f"The loan ends on {self._when()}."

    def check(self, call: Call, state: State) -> str | None:
        if call.now < self.time:
            return None
        return self.lapsed(call.now) or f"{call.method.name} was lent only until {self._when()}"

    def lapsed(self, now: datetime) -> str | None:
        return f"the loan ended on {self._when()}" if now >= self.time and not self.on else None

    def left(self, state: State, now: datetime) -> str:
        return "ended" if now >= self.time else f"{roughly(self.time - now)} left"

    def _when(self) -> str:
        clock = "%H:%M:%S" if self.time.second else "%H:%M"
        zone = "UTC" if self.time.utcoffset() == UTC.utcoffset(None) else "%z"
        return self.time.strftime(f"%a %Y-%m-%d at {clock} {zone}")
