"""The rule about the time of day."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, ValidationInfo, field_validator, model_validator

from vats.rules.rule import Call, Moment, Rule, State, listing

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_DAYS: tuple[Day, ...] = get_args(Day)
_SPELLINGS: dict[str, tuple[Day, ...]] = {"weekdays": _DAYS[:5], "weekend": _DAYS[5:]}
_NAMES = "monday tuesday wednesday thursday friday saturday sunday"
_SPELLINGS |= {name: (day,) for name, day in zip(_NAMES.split(), _DAYS, strict=True)}
_TIME = re.compile(r"([0-9]{1,2})(?:[:.]([0-5][0-9]))? ?([ap])?(?(3)\.?m\.?)")


class Hours(Rule):
    """Calls are allowed only at these times of day, by the clocks of one zone.

    The end itself is too late. Hours that pass midnight belong to the day on which they start.
    """

    name = "hours"
    reads_any_argument = False
    examples = ('hours("09:00", "17:00", days=[mon, tue], zone="Europe/Berlin")',)
    positional = ("start", "end")
    timely = True

    start: str = Field(description="A time of day, such as 09:00 or 9am.")
    end: str = Field(description="Another. Midnight is 24:00.")
    days: Annotated[tuple[Day, ...], Field(min_length=1, max_length=14)] | None = Field(
        default=None, description="Such as mon, weekdays or weekend. Without any, every day."
    )
    zone: str = Field(default="", max_length=64, description="If none is typed, this machine's.")

    @field_validator("start", "end", mode="before")
    @classmethod
    def _as_time(cls, typed: object) -> str:
        if found := _TIME.fullmatch(str(typed)[:20].strip().lower()):
            hour, minute, half = int(found[1]), found[2] or "00", found[3]
            time = f"{hour % 12 + 12 * (half == 'p') if half else hour:02}:{minute}"
            if (1 <= hour <= 12 if half else time <= "24:00") and not isinstance(typed, float):
                return time
        raise ValueError('it is not a time of day such as "09:00" or "5pm"')

    @field_validator("days", mode="before")
    @classmethod
    def _as_days(cls, typed: Any) -> object:
        if not isinstance(typed, list | str):
            return typed
        words = [str(each).strip().lower() for each in ([typed] if type(typed) is str else typed)]
        return tuple(day for word in words for day in _SPELLINGS.get(word, (word,)))

    @model_validator(mode="after")
    def _is_whole(self, info: ValidationInfo) -> Self:
        if self.start in (self.end, "24:00"):
            raise ValueError('that is no time at all; a whole day is from "00:00" to "24:00"')
        if not self.zone and info.context:  # A key has to say, since it may travel.
            local = info.context.tzinfo
            object.__setattr__(self, "zone", "UTC" if local is UTC else getattr(local, "key", ""))
        try:
            ZoneInfo(self.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError('give a zone by its name, like zone="Europe/Berlin"') from None
        return self

    def prose(self) -> str:
        return f"You may call only {self._when()}."

    def check(self, call: Call, state: State) -> str | None:
        return None if self._includes(call.now) else f"not now: only {self._when()}"

    def left(self, state: State, moment: Moment) -> str:
        return f"until {self.end}" if self._includes(moment.now) else "outside its hours"

    def _includes(self, now: datetime) -> bool:
        local = now.astimezone(ZoneInfo(self.zone))
        time, is_overnight = f"{local:%H:%M}", self.end < self.start
        if is_overnight and time < self.end:
            local -= timedelta(days=1)
        elif time < self.start or (time >= self.end and not is_overnight):
            return False
        return _DAYS[local.weekday()] in (self.days or _DAYS)

    def _when(self) -> str:
        days = f" on {listing(map(str.title, self.days))}" if self.days else ""
        return f"from {self.start} to {self.end}{days} ({self.zone})"
