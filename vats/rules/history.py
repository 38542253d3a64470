"""Rules about what has already been done under a loan."""

import hashlib
from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

from vats.errors import UsageError
from vats.interfaces import Interface, Method, Values
from vats.rules.provenance import REMEMBERED, mark
from vats.rules.reaching import (
    acted_on,
    declaring,
    out_of_reach,
    reached,
    type_at,
    unchecked,
    values_at,
)
from vats.rules.rule import (
    Call,
    Doubt,
    Moment,
    Name,
    Outcome,
    Rule,
    State,
    Unwaivable,
    ValueRule,
    listing,
    matches,
    require_methods,
)
from vats.rules.spellings import request, usual, with_whole_query


class After(Rule):
    """Another method has to have succeeded first, under this loan.

    With `same`, it has to have had the very same value for that argument. A call that failed, or
    whose outcome is unknown, grants nothing. The loan takes one call at a time.
    """

    name = "after"
    reads_any_argument = False
    examples = ("after(events, on=[add])", "after(read, same=path, on=[write])")
    positional = ("method",)
    settles = True

    method: Name = Field(description="The method that comes first.")
    same: Name | None = Field(default=None, description="An argument that the two must share.")

    def prose(self) -> str:
        return f"You must first have called {self._first()}, with success."

    def covers(self, method: Method) -> bool:
        return super().covers(method) or self._grants(method)

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        require_methods([self.method], thing)
        covered = self.covered(thing)
        if all(map(self._grants, covered)):
            raise UsageError(f"it covers no method but {self.method}, so it would hold none back")
        for method in covered:
            if self.same is not None and type_at(method, self.same) is None:
                hint = "" if self.on or self._grants(method) else "; name the methods with on="
                raise UsageError(f"{method.name}() has no argument {self.same[:40]!r}{hint}")

    def slot(self, method: Method, args: Values) -> str:
        return "" if self.same is None else _digest(values_at(args, self.same))

    def slots(self, call: Call) -> tuple[str, ...]:
        if self.same is None:
            return ("",)
        same = [usual(call, self.same, each) for each in self._shared(call)]
        spelt = (
            {"path": with_whole_query(call, "path", call.args.get("path"))}
            if call.method.takes_url
            else {}
        )
        return _digest(same), self.slot(call.method, call.args | spelt)

    def arguments(self, method: Method) -> tuple[str, ...]:
        return (self.same,) if self.same else ()

    def check(self, call: Call, state: State) -> str | None:
        if self._grants(call.method):
            return None
        if any(each in (None, "", b"") for each in self._shared(call)):
            return Unwaivable(f"{self.same} is left out or empty")
        if state.get("done"):
            return None
        return f"before {call.method.name}, call {self._first()}"

    def settle(self, method: Method, state: State, outcome: Outcome) -> None:
        if outcome == "ok" and self._grants(method):
            state["done"] = True

    def left(self, state: State, moment: Moment) -> str:
        return "" if self.same else "done" if state.get("done") else "not yet"

    def _shared(self, call: Call) -> list[object]:
        return acted_on(call.method, call.args, self.same) if self.same else []

    def _grants(self, method: Method) -> bool:
        return matches((self.method,), method)

    def _first(self) -> str:
        return f"{self.method} with the same {self.same}" if self.same else self.method


class NoRepeat(Rule):
    """The same call is made only once.

    It is the same if it reaches the thing as the same request, however it is spelt. It counts once
    it is admitted, even if the thing then fails.
    """

    name = "no_repeat"
    examples = ("no_repeat(on=[send])",)

    def prose(self) -> str:
        return "You may not make the same call twice."

    def slot(self, method: Method, args: Values) -> str:
        return _digest([method.qualified, method.without_unused_additions(args)])

    def slots(self, call: Call) -> tuple[str, ...]:
        return self.slot(call.method, request(call)), self.slot(call.method, call.args)

    def check(self, call: Call, state: State) -> str | None:
        if state.get("made"):
            return f"that very call of {call.method.name} has already been made"
        state["made"] = True
        return None


class PerValue(ValueRule):
    """An argument may have only so many different values, or have each only so often.

    Every item of a list counts, and so does leaving it out. Text is compared exactly, so use `arg`
    to rule out other spellings of an address. They count once the call is admitted. After 1,000
    different values, a new one is refused.
    """

    name = "per_value"
    reads_any_argument = False
    examples = ("per_value(repo, different=1)", "per_value(to, times=1, on=[send])")
    positional = ("arg",)

    arg: Name = Field(description="Its name; a dotted name reaches inside.")
    different: int | None = Field(
        default=None, ge=1, le=REMEMBERED, description="The most different values, over all calls."
    )
    times: int | None = Field(
        default=None, ge=1, le=2**53, description="The most uses of any one value."
    )

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if (self.different, self.times) == (None, None):
            raise ValueError("give different or times")
        return self

    def prose(self) -> str:
        demands = [self._few()] if self.different else []
        demands += [self._seldom()] if self.times else []
        return f"Over all your calls, the argument {self.arg} may have {listing(demands)}."

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        declaring(self.covered(thing), self.arg, insist=bool(self.on))

    def arguments(self, method: Method) -> tuple[str, ...]:
        return (self.arg,)

    def doubts(self, thing: Interface, base: str) -> Iterator[Doubt]:
        return unchecked(self.covered(thing), self.arg)

    def corrections(self, call: Call, state: State) -> Iterator[str]:
        if correction := out_of_reach(call, self.arg):
            yield Unwaivable(correction)
        for value in reached(call, self.arg, insist=bool(self.on)):
            used = state.setdefault("used", {})
            value = "" if value is None else value
            ways = [usual(call, self.arg, value), with_whole_query(call, self.arg, value)]
            marks = [mark(_canonical(way)) for way in ways]
            # An older ledger has counted it as it was spelt.
            each = next(filter(used.__contains__, marks), marks[0])
            if each not in used and len(used) >= (self.different or REMEMBERED):
                # Kept apart, so that the owner's yes to one use of it is no yes to the next.
                used, why = state.setdefault("waived", {}), f"may have {self._few()}"
                is_full = each not in used and len(used) >= REMEMBERED
                yield (Unwaivable if is_full else str)(f"used up: {self.arg} {why}")
            used[each] = used.get(each, 0) + 1
            if self.times and used[each] > self.times:
                yield f"used up: {self.arg} may have {self._seldom()}"

    def left(self, state: State, moment: Moment) -> str:
        if self.different is None:
            return ""
        return f"{self.different - len(state.get('used', ()))} of {self.different} values left"

    def _few(self) -> str:
        most = self.different or REMEMBERED
        return "only one value" if most == 1 else f"at most {most} different values"

    def _seldom(self) -> str:
        return (
            "each value only once" if self.times == 1 else f"each value {self.times} times at most"
        )


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(_canonical(value)).encode()).hexdigest()


def _canonical(value: object) -> object:
    """Capabilities have no identity, so any two are the same here."""
    match value:
        case dict():
            return {name: _canonical(value[name]) for name in sorted(value)}
        case list():
            return [_canonical(item) for item in value]
        case float():
            return value + 0.0  # Or -0.0 would be a new amount.
    return value if isinstance(value, str | bytes | int | None) else ...
