"""The reference to the rules, drawn from the catalog: for `fence rules`, and for the docs."""

import inspect
import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from vats.rules.catalog import CATALOG, rule_from_text

ON = "Any rule takes `on=[METHOD, ...]`, which limits it to those methods."
OR_ASK = (
    "With `or_ask=true`, a rule asks the owner where it would refuse. These cannot: "
    + ", ".join(f"`{name}`" for name, rule in CATALOG.items() if not rule.can_ask)
    + "."
)
_ANY = ("on", "or_ask")


@dataclass(frozen=True)
class RuleExample:
    text: str
    json: str
    prose: str


@dataclass(frozen=True)
class Article:
    """One rule's part of the reference."""

    name: str
    summary: str
    notes: str
    arguments: dict[str, str]
    examples: list[RuleExample]

    @classmethod
    def about(cls, name: str) -> "Article":
        rule = CATALOG[name]
        summary, _, notes = (inspect.getdoc(rule) or "").partition("\n\n")
        arguments = {k: v.description or "" for k, v in rule.model_fields.items() if k not in _ANY}
        examples = [_example(text) for text in rule.examples]
        return cls(name, summary, " ".join(notes.split()), arguments, examples)


def _example(text: str) -> RuleExample:
    rule = rule_from_text(text, datetime.fromtimestamp(0, UTC))
    return RuleExample(text, json.dumps(rule.as_json(), separators=(",", ":")), rule.full_prose())


def markdown() -> Iterator[str]:
    yield from ["# Rule reference", ""]
    yield "`fence rules --markdown` writes this page. [Rules](../guides/rules.md) explains them."
    yield from (ON, OR_ASK)
    for article in map(Article.about, CATALOG):
        yield from ["", f"## {article.name}", ""]
        yield from textwrap.wrap(f"{article.summary} {article.notes}", 100)
        if article.arguments:
            yield ""
            yield from (f"- `{name}`: {what}" for name, what in article.arguments.items())
        if article.examples:
            yield from ["", "| as typed | as a key carries it | a model is told |", "|---|---|---|"]
            yield from (f"| `{e.text}` | `{e.json}` | {e.prose} |" for e in article.examples)
