"""Which loans belong to a task, and what their rules' names stand for. Only the owner registers."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace

from vats.errors import UsageError
from vats.governor.things import Thing, Things
from vats.interfaces import suggest
from vats.judge.loans import Loan, Registration, Source, unusable
from vats.judge.tasks import given_id, learners_id
from vats.judge.verdicts import StateOf
from vats.keys.redact import redact_all
from vats.ledger.entries import States
from vats.rules.deadlines import Task
from vats.rules.provenance import Sourced
from vats.rules.rule import Rule, is_own, require_methods

MOST_LEARNERS = 200  # In one task. Each reads the results of its sources.


def registered(loan: Loan, earlier: Sequence[Loan], thing: Thing, things: Things) -> Loan:
    """The owner's new loan, with its registration if it needs one. Raises UsageError."""
    tasks = tuple(dict.fromkeys(rule.task for rule in loan.rules if isinstance(rule, Task)))
    sources: dict[str, Source] = {}
    for rule in loan.task_rules:
        inherited = (each.registration.tasks for each in reversed(earlier) if each.registration)
        tasks = tasks or next(inherited, ())
        try:
            sources |= _sources(rule, thing, things)
            if len(tasks) != 1:
                raise UsageError('it goes by a task, so the loan needs just one, as in task("T-1")')
        except UsageError as error:
            raise UsageError(f"{rule.name}: {error}") from None
    return replace(loan, registration=Registration(tasks, thing.name, sources)) if tasks else loan


def _sources(rule: Rule, own: Thing, things: Things) -> dict[str, Source]:
    found = {name: _source(name, own, things) for name in rule.task_sources(own.interface)}
    if found and isinstance(rule, Sourced):
        here = tuple(name for name in rule.methods if name not in found)
        there = [(t.interface, m) for t in things.all() if (m := _by_thing(found).get(t.id))]
        rule.bind_sources([(own.interface, here), *there] if here else there)
    return found


def _source(name: str, own: Thing, things: Things) -> Source:
    named = [each for each in things.all() if name.startswith(f"{each.name}.")]
    if is_own(name, own.interface):
        if set(named) - {own} or re.match(r"[^.]*[*?\[][^.]*[.]", name):
            raise UsageError(f"{name[:40]!r} may mean another thing too; write THING.method")
        thing, method = own, name
    else:
        if not named:
            hint = suggest(start := name.partition(".")[0], {t.name: 0 for t in things.all()})
            missing = f"{own.interface.name} has no method {name[:40]!r}"
            raise UsageError(f"{missing}, and no thing is named {start[:40]!r}; {hint}")
        if len(named) > 1:
            raise UsageError(f"{name[:40]!r} fits the names of {len(named)} things")
        thing, method = named[0], name.removeprefix(f"{named[0].name}.")
    require_methods([method], thing.interface)
    return Source(thing.id, thing.name, method)


def _by_thing(sources: dict[str, Source]) -> dict[str, tuple[str, ...]]:
    methods = defaultdict[str, tuple[str, ...]](tuple)
    for source in sources.values():
        methods[source.thing_id] += (source.method,)
    return methods


def states_of(loan: Loan, state_of: StateOf) -> States:
    """What is written with the listing of a loan that is being registered."""
    if (registration := loan.registration) is None:
        return {}
    states = {f"registered/{loan.id}": json.loads(json.dumps(asdict(registration)))}
    id_ = learners_id(registration.tasks[0])
    for rule in (each for each in loan.task_rules if isinstance(each, Sourced)):
        own = {name: each for name, each in registration.sources.items() if name in rule.methods}
        for thing_id, methods in _by_thing(own).items():
            text = json.dumps(redact_all(rule.as_json() | {"methods": list(methods)}))
            rules = states.get(id_, state_of(id_)).get("rules", [])
            if (learner := [given_id(rule, registration), thing_id, text]) not in rules:
                if len(rules) >= MOST_LEARNERS:
                    raise UsageError(f"a task's rules name at most {MOST_LEARNERS} sources")
                states[id_] = {"rules": [*rules, learner]}
    return states


def as_registered(loan: Loan, state_of: StateOf) -> Loan:
    """A listed loan, with its registration. Without one, it cannot have a rule that needs it."""
    if not (loan.task_rules or any(isinstance(rule, Task) for rule in loan.rules)):
        return loan
    if not (state := state_of(f"registered/{loan.id}")):
        loan = replace(loan, registration=None)
        return unusable(loan.id, loan.to, why_not(loan)) if loan.task_rules else loan
    sources = {name: Source(*each) for name, each in state["sources"].items()}
    return replace(loan, registration=Registration(tuple(state["tasks"]), state["thing"], sources))


def why_not(loan: Loan) -> str:
    """It is the same whatever tasks and things there are."""
    return (
        f"{loan.task_rules[0].text():.200} reads a task's brief or calls, or names a method that"
        " this thing lacks; only the owner can lend such a rule, and not offline"
    )
