"""The rules that lend an MCP server's resources and prompts. See `$lentBy`."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from pydantic import Field

from vats.errors import UsageError
from vats.expressions import printable
from vats.interfaces import Interface, Method, Struct, Values, suggest
from vats.rules.patterns import whole_match
from vats.rules.rule import Against, Call, Doubt, State, Unwaivable, ValueRule, listing
from vats.rules.url import Patterns

_ALL = "**"
# What a server's URL parser may drop or resolve, and an escape that is left after decoding.
_UNCLEAR = re.compile(r"[\x00-\x1f\x7f\\]|^\s|\s$|[/:]\.[. ]*([/?#;]|$)|%(2[5ef]|5c)", re.I)


class _Offered(ValueRule):
    reads_any_argument = False
    positional = ("*patterns",)

    def covers(self, method: Method) -> bool:
        return method.lent_by == self.name and super().covers(method)

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        if not self.covered(thing):
            raise UsageError(
                f"it is for an MCP server that has {self.name}, and none are pinned for"
                f" {thing.name}; if it has some, `fence accept` pins them"
            )


class Resources(_Offered):
    """Of an MCP server's resources, only those whose URI fits a pattern are listed and read.

    A key has no resources unless its first loan has this rule. Other rules hold too, but one about
    a tool says nothing of a resource that has the same content. `*` stays within a segment, and
    `**` is anything. A URI has to fit percent-decoded, both with its query and without, and
    whether or not `%2F` is read as a slash. One with a backslash or a segment of dots is refused,
    and templates are not completed, unless a pattern is just `**`.
    """

    name = "resources"
    examples = ('resources("file:///notes/**")', 'resources("**")')

    patterns: Patterns = Field(min_length=1, description="The URIs that are allowed.")

    def prose(self) -> str:
        if _ALL in self.patterns:
            return "You may read any resource."
        return f"You may read only resources whose URI fits {listing(self.patterns, 'or')}."

    def doubts(self, thing: Interface, base: str) -> Iterator[Doubt]:
        for text in self.patterns:
            if found := re.search(r"\{[^{}]*\}", text):
                yield Doubt(f"{found[0]} is taken as it is written; * is any name")
            if text.startswith("fence://"):
                yield Doubt("rules go by the server's own URIs, with no fence://NAME/ in front")
            if text.endswith("/"):
                yield Doubt(f"{text} fits nothing below it; {text}** would")

    def corrections(self, call: Call, state: State) -> Iterator[str]:
        if _ALL in self.patterns:
            return
        if "template" in call.args:
            yield "completing a template could name resources that are not lent"
        elif "uri" in call.args and not self._has(uri := call.args["uri"]):
            why = f"{uri!r:.200} does not fit {listing(self.patterns, 'or')}"
            if _UNCLEAR.search(unquote(uri)):
                yield Unwaivable(f"{uri!r:.200} could be read in two ways; write it plainly")
            else:
                yield Against(why, "uri", uri)

    def filter(self, shape: Struct, values: Values) -> Values:
        if _ALL in self.patterns:
            return values
        values = _only(values, "resources", "uri", self._has)
        values = _only(values, "templates", "uriTemplate", self._may_have)
        # One read may give several. But what the owner has let by fits no pattern.
        return values if self.or_ask else _only(values, "contents", "uri", self._has)

    def _has(self, uri: str) -> bool:
        return not _UNCLEAR.search(unquote(uri)) and any(
            all(
                _fits(_expression(patterns, read), read(text))
                for patterns, text in ((whole, uri), (bare, _without_query(uri)))
                for read in (unquote, _as_parsed)
            )
            for whole, bare in _by_query(self.patterns)
        )

    def _may_have(self, template: str) -> bool:
        start = template.partition("{")[0]
        return any(
            pattern.startswith(start)
            or ("*" in pattern and start.startswith(pattern.split("*")[0]))
            for pattern in self.patterns
        )


class Prompts(_Offered):
    """Of an MCP server's prompts, only those with these names are listed and given.

    A key has no prompts unless its first loan has this rule. A prompt may embed any resource.
    `arg("arguments.city", ...)` binds a prompt's arguments.
    """

    name = "prompts"
    examples = ('prompts(summarise, "review*")', 'prompts("*")')

    patterns: Patterns = Field(min_length=1, description="Their names, in which * is anything.")

    def prose(self) -> str:
        return f"You may get only prompts whose name fits {listing(self.patterns, 'or')}."

    def doubts(self, thing: Interface, base: str) -> Iterator[Doubt]:
        pinned = [json.loads(m.tool or "{}") for m in thing.methods.values() if m.lent_by]
        names = [row["name"] for each in pinned for row in each.get("prompts", ())]
        for text in self.patterns:
            if "*" not in text and text not in names:
                yield Doubt(
                    f"it has no prompt {text!r:.60}; {printable(suggest(text, names)):.300}"
                )

    def corrections(self, call: Call, state: State) -> Iterator[str]:
        if "prompt" in call.args and not self._has(name := call.args["prompt"]):
            why = f"{name!r:.200} does not fit {listing(self.patterns, 'or')}"
            yield Against(why, "prompt", name)

    def filter(self, shape: Struct, values: Values) -> Values:
        return _only(values, "prompts", "name", self._has)

    def _has(self, name: str) -> bool:
        return _fits(_expression(self.patterns, star=".*"), name)


def _as_parsed(text: str) -> str:
    """To a URL's parser `//ours%2F@theirs/` is at theirs, since an escape ends no part."""
    return unquote(re.sub("(?i)%(2f|3f|23)", lambda found: f"%25{found[1].upper()}", text))


def _without_query(text: str) -> str:
    return re.split("[?#]", text)[0]


@functools.lru_cache(maxsize=128)
def _by_query(patterns: tuple[str, ...]) -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
    """Those that have no query, and those that do: each as they are, and without it."""
    plain = tuple(each for each in patterns if each == _without_query(each))
    others = tuple(each for each in patterns if each not in plain)
    return [(plain, plain), (others, tuple(map(_without_query, others)))]


@functools.lru_cache(maxsize=128)
def _expression(
    patterns: tuple[str, ...], read: Callable[[str], str] = str, star: str = "[^/]*"
) -> str:
    """One for them all, since a listing may have thousands of rows."""

    def part(text: str) -> str:
        return star.join(re.escape(read(each)) for each in text.split("*"))

    return "|".join(".*".join(map(part, pattern.split(_ALL))) for pattern in patterns)


def _fits(expression: str, text: str) -> bool:
    return bool(expression and whole_match(expression, text, dot_takes_newline=False))


def _only(values: Values, field: str, member: str, has: Callable[[str], bool]) -> Values:
    def is_kept(row: Any) -> bool:
        return isinstance(row, dict) and isinstance(row.get(member), str) and has(row[member])

    return values | {field: list(filter(is_kept, values[field]))} if values.get(field) else values
