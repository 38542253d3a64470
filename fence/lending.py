"""Lending is appending a caveat to a key. It needs no server, though one can check the rules."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from fence.home import Home
from fence.owner import Owner
from fence.settings import Settings
from vats import holder
from vats.errors import FenceError, UsageError, as_usage_error, no_such_thing
from vats.keys import identifiers
from vats.keys.caveat import Caveat, append_loan
from vats.keys.macaroon import Macaroon, MalformedToken
from vats.keys.redact import redact
from vats.keys.webkey import Webkey
from vats.rpc.dialer import Dialer
from vats.rules.arguments import Arg
from vats.rules.catalog import rule_from_json, rule_from_text
from vats.rules.counts import Budget
from vats.rules.deadlines import NotBefore, Task, Until
from vats.rules.history import PerValue
from vats.rules.provenance import Sourced
from vats.rules.reaching import type_at
from vats.rules.rule import Rule, listing
from vats.rules.script import Script
from vats.rules.span import Span
from vats.rules.times import parse_instant
from vats.rules.via import Via
from vats.views import LoanView


def until(period: str, now: datetime, source: str = "--for") -> Rule:
    try:
        return Until(time=parse_instant(period, now))
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None


def policy(text: str, source: str, now: datetime) -> list[Rule]:
    """One rule a line, with `#` comments."""
    rules = []
    for number, line in enumerate(text.splitlines(), start=1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                rules.append(rule_from_text(line, now))
            except UsageError as error:
                raise UsageError(f"{source}, line {number}: {error}") from None
    if not rules:
        raise UsageError(f"{source} has no rules in it")
    return rules


async def scripted(owner: Owner, key: Webkey, source: str) -> Rule:
    """Install the source, and give the rule that names it."""
    if not owner.governs(key):
        raise FenceError("only a governor's owner can install a script, and that key is another's")
    return Script(sha256=await owner.install(source))


def lend_offline(key: Webkey, rules: Iterable[Rule], to: str) -> Webkey:
    try:
        macaroon = Macaroon.parse(key.token)
    except MalformedToken:
        raise no_such_thing() from None
    if macaroon.identifier.startswith(identifiers.BARE):
        raise FenceError("a bare vat cannot apply rules; `fence add` puts it behind the governor")
    caveat = Caveat(redact(to), tuple(rule.as_json() for rule in rules)).salted()
    return key.with_token(append_loan(macaroon, caveat).token())


async def lend(dialer: Dialer, key: Webkey, rules: Iterable[Rule], to: str) -> Webkey:
    """The governor checks the rules against the thing's schema, and lists the loan."""
    lent_key = lend_offline(key, rules, to)
    governor = await holder.governor_of(dialer, key)
    with as_usage_error():
        await holder.ask(governor, "lend", loan=Macaroon.parse(lent_key.token).caveats[-1].decode())
    return lent_key


def handed_out(home: Home, key: Webkey) -> str:
    """The key's text, with our governor's public address if it is that one's and there is one."""
    if key.socket == str(home.socket("governor")) and (port := Settings.load(home).listening()):
        key = replace(key, socket=str(port.remote(home.folder("governor"))))
    return key.reveal()


def rules_of(loan: LoanView) -> list[Rule]:
    return [rule_from_json(json.loads(rule.json)) for rule in loan.rules if rule.name != "loan"]


async def warnings(owner: Owner, lent_key: Webkey) -> list[str]:
    """What the lender of a new key may have overlooked."""
    found = await owner.describe(lent_key)
    rules = rules_of(found.loans[-1])
    notes = list(_gaps(rules, found))
    if found.lapsed:
        notes.append(f"It allows nothing, since {found.lapsed}.")
    always = [rule for loan in found.loans for rule in rules_of(loan) if rule.on is None]
    ends = [rule.time for rule in always if isinstance(rule, Until)]
    if any(rule.time >= end for rule in always if isinstance(rule, NotBefore) for end in ends):
        notes.append("It will never allow anything, since it ends before it starts.")
    ways = {rule.way for rule in always if isinstance(rule, Via)}
    if len(ways) > 1:
        notes.append("It will never allow anything, since no call is both local and over TLS.")
    elif ways == {"tls"} and owner.governs(lent_key):
        notes.append("It works only from another home, and only with `fence up --listen`.")
    elif ways == {"local"} and lent_key.remote:
        notes.append("It works only on its governor's machine, which is not this one.")
    if tasks := [rule.task for rule in rules if isinstance(rule, Task) and owner.governs(lent_key)]:
        open_ = {task["name"] for task in await owner.tasks() if task["open"]}
        notes += [f"`fence task open {name}` opens it." for name in tasks if name not in open_]
    return notes


def _gaps(rules: Sequence[Rule], found: holder.Description) -> Iterator[str]:
    whole_key = [rule for loan in found.loans for rule in rules_of(loan)]
    allowed = found.interface.callable_methods(
        lambda method: not any(rule.covers(method) and rule.forbids(method) for rule in whole_key)
    )
    for rule in rules:
        if isinstance(rule, Span):
            arg = rule.start
        elif isinstance(rule, Arg | Budget | PerValue | Sourced):
            arg = rule.arg
        else:
            continue
        missed = [m for m in allowed if not Rule.covers(rule, m) or type_at(m, arg) is None]
        if names := [
            m.name if m in found.interface.methods.values() else m.qualified for m in missed
        ]:
            yield f"{rule.text()} does not reach these allowed methods: {listing(names)}."
