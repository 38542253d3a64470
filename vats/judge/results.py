"""What a key's rules do once a call has been made: filter its result, and learn from it."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from vats.errors import Failed, Refused
from vats.interfaces import Method, Struct, Values
from vats.judge.judge import copy_of, rules_that, state_ids_for, storable
from vats.judge.loans import Loan, crashed, guarded
from vats.judge.verdicts import NewStates, StateOf
from vats.rules.rule import Call, Outcome


class Withheld(Failed):
    """The call succeeded, and its result cannot be given to the caller."""


def is_filtered(loans: Sequence[Loan], method: Method) -> bool:
    try:
        return any(True for _ in rules_that("filter", loans, method))
    except Refused:
        return True


def filtered(
    loans: Sequence[Loan],
    shape: Struct,
    values: Values,
    methods: Sequence[Method],
    is_out_of_time: Callable[[], bool],
) -> Values:
    """What is left of `values` by every rule that covers one of the methods."""
    try:
        for rule in rules_that("filter", loans, *methods):
            if is_out_of_time():
                raise Withheld("the call was made, but the rules took too long over its result")
            try:
                values = dict(rule.filter(shape, values))
            except Failed as failure:
                raise Withheld(failure) from None
            except Exception:
                raise crashed(rule) from None
    except Refused as crash:
        raise Withheld(f"the call was made, but {crash.guard} could not check its result") from None
    return values


def settled(
    loans: Sequence[Loan], call: Call, state_of: StateOf, outcome: Outcome, told: Values | None
) -> NewStates:
    """The states that the outcome of an admitted call changes. `told` is what its caller gets.

    A rule that crashes is left as it would be by an outcome that is unknown.
    """
    changed = {}
    for rule, state_id in (each for loan in loans for each in loan.stateful_rules):
        with suppress(Refused):
            if rule.settles and (ids := state_ids_for(rule, state_id, call)):
                before = next(filter(None, map(state_of, ids)), {})
                with guarded(rule):
                    rule.settle(call.method, state := copy_of(before), outcome)
                    if told is not None:
                        rule.learn(call.method, call.args, told, state)
                    if state != before:
                        changed[ids[0]] = storable(state)
    return changed
