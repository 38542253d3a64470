"""The rule about how far apart two times in a call may be."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from vats.errors import UsageError
from vats.interfaces import Interface, Json, Method, Scalar
from vats.rules.reaching import declaring, reached
from vats.rules.rule import Call, Name, Rule, State, Unwaivable, listing
from vats.rules.times import parse_duration, spell_duration

# Python reads more than this, and not as others do: 2027-03-04+01:00 is one o'clock to it.
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?[0-5]\d)?)?)?")


class Span(Rule):
    """The time from one argument to another is neither too short nor too long.

    It holds in every method that declares either. Each has to be given, as one date or time such
    as 2027-03-04 or 2027-03-04T12:00, both with an offset or both without. Without one, it goes by
    the clock's face, whatever daylight saving does. The end may never come before the start.
    """

    name = "span"
    reads_any_argument = False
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
        if self.start == self.end:
            raise ValueError("start and end are the same argument")
        if self.min and self.max and _period(self.min) > _period(self.max):
            raise ValueError("min is above max, so nothing would fit")
        return self

    def prose(self) -> str:
        return f"The argument {self._demand()}."

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        covered = self.covered(thing)
        starts, ends = (declaring(covered, n, insist=bool(self.on)) for n in (self.start, self.end))
        for name, declared in ((self.start, starts), (self.end, ends)):
            for method, type_ in declared.items():
                if type_ not in (Scalar("text"), Json()):
                    raise UsageError(f"{name} in {method.name}() is not text")
        if not starts.keys() & ends.keys():
            raise UsageError(f"no method that it covers has both {self.start} and {self.end}")

    def arguments(self, method: Method) -> tuple[str, ...]:
        return self.start, self.end

    def check(self, call: Call, state: State) -> str | None:
        starts, ends = (reached(call, n, insist=bool(self.on)) for n in (self.start, self.end))
        if not starts and not ends:
            return None
        if (length := _between(starts, ends)) is None:
            return Unwaivable(
                f"{self.start} and {self.end} must each be one time such as 2027-03-04 12:00, "
                "both with an offset or both without"
            )
        if length < timedelta():
            return f"{self.end} must not be before {self.start}"
        too_short = self.min and length < _period(self.min)
        return self._demand() if too_short or (self.max and length > _period(self.max)) else None

    def _demand(self) -> str:
        bounds = [f"at least {self.min}"] if self.min else []
        bounds += [f"at most {self.max}"] if self.max else []
        length = self.min if self.min == self.max else listing(bounds)
        return f"{self.end} must be {length} after {self.start}"


def _between(starts: list[Any], ends: list[Any]) -> timedelta | None:
    match starts, ends:
        case [str(start)], [str(end)] if _TIME.fullmatch(start) and _TIME.fullmatch(end):
            with suppress(TypeError, ValueError):  # Only one has an offset, or it is no real date.
                return datetime.fromisoformat(end) - datetime.fromisoformat(start)
    return None


def _period(text: str) -> timedelta:
    if (period := parse_duration(text)) is None:
        raise ValueError('it is not a period such as "90 min" or "2d"')
    return period
