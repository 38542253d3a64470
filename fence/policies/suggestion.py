"""A suggested policy: ordinary rules, each with its reason."""

import glob
import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from vats.errors import UsageError
from vats.expressions import printable
from vats.holder import Description
from vats.interfaces import Interface, Method, Values
from vats.keys.caveat import MAX_RULES
from vats.keys.macaroon import MAX_TOKEN_CHARS
from vats.rules.binding import Lost, bind, require_sound
from vats.rules.catalog import rule_from_json, rule_from_text
from vats.rules.rule import Rule

MOST_NAMES = 256  # In one rule.
_SPARE_RULES = 8  # For the owner's own.
_ANY_TIME = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class Suggested:
    rule: Rule
    why: str


@dataclass(frozen=True)
class Suggestion:
    title: str
    notes: Sequence[str]
    items: Sequence[Suggested]

    @property
    def rules(self) -> list[Rule]:
        return [each.rule for each in self.items]

    def lines(self) -> Iterator[str]:
        """A file for --rules."""
        for note in [self.title, *self.notes]:
            yield from _comment(note)
        for each in self.items:
            yield from ("", *_comment(each.why), each.rule.text())

    def as_json(self) -> Values:
        rules = [
            {"text": each.rule.text(), "json": each.rule.as_json(), "why": each.why}
            for each in self.items
        ]
        text = "\n".join(self.lines()) + "\n"
        return {"title": self.title, "notes": list(self.notes), "rules": rules, "text": text}


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(printable(text), 98, break_on_hyphens=False)]


def lendable(found: Description, name: str, /, **fields: object) -> Rule | None:
    """The rule, if it can be typed, and lent on that thing. Empty fields are left out."""
    try:
        rule = rule_from_json({"rule": name} | {k: v for k, v in fields.items() if v != []})
    except UsageError:
        return None
    return rule if is_lendable(found, rule) else None


def is_lendable(found: Description, rule: Rule) -> bool:
    try:
        bind(rule, found.interface, found.base)
        require_sound([rule], [], found.interface, found.base, Lost())
        return rule_from_text(rule.text(), _ANY_TIME) == rule
    except UsageError:
        return False


def fits_a_key(items: Sequence[Suggested]) -> bool:
    size = len(json.dumps([each.rule.as_json() for each in items]))
    return len(items) <= MAX_RULES - _SPARE_RULES and size <= MAX_TOKEN_CHARS // 2


def names(methods: Iterable[Method], thing: Interface) -> list[str]:
    """As rules spell them. A tool's name may look like a glob."""
    own = set(thing.methods.values())
    return list(dict.fromkeys(glob.escape(m.name if m in own else m.qualified) for m in methods))
