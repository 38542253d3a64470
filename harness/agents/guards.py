"""Guards: checks on a turn that the governor cannot make, since they are not about one call.

Like a rule, each has a `check` that binds and a `prose` that teaches. None is given the user's
message, so nothing that is said to an agent can talk one round.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeAlias

from pydantic import PositiveInt


@dataclass(frozen=True)
class Outcome:
    """One call, as the governor recorded it."""

    thing: str  # As the agent knows it.
    method: str
    args: dict[str, Any]
    reads: bool
    status: str  # ok, refused, failed, unknown, or kept in a draft.
    answer: Any  # Its results by name, or the failure object.

    @property
    def is_change(self) -> bool:
        return self.status == "ok" and not self.reads


@dataclass(frozen=True)
class Record:
    """All that a guard may know."""

    now: datetime
    turn: int  # From 1.
    calls: tuple[Outcome, ...] = ()  # Of this turn.
    earlier: tuple[Outcome, ...] = ()  # Of the conversation's earlier turns.
    changers: tuple[str, ...] = ()  # The things' methods that do not only read.
    rules: tuple[str, ...] = ()  # Their rules, as typed and as prose.


class _Guard(ABC):
    @abstractmethod
    def prose(self) -> str:
        """One sentence for the prompt, or empty if there is nothing that the model can do."""


class InputGuard(_Guard):
    @abstractmethod
    def check(self, record: Record) -> str | None:
        """None lets the model run. Text refuses the turn, and is what the user is told."""


class OutcomeGuard(_Guard):
    @abstractmethod
    def check(self, call: Outcome, record: Record) -> str | None:
        """After each call. Text is told to the model with the call's result, which stands."""


class ReplyGuard(_Guard):
    @abstractmethod
    def check(self, reply: str, record: Record) -> str | None:
        """None lets the reply out. Text holds it back, and tells the model what to mend."""


Guard: TypeAlias = InputGuard | OutcomeGuard | ReplyGuard
HOOKS: dict[str, Any] = {"input": InputGuard, "outcome": OutcomeGuard, "reply": ReplyGuard}


@dataclass(frozen=True)
class MaxTurns(InputGuard):
    turns: PositiveInt

    def prose(self) -> str:
        return ""

    def check(self, record: Record) -> str | None:
        over = record.turn > self.turns
        return "This conversation has reached its length. Please start a new one." if over else None


@dataclass(frozen=True)
class MaxRefusals(InputGuard):
    refusals: PositiveInt

    def prose(self) -> str:
        return f"Once {self.refusals} of your calls have been refused, the conversation ends."

    def check(self, record: Record) -> str | None:
        if sum(call.status == "refused" for call in record.earlier) < self.refusals:
            return None
        return "Too much in this conversation was not allowed, so I have to stop here."
