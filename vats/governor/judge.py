"""Puts one call to the rules of a key: oldest loan first, stopping at the first refusal.

Judging never waits, so a verdict and the state that it spends are one step, however many calls
race. When a rule needs to look at the thing or to run a script, judging breaks off, and starts
again with the answer.
"""

import copy
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias

from vats.errors import CallError, Failed, Refused
from vats.governor.line import Unanswered
from vats.governor.loans import Key, Loan
from vats.governor.scripts import Scripts
from vats.interfaces import Method, Values
from vats.ledger.ledger import Ledger
from vats.rules.rule import Call, Look, Outcome, Rule, State, Trial

log = logging.getLogger(__name__)

Seat: TypeAlias = tuple[int, int]  # A loan's place in the key, and a rule's place in that loan.


class LookFailed(Failed):
    """The thing did not answer a rule's look, so the call was not admitted."""

    def __init__(self, guard: str, error: str) -> None:
        super().__init__(error)
        self.guard = guard


class _MustLook(Exception):
    def __init__(self, seat: Seat, rule: Rule, look: Look) -> None:
        self.seat, self.rule, self.look = seat, rule, look


class _MustTry(Exception):
    def __init__(self, trial: Trial) -> None:
        self.trial = trial


def outcome_of(answer: Values | CallError) -> Outcome:
    if isinstance(answer, CallError):
        return "unknown" if isinstance(answer, Unanswered) else "failed"
    return "ok"


class Hearing:
    """The judging of one call, with the looks that it takes."""

    def __init__(
        self,
        key: Key,
        ledger: Ledger,
        scripts: Scripts,
        clock: Callable[[], datetime],
        ask_thing: Callable[[Method, Values], Awaitable[Values]],
    ) -> None:
        self._key, self._ledger, self._clock, self._ask_thing = key, ledger, clock, ask_thing
        self._scripts = scripts
        self._rehearsed: dict[Trial, Values] = {}
        self.looks: list[dict[str, Any]] = []  # For the call's entry.

    async def rehearse(self, method: Method, args: Values) -> None:
        """Run the call's scripts before it takes its turn, so that a slow one delays no other
        key. Their states hold still, since their loans take one call at a time."""
        for loan in self._key.settling:
            states = self._ledger.states(loan.id, len(loan.rules))
            for rule, state in zip(loan.rules, states, strict=True):
                if rule.covers(method) and (trial := rule.trial(state)) is not None:
                    self._rehearsed[trial] = await self._scripts.verdict(trial, method, args)
                    if "refusal" in self._rehearsed[trial]:
                        return

    async def admit(self, method: Method, args: Values) -> None:
        """Spend what the call costs, or raise. Nothing is awaited after the verdict."""
        await self._admit(method, args, self._key.loans, self._rehearsed)

    def settle(self, method: Method, answer: Values | CallError, loans: Sequence[Loan]) -> None:
        for loan in (each for each in loans if each.settles):
            states = [copy.deepcopy(each) for each in self._ledger.states(loan.id, len(loan.rules))]
            for rule, state in zip(loan.rules, states, strict=True):
                if rule.covers(method):
                    rule.settle(state, outcome_of(answer))
            self._ledger.set_states(loan.id, states)

    async def _admit(
        self, method: Method, args: Values, loans: Sequence[Loan], tried: dict[Trial, Values]
    ) -> None:
        seen: dict[Seat, Values] = {}
        while True:
            try:
                spent = self._judge(loans, method, args, seen, tried)
            except _MustLook as need:
                seen[need.seat] = await self._look(need.rule, need.look, loans[: need.seat[0]])
            except _MustTry as need:
                tried[need.trial] = await self._scripts.verdict(need.trial, method, args)
            else:
                for loan, states in spent.items():
                    self._ledger.set_states(loan, states)
                return

    def _judge(
        self,
        loans: Sequence[Loan],
        method: Method,
        args: Values,
        seen: Mapping[Seat, Values],
        tried: Mapping[Trial, Values],
    ) -> dict[str, list[State]]:
        now, spent = self._clock(), {}
        for depth, loan in enumerate(loans):
            before = self._ledger.states(loan.id, len(loan.rules))
            after = [copy.deepcopy(state) for state in before]
            for index, rule in enumerate(loan.rules):
                if rule.covers(method):
                    trial = rule.trial(before[index])
                    if trial is not None and trial not in tried:
                        raise _MustTry(trial)
                    call = Call(
                        method, args, now, tried[trial] if trial else seen.get((depth, index))
                    )
                    _apply(rule, call, after[index], (depth, index))
            if after != before:
                spent[loan.id] = after
        return spent

    async def _look(self, rule: Rule, look: Look, earlier: Sequence[Loan]) -> Values:
        """An ordinary call with the key as it was before the rule's loan, so that adding a rule
        reveals nothing new."""
        method = self._key.thing.interface.methods.get(look.method)
        if method is None or not method.reads:
            raise Refused(rule.name, f"{rule.name} cannot look at this thing")
        noted: dict[str, Any] = {"rule": rule.name, "method": look.method, "args": look.args}
        self.looks.append(noted)
        try:
            await self._admit(method, look.args, earlier, {})
            try:
                results = noted["results"] = await self._ask_thing(method, look.args)
            except Failed as failure:
                self.settle(method, failure, earlier)
                raise
            self.settle(method, results, earlier)
        except Refused as refusal:
            noted["failure"] = refusal.failure()
            raise Refused(rule.name, f"{rule.name} needs {look.method}(): {refusal}") from None
        except Failed as failure:
            noted["failure"] = failure.failure()
            raise LookFailed(rule.name, f"{rule.name} needs {look.method}(): {failure}") from None
        return results


def _apply(rule: Rule, call: Call, state: State, seat: Seat) -> None:
    try:
        look = rule.look(call) if call.seen is None else None
        correction = rule.check(call, state) if look is None else None
    except Exception:
        log.exception("the rule %s crashed", rule.name)
        raise Refused(rule.name, f"{rule.name} could not be checked") from None
    if look is not None:
        raise _MustLook(seat, rule, look)
    if correction is not None:
        raise Refused(rule.name, correction)
