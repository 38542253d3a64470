"""The rule about how far apart two times in a call may be."""

from datetime import datetime, timedelta
from typing import Self

from pydantic import Field, field_validator, model_validator

from vats.errors import UsageError
from vats.interfaces import Interface, Json, Scalar
from vats.rules.reaching import declaring, reached
from vats.rules.rule import Call, Name, Rule, State, listing
from vats.rules.times import parse_duration, spell_duration


class Span(Rule):
    """The time from one argument to another is neither too short nor too long.

    It holds in every method that declares either. Each has to be given, as one ISO 8601 date or
    time, both with an offset or both without. The end may never come before the start.
    """

    name = "span"
    examples = ('span(start, end, max="2h")', 'span(arrive, leave, min="1d", max="3d", on=[book])')
    positional = ("start", "end")

    start: Name = Field(description="The argument that says when it starts.")
    end: Name = Field(description="The one that says when it ends.")
    min: str | None = Field(default=None, description="The shortest period, such as 30 min.")
    max: str | None = Field(default=None, description="The longest.")

    @field_validator("min", "max")
    @classmethod
    def _is_a_period(cls, text: str | None) -> str | None:
        return None if text is None else spell_duration(_period(text))

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.min or self.max):
            raise ValueError("give min or max")
        if self.min and self.max and _period(self.min) > _period(self.max):
            raise ValueError("min is above max, so nothing would fit")
        return self

    def prose(self) -> str:
        return f"The argument {self._demand()}."

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        covered = list(filter(self.covers, thing.reachable_methods()))
        for name in (self.start, self.end):
            for method, type_ in declaring(covered, name, insist=bool(self.on)).items():
                if type_ not in (Scalar("text"), Json()):
                    raise UsageError(f"{name} in {method.name}() is not text")

    def check(self, call: Call, state: State) -> str | None:
        starts, ends = (reached(call, n, insist=bool(self.on)) for n in (self.start, self.end))
        if not starts and not ends:
            return None
        try:
            (start,), (end,) = starts, ends
            length = datetime.fromisoformat(end) - datetime.fromisoformat(start)
        except (TypeError, ValueError):
            return f"{self.start} and {self.end} must be written alike, as in 2027-03-04 12:00"
        too_short = length < (_period(self.min) if self.min else timedelta())
        return self._demand() if too_short or (self.max and length > _period(self.max)) else None

    def _demand(self) -> str:
        bounds = [f"at least {self.min}"] if self.min else []
        bounds += [f"at most {self.max}"] if self.max else []
        length = self.min if self.min == self.max else listing(bounds)
        return f"{self.end} must be {length} after {self.start}"


def _period(text: str) -> timedelta:
    if (period := parse_duration(text)) is None:
        raise ValueError('it is not a period such as "90 min" or "2d"')
    return period
