"""The rule about the links that a text may carry."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from vats.interfaces import Json, Scalar, Type
from vats.rules.provenance import Sourced, mark
from vats.rules.rule import Call, Name, Names, State, listing

_BREAK = re.compile(r"""[\s<>"`|]+|\]\(""")  # Also what HTML, Markdown and Slack put round a link.
_BEFORE, _AFTER = "([{*_'\u2018\u201c", ".,;:!?)]}*_'\u2019\u201d"
_MAILBOX = re.compile(r"(?!www\.)[\w.+-]+@[\w.-]+", re.IGNORECASE)
_SURE_SIGN = re.compile(r"://|//\w|\d\.\d{1,3}\.\d{1,3}\.\d")
_ENDING = re.compile(r"(?<=[\w-])\.([^\W\d_]{2,})")
# None is a top-level domain, as md, py and zip are.
_FILE_ENDINGS = {"csv", "doc", "docx", "gif", "htm", "html", "jpeg", "jpg", "js", "json", "pdf"}
_FILE_ENDINGS |= {"css", "png", "ppt", "pptx", "svg", "toml", "txt", "xls", "xlsx", "xml", "yaml"}
_PARTS = re.compile(r"(?:https?://)?(?:www\.)?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)


class Links(Sourced):
    """A text may have no links, but those that you name or that these methods gave.

    A link is a word with `://`, an IPv4 address or a dotted name such as example.com in it. A mail
    address is none, nor is a common file name such as notes.txt. Links are compared without
    `http://`, `https://`, `www.` or a last slash. Results count as for `came_from`, and the loan
    takes one call at a time. A link that is spelt out for a person to put together passes.
    """

    name = "links"
    examples = (
        "links(body, on=[send])",
        'links(body, hosts=["example.com"])',
        "links(url, inbox, fields=[body], whole=true)",
    )

    methods: Annotated[tuple[Name, ...], Field(max_length=256)] = Field(
        default=(), description="The methods whose results a link may come from."
    )
    hosts: Names | None = Field(default=None, description="Hosts to which any link may lead.")
    or_: Names | None = Field(default=None, description="Links that it may have anyway.")
    whole: bool = Field(default=False, description="If true, it has to be one link and no more.")

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if not self.methods and (self.fields or self.if_arg):
            raise ValueError("fields and if_arg are about methods, so name some")
        if self.whole and not self._choices():
            raise ValueError("no link would fit; give methods, hosts or or_")
        if any("*" in host or _parts(host)[1] for host in self.hosts or ()):
            raise ValueError("a host is a name such as example.com, with no path and no *")
        return self

    def prose(self) -> str:
        return f"The argument {self.arg} must {self._demand()}."

    def check(self, call: Call, state: State) -> str | None:
        known = {*state.get("seen", ()), *(mark(_plain(each)) for each in self.or_ or ())}
        hosts = {_parts(each)[0] for each in self.hosts or ()}
        for value in self._held(call):
            if not isinstance(text := "" if value is None else value, str):
                return f"{self.arg} must be text"
            for link in [text] if self.whole else _links_in(text):
                host, rest = _parts(link)
                # A reader may see a second link in what follows a good host.
                if mark(host + rest) not in known and (host not in hosts or _is_link(rest)):
                    return f"{self.arg} must {self._demand()}"
        return None

    def _misfit(self, type_: Type) -> str | None:
        return None if type_ in (Scalar("text"), Json()) else "text"

    def _granted_by(self, value: Any) -> Iterator[Any]:
        if isinstance(value, str):
            yield from map(_plain, _links_in(value))

    def _choices(self) -> list[str]:
        given = [f"one that {self._given()}"] if self.methods else []
        return [*given, *(f"one to {host}" for host in self.hosts or ()), *(self.or_ or ())]

    def _demand(self) -> str:
        if not (choices := self._choices()):
            return "have no link or domain name in it"
        start = "be a link:" if self.whole else "have no link or domain name in it but"
        return f"{start} {listing(choices, 'or')}"


def _links_in(text: str) -> Iterator[str]:
    for word in dict.fromkeys(_BREAK.split(text)):
        word = word.lstrip(_BEFORE).rstrip(_AFTER)
        if _is_link(word) and not _MAILBOX.fullmatch(word):
            yield word


def _is_link(word: str) -> bool:
    if not word.isascii():  # A browser reads wide letters as plain ones, and drops unseen ones.
        folded = unicodedata.normalize("NFKC", word)
        word = "".join(each for each in folded if unicodedata.category(each) not in ("Cf", "Mn"))
    endings = {each.lower() for each in _ENDING.findall(word)}
    return bool(endings - _FILE_ENDINGS or _SURE_SIGN.search(word))


def _parts(link: str) -> tuple[str, str]:
    found = _PARTS.fullmatch(link)
    assert found is not None
    return found[1].lower(), found[2].removesuffix("/")


def _plain(link: str) -> str:
    return "".join(_parts(link))
