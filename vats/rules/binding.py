"""Whether a rule can do what it says to a thing: at lending, and after the thing has changed."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from vats.errors import UsageError
from vats.interfaces import Interface, Method
from vats.rules.declared import argument_names, result_names
from vats.rules.reaching import type_at
from vats.rules.rule import Rule, matches

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lost:
    """The names that a thing's methods once had, each after its method's. They are never forgotten,
    since a key that relies on one may have been lent offline, and be unknown to the governor."""

    arguments: frozenset[tuple[str, str]] = frozenset()
    results: frozenset[tuple[str, str]] = frozenset()

    def after(self, old: Interface, new: Interface) -> "Lost":
        (had_arguments, had_results), (arguments, results) = _names(old), _names(new)
        # A field that has only gone shows nothing. One that has a new name would.
        may_rename = {method for method, _ in results - had_results} | (
            {method for method, _ in had_results} - {method for method, _ in results}
        )
        renamed = {each for each in had_results if each[0] in may_rename}
        return Lost(
            (self.arguments | had_arguments) - arguments, (self.results | renamed) - results
        )


def _names(thing: Interface) -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
    methods = thing.reachable_methods()
    return (
        {(method.name, name) for method in methods for name in argument_names(method)},
        {(method.name, name) for method in methods for name in result_names(method)},
    )


def bind(rule: Rule, thing: Interface, base: str) -> None:
    """Raises UsageError if the rule makes no sense for this thing."""
    try:
        rule.bind(thing)
        rule.bind_base(base)
    except UsageError as error:
        raise UsageError(f"{rule.name}: {error}") from None
    except Exception:
        log.exception("the rule %s crashed", rule.name)
        raise UsageError(f"{rule.name} could not be checked against this thing") from None


def unheld(rule: Rule, thing: Interface, lost: Lost) -> dict[Method, str]:
    """The methods that the rule speaks for and cannot hold, with why. Their calls are refused."""
    return {method: why for method in rule.covered(thing) for why in _lacks(rule, method, lost)}


def _lacks(rule: Rule, method: Method, lost: Lost) -> Iterator[str]:
    named = tuple(each for each in rule.on or () if not set(each) & set("*?["))
    for name in rule.arguments(method):
        if has_lost(lost, method, name):
            yield f"{method.name}() no longer has the argument {name}"
        elif matches(named, method) and type_at(method, name) is None and not method.params.rest:
            yield f"{method.name}() has no argument {name}"
    gone = {name for owner, name in lost.results if owner == method.name and rule.hides(name)}
    if gone and (
        names := _last_parts(gone) - _last_parts(filter(rule.hides, result_names(method)))
    ):
        yield f"{method.name}() no longer gives {min(names)} by that name"


def has_lost(lost: Lost, method: Method, argument: str) -> bool:
    parts = argument.split(".")
    return any((method.name, ".".join(parts[: n + 1])) in lost.arguments for n in range(len(parts)))


def _last_parts(names: Iterable[str]) -> set[str]:
    return {name.rpartition(".")[2] for name in names}


def is_lent(method: Method, rules: Iterable[Rule]) -> bool:
    """See `$lentBy`."""
    return not method.lent_by or any(r.name == method.lent_by and r.covers(method) for r in rules)


def allowed_methods(rules: Sequence[Rule], thing: Interface) -> list[Method]:
    """Those that no rule forbids outright, and that a holder can come to."""
    return thing.callable_methods(
        lambda method: is_lent(method, rules) and not any(rule.bars(method) for rule in rules)
    )


def require_sound(
    rules: Sequence[Rule], earlier: Sequence[Rule], thing: Interface, base: str, lost: Lost
) -> None:
    """At lending, raises UsageError if a rule that binds would still guard less than it says."""
    allowed = allowed_methods([*earlier, *rules], thing)
    for rule in rules:
        for method, why in unheld(rule, thing, lost).items():
            if method in allowed:
                fix = "take it out of on=" if rule.on else "name the other methods with on="
                raise UsageError(f"{rule.name}: {why}; {fix}, or deny it")
        for doubt in rule.doubts(thing, base):
            if doubt.is_slip:
                raise UsageError(f"{rule.name}: {doubt.text}")
