"""A loan as the governor applies it, and a key as a thing with its loans."""

import functools
import json
from dataclasses import dataclass, field
from datetime import datetime

from vats.errors import UsageError
from vats.governor.scripts import Scripts
from vats.governor.things import Thing
from vats.interfaces import Interface
from vats.keys.caveat import Caveat
from vats.keys.macaroon import Macaroon
from vats.keys.redact import redact, redact_all
from vats.ledger.entries import Entry, timestamp
from vats.rules.catalog import rule_from_json
from vats.rules.rule import Call, Rule, State
from vats.rules.script import Script
from vats.views import RuleView


class Unusable(Rule):
    """Stands for a whole loan that was made offline and cannot be applied. Unknown means no."""

    name = "loan"

    why: str

    def prose(self) -> str:
        return f"No call is allowed, because {self._correction()}."

    def check(self, call: Call, state: State) -> str | None:
        return self._correction()

    def lapsed(self, now: datetime) -> str | None:
        return self._correction()

    def text(self) -> str:
        return f"(unusable: {self.why})"

    def _correction(self) -> str:
        return f"a loan in this key cannot be applied: {self.why}"


@dataclass(frozen=True)
class Loan:
    id: str
    to: str
    rules: tuple[Rule, ...]

    @functools.cached_property
    def settles(self) -> bool:
        return any(rule.settles for rule in self.rules)

    def rule_views(
        self, states: list[State], now: datetime, scripts: Scripts, *, owner: bool
    ) -> tuple[RuleView, ...]:
        return tuple(
            RuleView(
                redact(rule.text()),
                json.dumps(redact_all(rule.as_json())),
                redact(
                    rule.full_prose(scripts.prose(rule.sha256) if isinstance(rule, Script) else "")
                ),
                rule.left(state, now),
                json.dumps(state) if owner else "",
            )
            for rule, state in zip(self.rules, states, strict=True)
        )


def bound_rules(caveat: Caveat, thing: Interface) -> tuple[Rule, ...]:
    """Raises UsageError unless each rule is known and fits the thing."""
    rules = tuple(map(rule_from_json, caveat.rules))
    for rule in rules:
        try:
            rule.bind(thing)
        except UsageError as error:
            raise UsageError(f"{rule.name}: {error}") from None
    return rules


@functools.lru_cache(maxsize=1024)
def read_loan(id_: str, text: bytes, thing: Interface) -> Loan:
    to = ""
    try:
        caveat = Caveat.parse(text)
        to = redact(caveat.to)
        return Loan(id_, to, bound_rules(caveat, thing))
    except UsageError as error:
        why = redact(str(error)).encode(errors="replace").decode()
        return Loan(id_, to, (Unusable(why=why),))


@dataclass(frozen=True)
class Key:
    """A key whose signature has been checked."""

    thing: Thing
    loans: tuple[Loan, ...]
    macaroon: Macaroon = field(repr=False)  # In memory only, to lend on from.
    tag: str | None = None

    @functools.cached_property
    def settling(self) -> list[Loan]:
        """The loans that take one call at a time."""
        return [loan for loan in self.loans if loan.settles]

    def entry(self, kind: str, now: datetime) -> Entry:
        entry = Entry(kind, timestamp(now), self.thing.id, self.thing.name)
        if self.loans:
            entry.loan, entry.label = self.loans[-1].id, self.loans[-1].to or None
        return entry
