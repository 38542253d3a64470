"""Whether the owner wrote a value in a brief: as people write it, and never as part of another."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from vats.rules.link_spotting import host_and_rest, links_meant_in

_QUOTES = "\"'`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"
_BEFORE, _AFTER = _QUOTES + "([{<*", _QUOTES + ")]}>*.,;:!?\u2026\u3002"
_MAILBOX = r"[\w'+.-]++@[\w.-]++"
_ADDRESS = re.compile(_MAILBOX)
_ADDRESSES = re.compile(rf"{_MAILBOX}(?>[,;]{_MAILBOX})++")
_LABEL = re.compile(r"(?:mailto|tel|iban|to|cc|bcc):", re.IGNORECASE)
_NAME = re.compile(r"(?>[^\W\d_]|[ '\u2019-])++")

# A number that is written in groups is one value, and none of its groups is.
_IBAN = r"[a-z]{2}\d\d(?: [a-z]{4})?(?> (?:(?=[a-z]{0,3}\d)[a-z\d]{1,4}|(?-i:[A-Z]{1,4}))\b){2,}+"
_PHONE = r"(?:\+\d++|\(\d++\))(?> (?:\(\d++\)|\d[\d-]*+))++"
_DIGITS = r"\d++(?> \d++)++(?:[.,]\d++)?"
_GROUPED = re.compile(
    rf"(?<![\w.,:/@+-])(?:(?P<iban>{_IBAN})|{_PHONE}|{_DIGITS})", re.IGNORECASE | re.ASCII
)
_ACCOUNT = re.compile(r"[a-z]{2}\d\d[a-z\d]{8,30}|\+?\d{6,}", re.ASCII)

_UNIT = r"(?:[$\u20ac\u00a3\u00a5\u20b9]|USD|EUR|GBP|CHF|JPY)"
_AMOUNT = re.compile(rf"(-?)(?:{_UNIT}|#)?(\d[\d.,' ]*+){_UNIT}?", re.ASCII)
# Each with its decimal mark. The first that fits counts, so 1,200 is 1200 and 1.200 is 1.2.
_NOTATIONS = [
    (re.compile(r"(?:0|[1-9]\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+)(?:\.\d+)?", re.ASCII), "."),
    (re.compile(r"(?:0|[1-9]\d*|[1-9]\d{0,2}(?:[. ]\d{3})+),\d\d?", re.ASCII), ","),
]


class WrittenValues:
    """The values in one brief."""

    def __init__(self, brief: str) -> None:
        self.links = {"".join(host_and_rest(link)) for link in links_meant_in(brief)}
        lines = "\n".join(" ".join(line.split()) for line in brief.splitlines() if line.strip())
        self._text = text = lines.replace("\n", " ")
        self._lower = _lower(text)
        spans = list(_spans(lines))
        words = {text[start:end] for start, end in spans}
        self._amounts = {_amount(word) for word in words} - {None}
        self._accounts = {_account(word) for word in words} - {None}
        self._ends = {end for _, end in spans}
        self._starts = defaultdict[str, list[int]](list)  # By the first character there.
        for start in sorted({start for start, _ in spans}):
            self._starts[self._lower[start]].append(start)

    def __contains__(self, value: object) -> bool:
        if type(value) in (int, float):
            return Decimal(str(value)) in self._amounts
        if not isinstance(value, str) or not 0 < len(value) <= 2 * len(self._text):
            return False
        return (
            self._has_words(re.sub(r"\s+", " ", value))
            or _account(value) in self._accounts
            or "".join(host_and_rest(value)) in self.links
            or (bool(re.fullmatch(r"-?\d+(\.\d+)?", value)) and _amount(value) in self._amounts)
        )

    def _has_words(self, value: str) -> bool:
        """Case counts, as in a path or a password, unless it is a name or a mail address."""
        any_case = _NAME.fullmatch(value) or _ADDRESS.fullmatch(value)
        text, value = (self._lower, _lower(value)) if any_case else (self._text, value)
        if value not in text:
            return False
        if re.search(rf"(?<!\S)[{_QUOTES}]{re.escape(value)}[{_QUOTES}](?![\w@])", text):
            return True
        # A full stop may be part of several words, as in Acme Inc.
        size = len(value.rstrip(".!?") if " " in value else value)
        return any(
            start + size in self._ends and text.startswith(value, start)
            for start in self._starts.get(_lower(value[0]), ())
        )


written_in = functools.lru_cache(maxsize=16)(WrittenValues)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each single value starts and ends, without the punctuation round it."""
    joined = _GROUPED.sub(_joined, text)
    for word in re.finditer(r"[^\s\u2014]+", joined):
        start = word.end() - len(word[0].lstrip(_BEFORE))
        if label := _LABEL.match(joined, start, word.end()):
            start = label.end()
        if not (bare := joined[start : word.end()].rstrip(_AFTER)):
            continue
        if _ADDRESSES.fullmatch(bare):
            yield from (each.span() for each in _ADDRESS.finditer(text, start, start + len(bare)))
            continue
        yield start, start + len(bare)
        if bare.endswith(("'s", "\u2019s")) and bare[2:]:
            yield start, start + len(bare) - 2


def _joined(found: re.Match[str]) -> str:
    """Its groups as one word. An IBAN's check digits tell it from a number that follows it."""
    groups = found[0].split(" ")
    counts = range(min(len(groups), 9), 2, -1) if found["iban"] else ()
    count = next((n for n in counts if _is_iban("".join(groups[:n]))), len(groups))
    return " ".join(["_".join(groups[:count]), *groups[count:]])


def _is_iban(text: str) -> bool:
    return int("".join(str(int(each, 36)) for each in text[4:] + text[:4])) % 97 == 1


def _account(text: str) -> str | None:
    """An IBAN or a long number, without what parts its groups."""
    compact = _lower(re.sub(r"[ ()]|(?<=\d)-" if text.startswith("+") else " ", "", text))
    return compact if text == text.strip() and _ACCOUNT.fullmatch(compact) else None


def _amount(word: str) -> Decimal | None:
    if found := _AMOUNT.fullmatch(word):
        for notation, point in _NOTATIONS:
            if notation.fullmatch(found[2]):
                return Decimal(found[1] + re.sub(rf"[^\d{point}]", "", found[2]).replace(",", "."))
    return None


def _lower(text: str) -> str:
    """Only letters that come back as they were: the Kelvin sign is no k."""
    return "".join(each.lower() if each.lower().upper() == each else each for each in text)
