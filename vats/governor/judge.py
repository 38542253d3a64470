"""Puts one call to the rules of a key: oldest loan first, stopping at the first refusal.

Judging never waits, so a verdict and the state that it spends are one step, however many calls
race. When a rule needs to look at the thing or to run a script, judging breaks off, and starts
again with the answer.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from vats.errors import CallError, Failed, Refused
from vats.governor.line import Unanswered
from vats.governor.loans import RULES_SECONDS, Key, Loan, filtered
from vats.governor.office import Office
from vats.interfaces import Method, Values
from vats.ledger.entries import States
from vats.rules.rule import Call, Look, Outcome, Rule, State, Trial

log = logging.getLogger(__name__)


class Books(Protocol):
    """Where the states of rules are kept."""

    def state(self, id_: str) -> State: ...

    def set_states(self, states: States) -> None: ...


class LookFailed(Failed):
    """The thing did not answer a rule's look, so the call was not admitted."""

    def __init__(self, guard: str, error: str) -> None:
        super().__init__(error)
        self.guard = guard


class MustAsk(Exception):
    """Every rule would pass the call, were it approved. Nothing but its looks was spent."""


class _MustLook(Exception):
    def __init__(self, depth: int, seat: str, rule: Rule, look: Look) -> None:
        self.depth, self.seat, self.rule, self.look = depth, seat, rule, look


class _MustTry(Exception):
    def __init__(self, trial: Trial) -> None:
        self.trial = trial


def outcome_of(answer: Values | CallError) -> Outcome:
    if isinstance(answer, CallError):
        return "unknown" if isinstance(answer, Unanswered) else "failed"
    return "ok"


def settled(
    books: Books,
    loans: Sequence[Loan],
    method: Method,
    args: Values,
    outcome: Outcome,
    told: Values | None = None,
) -> States:
    """The states that the outcome of an admitted call changes."""
    changed = {}
    for loan in (each for each in loans if each.settles):
        for rule, seat in zip(loan.rules, loan.seats, strict=True):
            if rule.settles and rule.covers(method):
                state = _copy(books.state(id_ := _state_id(rule, seat, method, args)))
                rule.settle(method, state, outcome)
                if told is not None:
                    rule.learn(method, args, told, state)
                if state != books.state(id_):
                    changed[id_] = state
    return changed


class Hearing:
    """The judging of one call, with the looks that it takes."""

    def __init__(
        self,
        office: Office,
        key: Key,
        books: Books,
        ask_thing: Callable[[Method, Values], Awaitable[Values]],
    ) -> None:
        """The call is charged to `books`. Its looks are real calls, charged in the ledger."""
        self._office, self._key, self._books, self._ask_thing = office, key, books, ask_thing
        self._tried: dict[Trial, Values] = {}
        self.looks: list[dict[str, Any]] = []  # For the call's entry.
        self.seconds = 0.0  # Of the processor's.

    async def try_scripts(self, method: Method, args: Values) -> None:
        """Run the call's scripts before it takes its turn, so that a slow one delays no other
        key. Their states hold still, since their loans take one call at a time."""
        for loan in self._key.settling:
            for rule, seat in zip(loan.rules, loan.seats, strict=True):
                if rule.covers(method) and (trial := rule.trial(self._books.state(seat))):
                    self._tried[trial] = await self._office.scripts.verdict(trial, method, args)
                    if "refusal" in self._tried[trial]:
                        return

    async def admit(self, method: Method, args: Values, *, approved: bool) -> States:
        """What the call spends, or raise. Keep those states before anything else is awaited."""
        spent = await self._cost(self._books, self._key.loans, method, args, self._tried)
        if not approved and self._key.asks(method):
            raise MustAsk
        return spent

    async def _cost(
        self,
        books: Books,
        loans: Sequence[Loan],
        method: Method,
        args: Values,
        tried: dict[Trial, Values],
    ) -> States:
        seen: dict[str, Values] = {}
        while True:
            try:
                return self._judge(books, loans, method, args, seen, tried)
            except _MustLook as need:
                self._require_timely(loans, method, args)
                seen[need.seat] = await self._look(need.rule, need.look, loans[: need.depth])
            except _MustTry as need:
                tried[need.trial] = await self._office.scripts.verdict(need.trial, method, args)
            self._office.standing.require_live(self._key)  # It may have ended meanwhile.

    def _require_timely(self, loans: Sequence[Loan], method: Method, args: Values) -> None:
        """Or a loan that has ended could still learn from a look, and spend its parent's count."""
        moment = self._office.standing.moment()
        call = Call(method, args, moment.now, None, moment.open_tasks, via=self._key.via)
        for rule in (each for loan in loans for each in loan.rules if each.timely):
            if rule.covers(method) and (correction := rule.check(call, {})) is not None:
                raise Refused(rule.name, correction)

    def _judge(
        self,
        books: Books,
        loans: Sequence[Loan],
        method: Method,
        args: Values,
        seen: Mapping[str, Values],
        tried: Mapping[Trial, Values],
    ) -> States:
        moment, spent, key = self._office.standing.moment(), {}, self._key
        call = Call(method, args, moment.now, None, moment.open_tasks, key.thing.base, key.via)
        began = time.thread_time() - self.seconds
        # The wall's clock is far cheaper to read than the processor's, and is never behind it.
        late = time.perf_counter() + RULES_SECONDS - self.seconds
        try:
            for depth, loan in enumerate(loans):
                for rule, seat in zip(loan.rules, loan.seats, strict=True):
                    if time.perf_counter() > late and time.thread_time() - began > RULES_SECONDS:
                        raise Refused(rule.name, "the rules took too long over this call")
                    if not rule.covers(method):
                        continue
                    before = books.state(id_ := _state_id(rule, seat, method, args))
                    if (trial := rule.trial(before)) is not None and trial not in tried:
                        raise _MustTry(trial)
                    answer = tried[trial] if trial else seen.get(seat)
                    told = call if answer is None else replace(call, seen=answer)
                    _apply(rule, told, after := _copy(before) if before else {}, depth, seat)
                    if after != before:
                        spent[id_] = after
        finally:
            self.seconds = time.thread_time() - began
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
            _require_plain_sight(earlier, method, look)
            results = noted["results"] = await self._call(earlier, method, look.args)
        except Refused as refusal:
            noted["failure"] = refusal.failure()
            raise Refused(rule.name, f"{rule.name} needs {look.method}(): {refusal}") from None
        except Failed as failure:
            noted["failure"] = failure.failure()
            raise LookFailed(rule.name, f"{rule.name} needs {look.method}(): {failure}") from None
        return results

    async def _call(self, loans: Sequence[Loan], method: Method, args: Values) -> Values:
        ledger = self._office.ledger
        ledger.set_states(await self._cost(ledger, loans, method, args, {}))
        try:
            results = await self._ask_thing(method, args)
        except Failed as failure:
            ledger.set_states(settled(ledger, loans, method, args, outcome_of(failure)))
            raise
        ledger.set_states(settled(ledger, loans, method, args, "ok"))
        return filtered(loans, method.results, results, method)


def _require_plain_sight(earlier: Sequence[Loan], method: Method, look: Look) -> None:
    for rule in (each for loan in earlier for each in loan.rules if each.covers(method)):
        if hidden := next(filter(rule.hides, look.needs), None):
            raise Refused(rule.name, f"an earlier loan hides {hidden}")
        if rule.asks(method):
            raise Refused(rule.name, "an earlier loan lets it be called only with approval")


def _copy(state: Any) -> Any:
    """States are JSON, so this does what deepcopy would, and sooner."""
    if isinstance(state, dict):
        return {name: _copy(item) for name, item in state.items()} if state else {}
    return list(map(_copy, state)) if isinstance(state, list) else state


def _state_id(rule: Rule, seat: str, method: Method, args: Values) -> str:
    return f"{seat}/{slot}" if (slot := rule.slot(method, args)) else seat


def _apply(rule: Rule, call: Call, state: State, depth: int, seat: str) -> None:
    try:
        look = rule.look(call) if call.seen is None else None
        correction = rule.check(call, state) if look is None else None
    except Exception:
        log.exception("the rule %s crashed", rule.name)
        raise Refused(rule.name, f"{rule.name} could not be checked") from None
    if look is not None:
        raise _MustLook(depth, seat, rule, look)
    if correction is not None:
        raise Refused(rule.name, correction)
