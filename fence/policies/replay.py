"""Puts recorded calls to other rules, with the governor's own judge. Nothing is called or kept."""

import base64
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, cast

from fence.policies.hints import methods_of
from vats.errors import Refused
from vats.holder import Description
from vats.interfaces import ListOf, Method, Scalar, Struct, Type, Values
from vats.judge import judge, tasks
from vats.judge.loans import Loan, Registration
from vats.judge.results import Withheld, filtered, settled
from vats.judge.verdicts import Allowed, Keep, Known, NeedsApproval, NeedsLook
from vats.rules.deadlines import Task
from vats.rules.reaching import type_at
from vats.rules.rule import Call, Outcome, Rule, State
from vats.rules.script import Script
from vats.rules.via import Via
from vats.views import DAMAGED, PRUNED, EntryView

Would = Literal["allows", "asks", "keeps", "refuses", "unknown"]


@dataclass(frozen=True)
class Judged:
    would: Would
    why: Sequence[str] = ()


def recorded(body: str, shape: Struct) -> Values | None:
    """Arguments or results, as rules saw them. None if the ledger does not give them."""
    if body in ("", PRUNED, DAMAGED) or (values := json.loads(body)).keys() == {"bytesOmitted"}:
        return None
    return dict(_restored(values, shape))


def _restored(value: Any, type_: Type) -> Any:
    if isinstance(type_, Struct) and isinstance(value, dict):
        known = type_.fields
        return {k: _restored(v, known[k].type) if k in known else v for k, v in value.items()}
    if isinstance(type_, ListOf) and isinstance(value, list):
        return [_restored(each, type_.item) for each in value]
    with suppress(ValueError):
        if isinstance(value, str) and type_ == Scalar("data"):
            return base64.b64decode(value)
        if isinstance(value, str) and type_ in (Scalar("float32"), Scalar("float64")):
            return float(value)
    return value


def reaches(rule: Rule, method: Method) -> bool:
    """Whether the rule checks calls of the method, and does not only learn from them."""
    about = rule.arguments(method)
    return Rule.covers(rule, method) and (
        not about or bool(method.params.rest) or any(type_at(method, each) for each in about)
    )


class Replay:
    """Counts start at nothing, tasks are taken to be open, and the owner to say yes."""

    def __init__(
        self, found: Description, loans: Sequence[Sequence[Rule]], brief: str = ""
    ) -> None:
        self._found = found
        self._methods: dict[str, list[Method]] = {}
        for method in methods_of(found.interface):
            self._methods.setdefault(method.name, []).append(method)
        self._states: dict[str, State] = {tasks.brief_id(""): {"text": brief}}
        rules = [rule for loan in loans for rule in loan]
        self._open = {rule.task for rule in rules if isinstance(rule, Task)}
        self._unknowable = {rule: why for rule in rules if (why := self._lacks(rule))}
        self._loans = [self._loan(str(number), each) for number, each in enumerate(loans)]
        self.gaps = 0  # Calls that may have spent or taught something that is not known.

    def _lacks(self, rule: Rule) -> str:
        if isinstance(rule, Script):
            return "a dry run runs no script"
        if isinstance(rule, Via):
            return "the ledger does not say how the call came"
        return "it goes by a task's other calls" if rule.task_sources(self._found.interface) else ""

    def _loan(self, id_: str, rules: Sequence[Rule]) -> Loan:
        ids = {f"{id_}:{n}": rule for n, rule in enumerate(rules) if rule not in self._unknowable}
        briefed = tuple(rule for rule in ids.values() if rule.reads_task(self._found.interface))
        task = Registration(("",), "", {}) if briefed else None
        return Loan(id_, "", tuple(ids.values()), tuple(ids), id_, {}, briefed, task)

    def _state(self, id_: str) -> State:
        return self._states.get(id_, {})

    def methods(self, entry: EntryView) -> list[Method]:
        """An entry does not say which of a thing's interfaces its method is of."""
        return self._methods.get(entry.method, [])

    def judge(self, entry: EntryView) -> Judged:
        """Give it the calls in order."""
        if len(methods := self.methods(entry)) != 1:
            return Judged("unknown", [f"the thing now has {len(methods)} methods of this name"])
        method = methods[0]
        if (args := recorded(entry.args, method.params)) is None:
            self.gaps += 1
            return Judged("unknown", ["its arguments are pruned, damaged or too long to list"])
        now = datetime.fromisoformat(entry.time)
        call = Call(method, args, now, open_tasks=self._open, base=self._found.base)
        unknown = [
            f"{r.text()}: {why}" for r, why in self._unknowable.items() if reaches(r, method)
        ]
        loans, known, asked = self._loans, Known(), list[str]()
        while not isinstance(verdict := judge.judge(loans, call, self._state, known), Allowed):
            if isinstance(verdict, Refused):
                return Judged("refuses", [f"{verdict.guard}: {verdict}"])
            if isinstance(verdict, Keep):
                self._states |= verdict.spends
                why = [each.why for each in verdict.objections]
                return Judged("unknown", unknown) if unknown else Judged("keeps", why)
            if isinstance(verdict, NeedsApproval):
                known.is_approved, known.waived = True, verdict.objections
                asked = [each.why for each in verdict.objections] or ["each such call asks"]
            else:  # The other rules may still refuse it.
                assert isinstance(verdict, NeedsLook)
                unknown.append(f"{verdict.rule.text()}: it would have looked at the thing")
                loans = [_without(loan, verdict.state_id) for loan in loans]
        self._states |= verdict.spends
        self._settle(call, entry)
        if unknown:
            return Judged("unknown", unknown)
        return Judged("asks", asked) if asked else Judged("allows")

    def _settle(self, call: Call, entry: EntryView) -> None:
        """A call that was not made at the time is taken to succeed, and to give nothing."""
        method, told = call.method, None
        outcome = (entry.outcome or "unknown") if entry.verdict == "allowed" else "ok"
        if entry.outcome == "ok" and (results := recorded(entry.answer, method.results)):
            with suppress(Withheld):
                told = filtered(self._loans, method.results, results, [method], bool)
        if told is None and outcome == "ok":
            rules = [rule for loan in self._loans for rule in loan.rules if rule.settles]
            self.gaps += any(rule.reads_answer(method) for rule in rules)
        self._states |= settled(self._loans, call, self._state, cast(Outcome, outcome), told)


def _without(loan: Loan, state_id: str) -> Loan:
    kept = {id_: rule for rule, id_ in loan.stateful_rules if id_ != state_id}
    return replace(loan, rules=tuple(kept.values()), state_ids=tuple(kept))
