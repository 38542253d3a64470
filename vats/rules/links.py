"""The rule about the links that a text may carry."""

import re
from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

from vats.interfaces import Json, Method, Scalar, Type, Values
from vats.rules.briefs import written_in
from vats.rules.link_spotting import hides_a_link, host_and_rest, links_in, links_meant_in
from vats.rules.provenance import Sourced, mark
from vats.rules.reaching import out_of_reach
from vats.rules.rule import Against, Call, Names, State, Unwaivable, listing

MOST_CHARS = 1_000_000  # The governor waits while they are searched.

_HOST = re.compile(r"(?:[^\s.,;:@*\\]+\.)*[^\s.,;:@*\\]+(?::\d+)?|\[[\da-f:]+\](?::\d+)?")


class Links(Sourced):
    """A text may have no links, but those that you name or that these methods gave.

    A link is a word with `://`, `http:`, an IPv4 address or a dotted name such as example.com in
    it, also behind HTML's or Markdown's escapes. So is any target of a link or an image in those.
    A mail address is none, nor is a common file name such as notes.txt. Links are compared without
    `http://`, `https://`, `www.` or a last slash. Results count as for `came_from`, and the loan
    takes one call at a time. A link that is spelt out for a person to put together passes. Text
    of over a million characters in one call is refused, and in one result grants nothing.
    """

    name = "links"
    examples = (
        "links(body, on=[send])",
        'links(body, hosts=["example.com"])',
        "links(url, inbox, fields=[body], whole=true)",
        'links(path, "mail.read", brief=true, whole=true)',
    )

    hosts: Names | None = Field(default=None, description="Hosts to which any link may lead.")
    or_: Names | None = Field(default=None, description="Links that it may have anyway.")
    whole: bool = Field(default=False, description="If true, it has to be one link and no more.")

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.whole and not self._choices():
            raise ValueError("no link would fit; give methods, brief, hosts or or_")
        for host, rest in map(host_and_rest, self.hosts or ()):
            if rest or not _HOST.fullmatch(host):
                raise ValueError("each host is one name such as example.com, with no path and no *")
        if not all(_is_one_word(each) and _plain(each) for each in self.or_ or ()):
            raise ValueError("each of or_ is one link such as example.com/a, with no space")
        return self

    def prose(self) -> str:
        return f"The argument {self.arg} must {self._demand()}."

    def corrections(self, call: Call, state: State) -> Iterator[str]:
        if self._holds(call.method) and (correction := out_of_reach(call, self.arg)):
            yield Unwaivable(correction)
        if not (values := self._held(call)):
            return
        if sum(len(value) for value in values if isinstance(value, str)) > MOST_CHARS:
            yield Unwaivable(f"{self.arg} is too long to be checked for links")
            return
        named = [link for each in self.or_ or () for link in (each, *links_in(each))]
        written = written_in(call.task.brief).links if call.task and self.brief else ()
        known = {*self._known(call, state), *map(mark, [*map(_plain, named), *written])}
        hosts = {host_and_rest(each)[0] for each in self.hosts or ()}
        for value in values:
            if not isinstance(text := "" if value is None else value, str):
                yield Unwaivable(f"{self.arg} must be text")
                continue
            if self.whole and not _is_one_word(text):
                yield f"{self.arg} must {self._demand()}"
                continue
            for link in [text] if self.whole else links_in(text):
                host, rest = host_and_rest(link)
                if mark(host + rest) not in known and (host not in hosts or hides_a_link(rest)):
                    yield Against(f"{self.arg} must {self._demand()}", self.arg, host + rest)

    def learn(self, method: Method, args: Values, results: Values, state: State) -> None:
        if self.methods and len(str(args)) + len(str(results)) <= MOST_CHARS:
            super().learn(method, args, results, state)

    def _misfit(self, type_: Type) -> str | None:
        return None if type_ in (Scalar("text"), Json()) else "text"

    def _passes_left_out(self) -> bool:
        return not self.whole

    def _granted_by(self, value: object) -> Iterator[object]:
        if isinstance(value, str):
            yield from map(_plain, links_meant_in(value))

    def _choices(self) -> list[str]:
        given = [f"one that {each}" for each in self._sources()]
        return [*given, *(f"one to {host}" for host in self.hosts or ()), *(self.or_ or ())]

    def _demand(self) -> str:
        if not (choices := self._choices()):
            return "have no link or domain name in it"
        start = "be a link:" if self.whole else "have no link or domain name in it but"
        return f"{start} {listing(choices, 'or')}"


def _is_one_word(text: str) -> bool:
    return text.isprintable() and text.split() == [text]


def _plain(link: str) -> str:
    return "".join(host_and_rest(link))
