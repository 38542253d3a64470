"""What a holder, or the owner, is told of a loan."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from vats.errors import Refused
from vats.judge.loans import Loan, guarded
from vats.judge.objections import always_id, passed_always
from vats.judge.verdicts import StateOf
from vats.keys.redact import redact, redact_all
from vats.rules.rule import Moment, Rule
from vats.rules.script import Script
from vats.views import LoanView, RuleView


@dataclass(frozen=True)
class Descriptions:
    state_of: StateOf
    moment_of: Callable[[Loan], Moment]
    script_prose: Callable[[str], str]

    def of(self, loan: Loan, parent: str, *, with_states: bool) -> LoanView:
        rules = tuple(self._rule(loan, *each, with_states) for each in loan.stateful_rules)
        lapsed = str(loan.lapse(self.moment_of(loan)) or "")
        tasks = loan.registration.tasks if loan.registration else ()
        return LoanView(loan.id, parent, loan.to, rules, lapsed=lapsed, tasks=tasks)

    def _rule(self, loan: Loan, rule: Rule, state_id: str, with_state: bool) -> RuleView:
        state, moment, prose, left = self.state_of(state_id), self.moment_of(loan), "", ""
        with suppress(Refused), guarded(rule):  # Or the owner could list no loan at all.
            script = self.script_prose(rule.sha256) if isinstance(rule, Script) else ""
            prose, left = rule.full_prose(script), rule.left(state, moment)
        for unheld_by, why in loan.unheld.values():
            prose += f" Since {why}, it cannot be called." if unheld_by is rule else ""
        text, carried = redact(rule.text()), json.dumps(redact_all(rule.as_json()))
        if not with_state:
            return RuleView(text, carried, redact(prose), left)
        always = passed_always(self.state_of(always_id(state_id))) if rule.or_ask else ()
        return RuleView(text, carried, redact(prose), left, json.dumps(state), tuple(always))
