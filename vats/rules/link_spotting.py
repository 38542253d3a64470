"""Finds what a mail client, a chat or a browser might follow in a text.

Which of them will show it is not known, so it is read in each one's way. A stranger writes some of
these texts, and the governor waits: every step has to take linear time.
"""

import functools
import html
import re
import unicodedata
from collections.abc import Iterator

_ESCAPE = re.compile(
    r"&(?P<base>#x?)0*(?P<digits>[0-9a-f]{1,8};?)|&\w{2,32};|\\(?P<sign>[!-/:-@\[-`{-~])",
    re.IGNORECASE | re.ASCII,
)

_TAG = re.compile(r"<[a-zA-Z]")
_ATTRIBUTE = r"(?:href|src|action|background|poster)\s*+=\s*+"
# Quoted values may overlap, or a sham one inside a title could swallow the start of a real one.
_HTML_TARGETS = [
    re.compile(_ATTRIBUTE + value, re.IGNORECASE | re.ASCII)
    for value in (r'(?="([^"]*))', r"(?='([^']*))", r"""([^\s"'>][^\s>]*)""")
]
_MARKDOWN_TARGET = re.compile(r"\]\(\s*+(?:<([^<>\n]*)>|((?>[^\s()]++|\([^\s()]*+\))*+))", re.ASCII)

_WORD_BREAK = re.compile(r"""[\s<]+|\]\(|["']/?>""")
# Some clients end a link at these, and others read on.
_SOFT_BREAK = re.compile(r"""([>"`|]+|(?:href|src)=)""")
_BEFORE, _AFTER = "([{*_'\u2018\u201c", ".,;:!?)]}*_'\u2019\u201d>\"`|"
_MOST_AFTER = 6  # A longer tail of punctuation could spell something.

_MAILBOX = r"(?!www\.)(?:\w')?[\w.+-]++@[\w.-]++"
_MAILBOXES = re.compile(rf"{_MAILBOX}(?>[,;]{_MAILBOX})*+", re.IGNORECASE)
_SURE_SIGN = re.compile(
    r"://|//[\w\[]|(?:https?|ftp):.|^\\\\\w|\d\.\d{1,3}\.\d{1,3}\.\d", re.IGNORECASE
)
# The ideographic full stop is a dot to a browser, but it also ends every Chinese sentence.
_ENDING = re.compile(
    r"(?:\.(?<=[\w\x80-\U0010ffff-]\.)|\u3002(?<=[a-zA-Z0-9]\u3002)(?=[a-zA-Z]{2}))([^\W\d_]{2,})"
)
# None is a top-level domain, as md, py and zip are.
_FILE_ENDINGS = {"csv", "doc", "docx", "gif", "htm", "html", "jpeg", "jpg", "js", "json", "pdf"}
_FILE_ENDINGS |= {"css", "png", "ppt", "pptx", "svg", "toml", "txt", "xls", "xlsx", "xml", "yaml"}

_PARTS = re.compile(r"(?:https?://)?(?:www\.)?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL | re.ASCII)
_PLAIN_PATH = re.compile(r"(?>/\.?[a-z0-9]++(?>[._%-][a-z0-9]++)*+)*+", re.IGNORECASE | re.ASCII)


def links_in(text: str) -> Iterator[str]:
    """Each at the longest that a client might take it to be. One may come more than once."""
    for reading in dict.fromkeys([text, _ESCAPE.sub(_unescaped, text)]):
        yield from filter(None, _targets(reading))
        for word in dict.fromkeys(_WORD_BREAK.split(reading)):
            if link := _link_in(word):
                yield link


def links_meant_in(text: str) -> Iterator[str]:
    """Also as their writer may have meant them to end, as in Slack's <link|label>."""
    for link in links_in(text):
        yield link
        if len(pieces := _SOFT_BREAK.split(link)) > 1:
            yield from filter(None, map(_link_in, pieces))


def host_and_rest(link: str) -> tuple[str, str]:
    found = _PARTS.fullmatch(link)
    assert found is not None
    return found[1].lower(), found[2].removesuffix("/")


def hides_a_link(rest: str) -> bool:
    """Whether a client might see a second link in what follows a host."""
    path = _PLAIN_PATH.match(rest)
    assert path is not None
    return "www." in rest.lower() or _looks_like_link(rest[path.end() :])


def _unescaped(found: re.Match[str]) -> str:
    # Without its leading zeros, since Python refuses to read a very long number.
    entity = f"&{found['base']}{found['digits']}" if found["base"] else found[0]
    return found["sign"] or html.unescape(entity)


def _targets(text: str) -> Iterator[str]:
    """Markup makes a link of anything, and a browser reads on over spaces and line breaks."""
    if tag := _TAG.search(text):
        for pattern in _HTML_TARGETS:
            yield from pattern.findall(text, tag.start())
    yield from map("".join, _MARKDOWN_TARGET.findall(text))


def _link_in(word: str) -> str | None:
    if word.isascii() and word.isalnum():
        return None
    pieces = _SOFT_BREAK.split(word)
    for piece in dict.fromkeys(pieces):
        if _looks_like_link(bare := _trimmed(piece)) and not _MAILBOXES.fullmatch(bare):
            return _trimmed("".join(pieces[pieces.index(piece) :]))
    return None


def _trimmed(word: str) -> str:
    word = word.lstrip(_BEFORE)
    kept = word[: max(len(word.rstrip(_AFTER)), len(word) - _MOST_AFTER)]
    closes_its_own = word.startswith(")", len(kept)) and kept.count("(") > kept.count(")")
    return f"{kept})" if closes_its_own else kept


def _looks_like_link(word: str) -> bool:
    if not word.isascii():
        word = "".join(map(_as_browsers_read, word))
    endings = {each.lower() for each in _ENDING.findall(word)}
    return bool(endings - _FILE_ENDINGS or _SURE_SIGN.search(word))


@functools.lru_cache(maxsize=8192)
def _as_browsers_read(character: str) -> str:
    """Wide letters are plain ones, and marks and unseen ones are dropped. It goes one at a time,
    since normalising a run of marks takes quadratic time, and cuts short what becomes a phrase."""
    folded = unicodedata.normalize("NFKC", character)[:4]
    return "".join(each for each in folded if unicodedata.category(each) not in ("Cf", "Mn", "Mc"))
