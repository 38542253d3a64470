"""Rules about when a loan works."""

import re
from datetime import UTC, datetime

from pydantic import AwareDatetime, Field, ValidationInfo, field_validator

from vats.rules.rule import Call, Moment, Rule, State
from vats.rules.times import parse_instant, roughly


def task_name(text: str) -> str:
    if not re.fullmatch(r"[\w#][\w .:/#+-]{0,63}", text := text.strip()):
        raise ValueError("a task's name is up to 64 letters, digits, spaces and . : / # + - _")
    return text


class _Timed(Rule):
    positional = ("time",)
    timely = True

    time: AwareDatetime = Field(description="An instant. As typed, also 2d, weekend or a date.")

    @field_validator("time", mode="before")
    @classmethod
    def _as_instant(cls, time: object, info: ValidationInfo) -> object:
        if not isinstance(time, str):
            return time
        # Only what is typed may be relative or local: in a key it would mean something new daily.
        instant = (
            parse_instant(time, info.context) if info.context else datetime.fromisoformat(time)
        )
        if not 1970 <= instant.year < 9999:
            raise ValueError("that year is out of range")
        return instant

    def _when(self) -> str:
        clock = "%H:%M:%S" if self.time.second else "%H:%M"
        zone = "UTC" if self.time.utcoffset() == UTC.utcoffset(None) else "%z"
        return self.time.strftime(f"%a %Y-%m-%d at {clock} {zone}")


class Until(_Timed):
    """The loan ends at this time.

    `fence lend --for 2d` writes one. Once it has passed, setting the clock back does not revive it.
    """

    name = "until"
    can_ask = False
    reads_any_argument = False
    examples = ('until("2027-01-03T18:00:00+01:00")',)

    def prose(self) -> str:
        return f"The loan ends on {self._when()}."

    def check(self, call: Call, state: State) -> str | None:
        if not self._has_passed(moment := Moment(call.now, peak=call.peak)):
            return None
        return self.lapsed(moment) or f"{call.method.name} was lent only until {self._when()}"

    def lapsed(self, moment: Moment) -> str | None:
        ended = self._has_passed(moment) and not self.on
        return f"the loan ended on {self._when()}" if ended else None

    def left(self, state: State, moment: Moment) -> str:
        return "ended" if self._has_passed(moment) else f"{roughly(self.time - moment.now)} left"

    def _has_passed(self, moment: Moment) -> bool:
        return max(moment.now, moment.peak or moment.now) >= self.time


class NotBefore(_Timed):
    """The loan starts at this time."""

    name = "not_before"
    reads_any_argument = False
    examples = ('not_before("2027-01-02T09:00:00+01:00")',)

    def prose(self) -> str:
        return f"You may not call before {self._when()}."

    def check(self, call: Call, state: State) -> str | None:
        return None if call.now >= self.time else f"too early: not before {self._when()}"

    def left(self, state: State, moment: Moment) -> str:
        early = moment.now < self.time
        return f"starts in {roughly(self.time - moment.now)}" if early else "started"


class Task(Rule):
    """The loan works only while this task is open.

    `fence task open NAME` and `fence task close NAME` decide that, for every loan that names it.
    """

    name = "task"
    can_ask = False
    reads_any_argument = False
    examples = ('task("T-12")',)
    positional = ("task",)
    timely = True

    task: str = Field(description="The task's name.")

    @field_validator("task", mode="before")
    @classmethod
    def _as_text(cls, task: object, info: ValidationInfo) -> object:
        typed_number = info.context and type(task) is int  # As in task(12).
        return task_name(str(task)) if typed_number or isinstance(task, str) else task

    def prose(self) -> str:
        return f"The loan is for the task {self.task}, and ends when that is closed."

    def check(self, call: Call, state: State) -> str | None:
        return None if self.task in call.open_tasks else self._correction()

    def lapsed(self, moment: Moment) -> str | None:
        return None if self.task in moment.open_tasks or self.on else self._correction()

    def left(self, state: State, moment: Moment) -> str:
        return "open" if self.task in moment.open_tasks else "not open"

    def _correction(self) -> str:
        return f"the task {self.task} is not open"
