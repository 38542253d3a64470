"""What the judge is given, and what it gives: a verdict, or what it needs first."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeAlias

from vats.errors import Refused
from vats.interfaces import Interface, Values
from vats.judge.loans import Loan
from vats.rules.rule import Look, Rule, State, Trial
from vats.views import Objection

StateOf: TypeAlias = Callable[[str], State]  # By its id. It is never changed in place.
NewStates: TypeAlias = dict[str, State]
InterfacesOf: TypeAlias = Callable[[str], Sequence[Interface]]  # Of the things with that name.


@dataclass(frozen=True)
class Allowed:
    """No rule refuses the call."""

    spends: NewStates  # To be kept in the same step as the call's entry.
    asides: Values  # What the rules tell the thing. See `$aside`.


@dataclass(frozen=True)
class NeedsLook:
    """The answer goes in `Known.looks`, under `state_id`."""

    rule: Rule
    state_id: str
    look: Look
    earlier: Sequence[Loan]  # It is made under these, so that adding a rule reveals nothing new.


@dataclass(frozen=True)
class NeedsScript:
    """The answer goes in `Known.scripts`."""

    trial: Trial


@dataclass(frozen=True)
class NeedsApproval:
    """No rule would refuse the call, were it approved."""

    objections: tuple[Objection, ...] = ()  # All of them, waived or not. With `ask` alone, none.


@dataclass(frozen=True)
class Keep:
    """No rule refuses the call, and one has it kept for the owner instead of made."""

    loan: str  # The oldest that has such a rule.
    spends: NewStates
    paid: list[str]  # For `Known.paid`.
    asks: bool  # It needs the owner's approval, which seeing it in the draft will give.
    objections: tuple[Objection, ...]


Verdict: TypeAlias = Allowed | Refused | Keep | NeedsLook | NeedsScript | NeedsApproval


@dataclass
class Known:
    """What has been found out for one call so far."""

    looks: dict[str, Values] = field(default_factory=dict)
    scripts: dict[Trial, Values] = field(default_factory=dict)
    is_approved: bool = False  # That answers `ask` and `draft`, and waives no objection.
    # For a kept call that is being applied: the states' ids of the rules that are done with it.
    paid: Collection[str] = ()
    waived: Collection[Objection] = ()
    peaks: Mapping[str, datetime | None] = field(default_factory=dict)  # `Call.peak`, by loan.
    is_out_of_time: Callable[[], bool] = bool
    interfaces_of: InterfacesOf = lambda _: ()
