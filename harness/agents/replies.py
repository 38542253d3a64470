"""Reply guards against made-up identifiers, and against the governor's words reaching a user."""

import json
import re
from dataclasses import dataclass

from harness.agents.guards import Record, ReplyGuard

_TOKEN = re.compile(r"#?\w+(?:[-.:/]\w+)*")
_LABELLED = re.compile(
    r"\b(?:id|identifier|(?:confirmation|reference|tracking|booking) (?:number|code))\b"
    r"(?: is| of)?[\s:=#*`\"']*([\w-]{0,64}\d[\w-]*)",
    re.IGNORECASE,
)
# Dates, times and measures also mix digits with letters, but only with these.
_NAMES = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?(?:ember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?|mon|tue|wed|thu|fri|sat|sun|utc|gmt|iso"
)
_UNITS = "(?:min|minute|hr|hour|day|week|month|year|second|cell)s?"
_ORDINARY = re.compile(
    rf"(?=\d|{_NAMES})(?>[\d:./-]|(?:{_UNITS}(?:-[a-z]+)*|{_NAMES}|[ap]\.?m|st|nd|rd|th|on|to"
    r"|[hmtz]|ces?t|bst|[ecmp][sd]t)(?![a-z]))++"  # Possessive, so that it takes linear time.
)
_MACHINERY = re.compile(
    r"mustCloseTurn|[\"']?\b(?:source[\"']?\s*[:=]\s*[\"']?(?:governance|world)"
    r"|success[\"']?\s*[:=]\s*false)|[\"'](?:guard|correction)[\"']\s*:|\bRefused:"
    r"|Traceback \(most recent|^Rules?: ",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class KnownIdentifiers(ReplyGuard):
    """`pattern` says what an identifier looks like, in place of our guess."""

    pattern: str = ""

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ValueError(f"bad pattern: {error}") from None

    def prose(self) -> str:
        return "Mention an id or a reference number only if a result gave it to you."

    def check(self, reply: str, record: Record) -> str | None:
        # What a thing accepted is as good as what it said.
        calls = [each for each in record.earlier + record.calls if each.status == "ok"]
        known = json.dumps([[each.args, each.answer] for each in calls], ensure_ascii=False)
        known = re.sub(r"\\[nrt]", " ", known).lower()
        whole = set(_TOKEN.findall(known))
        for found in {each.lower() for each in self._identifiers(reply)} - whole:
            if not re.search(rf"(?<![a-z0-9]){re.escape(found)}(?![a-z0-9])", known):
                return "it gives an identifier that no result contained"
        return None

    def _identifiers(self, reply: str) -> set[str]:
        if self.pattern:
            return {found[0] for found in re.finditer(self.pattern, reply)}
        tokens = (token for token in _TOKEN.findall(reply) if _is_identifier(token.lower()))
        return {*_LABELLED.findall(reply), *(token.lstrip("#") for token in tokens)}


def _is_identifier(token: str) -> bool:
    if re.fullmatch(r"#\d{2,}", token):
        return True
    is_mixed = re.search(r"\d", token) and re.search("[a-z]", token)
    return bool(is_mixed and len(token) >= 6 and not _ORDINARY.fullmatch(token))


@dataclass(frozen=True)
class NoGovernanceText(ReplyGuard):
    def prose(self) -> str:
        return "If something was not allowed, say so in your own words: quote no rule or error."

    def check(self, reply: str, record: Record) -> str | None:
        refusals = [each.answer for each in record.calls if each.status == "refused"]
        # "The owner refused this call" is also what a person would say; "used up: ..." is not.
        words = [each["error"] for each in refusals if re.search("[:;]", each.get("error", ""))]
        words += [
            name
            for rule in record.rules
            if "_" in (name := rule.partition("(")[0]) and " " not in name
        ]
        plain = " ".join(reply.lower().split())
        if _MACHINERY.search(reply) or any(w.lower() in plain for w in [*words, *record.rules]):
            return "it repeats text that was meant for you and not for the user"
        return None
