"""What a rule that may ask has against a call, and the values that the owner always lets by.

Those are kept beside the rule's own state, so they last just as long, and count for no other rule.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from vats.errors import Failed, Refused
from vats.expressions import exactly
from vats.interfaces import Method
from vats.judge.loans import Loan
from vats.judge.verdicts import StateOf
from vats.keys.redact import redact
from vats.rules.rule import Against, Asking, State, Unwaivable
from vats.views import AlwaysView, Objection

MOST_OBJECTIONS = 50  # To one call.
MAX_VALUE_CHARS = 300
MAX_ALWAYS_CHARS = 64_000  # For one rule.
_MAX_RULE_CHARS, _MAX_WHY_CHARS = 300, 1000


def always_id(state_id: str) -> str:
    return f"always/{state_id}"


def passed_always(state: State) -> list[AlwaysView]:
    return [AlwaysView(*each) for each in state.get("values", ())]


def objections_of(
    loans: Sequence[Loan],
    index: int,
    method: Method,
    corrections: Iterable[str],
    always: State,
    is_out_of_time: Callable[[], bool],
) -> Iterator[Objection]:
    """Those of one rule of the last loan. Raises its refusal if nobody could waive that."""
    loan, passed = loans[-1], None
    rule, found = loan.rules[index], set[Objection]()
    for correction in corrections:
        if is_out_of_time():
            raise Refused(rule.name, "the rules took too long over this call")
        if isinstance(correction, Unwaivable) or not (
            rule.or_ask or isinstance(correction, Asking)
        ):
            raise Refused(rule.name, str(correction))
        arg, value, is_exact = _value_of(correction)
        passed = passed or set(passed_always(always))
        if is_exact and AlwaysView(method.qualified, arg, value) in passed:
            continue
        text, why = _cut(rule.text(), _MAX_RULE_CHARS), _cut(str(correction), _MAX_WHY_CHARS)
        # Only the owner can make the first loan, or register one. Any holder can append another.
        untrusted = len(loans) > 1 and loan.registration is None
        objection = Objection(text, loan.id, index, why, untrusted, arg, value, is_exact)
        if objection not in found:
            found.add(objection)
            yield objection


def with_always(
    loans: Sequence[Loan],
    method: Method,
    objections: Iterable[Objection],
    state_of: StateOf,
) -> dict[str, State]:
    """The new states, if the owner says "always" to these. Raises Failed if that cannot be."""
    states, by_id = dict[str, State](), {loan.id: loan for loan in loans}
    for each in (each for each in objections if each.always):
        id_ = always_id(by_id[each.loan].state_ids[each.index])
        values = states.get(id_, state_of(id_)).get("values", [])
        if (value := [method.qualified, each.arg, each.value]) not in values:
            values = [*values, value]
        if len(json.dumps(values)) > MAX_ALWAYS_CHARS:
            raise Failed(
                "that rule cannot remember more values, so nothing was approved; approve the call"
                " once, or make room with `fence withdraw`"
            )
        states[id_] = {"values": values}
    if not states:
        raise Failed(
            "no rule objects to a value that --always could let through, so nothing was approved;"
            " without it, the call is approved once"
        )
    return states


def _value_of(correction: str) -> tuple[str, str, bool]:
    """The argument, its value as it is shown, and whether that is all of the value."""
    if not isinstance(correction, Against) or not isinstance(correction.value, str | int | float):
        return "", "", False
    shown = _cut(whole := exactly(value := correction.value), MAX_VALUE_CHARS)
    is_finite = not isinstance(value, float) or math.isfinite(value)
    return correction.arg, shown, shown == whole and is_finite


def _cut(text: str, most: int) -> str:
    text = redact(text).encode(errors="replace").decode()
    return text if len(text) <= most else f"{text[:most]}…"
