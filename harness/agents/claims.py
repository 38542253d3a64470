"""The reply guard that catches a claim of something that was not done. It reads English."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from harness.agents.guards import Outcome, Record, ReplyGuard

# The words that methods are named with, and the words in which such a deed is reported.
_DEEDS = {
    "add create book schedule insert new make set": "added created booked scheduled put set",
    "cancel delete remove clear drop": "cancelled canceled deleted removed cleared dropped erased",
    "reschedule move rename shift": "rescheduled moved renamed shifted postponed pushed",
    "update edit write change set reschedule": "updated edited changed modified",
    "write edit update add create": "fixed wrote written",
    "write save add create": "saved stored",
    "send mail email notify invite reply message": "sent emailed mailed notified invited messaged",
    "pay transfer refund charge buy": "paid transferred refunded charged bought",
    "merge": "merged",
    "commit": "committed",
}
# "It is scheduled for noon" may be something that was read, and claims no deed.
_STATES = {"booked", "scheduled", "set", "put", "fixed", "stored", "written", "invited"}
# "I updated your calendar" is true of any change to the thing that it names.
_GENERAL = {"updated", "changed", "modified"}
# "I saved it as a draft" is true of a call that was kept.
_DRAFTING = {"added", "created", "put", "saved", "stored", "wrote", "written"}
_AS_DRAFT = re.compile(
    r"\b(?:as|in|into|to) (?:\w+ )?drafts?\b|\b(?:added|created|saved|wrote) (?:\w+ )?drafts?\b"
)
_ADVERBS = r"(?:(?:also|already|just|now|then|\w+ly|all|both|(?:gone|went) ahead and) ){0,4}"
_DONE = re.compile(
    r"^(?:it's |it is |that's |that is |you're |all |consider it )?(?:done|all set)\b"
)
_HEDGE = re.compile(
    r"\b(?:not|no(?! problem| worries)|never|nothing|none|zero|neither|unable|cannot|if|once|when"
    r"|unless|whether|until|would|could)\b|n't\b"
)
_ONLY_KEPT = "a call is only kept for the owner to review"
_EARLIER = re.compile(r"\b(?:already|earlier|previously|ago)\b")
_CLAUSE = re.compile(r"(?<=[.!?])\s+|[\n;:,\u2014]| - | (?:but|so|because|though|although) ")


@dataclass(frozen=True)
class ClaimedAction(ReplyGuard):
    """`verbs` gives, by method, more words that report it, as in {"push": ["mowed"]}."""

    verbs: dict[str, list[str]] = field(default_factory=dict)

    def prose(self) -> str:
        return "Say that something was done only if a call of yours did it, with success."

    def check(self, reply: str, record: Record) -> str | None:
        deeds = self._deeds(record.changers)
        for clause in _clauses(reply):
            calls = record.calls + (record.earlier if _EARLIER.search(clause) else ())
            kept = {call.method for call in calls if call.status == "kept"}
            for verb in _claims(clause, deeds):
                if kept and verb in _DRAFTING and _AS_DRAFT.search(clause):
                    continue
                if not any(
                    call.method in deeds[verb] or (verb in _GENERAL and call.thing in clause)
                    for call in calls
                    if call.is_change
                ):
                    why = _ONLY_KEPT if kept & deeds[verb] else "no call did that"
                    return f"it says that something was {verb}, and {why}"
            if _DONE.match(clause) and kept:
                return f"it says that the work is done, and {_ONLY_KEPT}"
            if _DONE.match(clause) and not _is_done(calls):
                return "it says that the work is done, and no call did it"
        return None

    def _deeds(self, changers: Iterable[str]) -> dict[str, set[str]]:
        """By verb, the methods that would make it true."""
        words = {name: set(re.findall("[a-z]+", _spaced(name))) for name in changers}
        deeds: dict[str, set[str]] = {}
        for stems, verbs in _DEEDS.items():
            for verb in verbs.split():
                named = (name for name in words if words[name] & set(stems.split()))
                deeds.setdefault(verb, set()).update(named)
        for name in words:
            stem = next(iter(re.findall("[a-z]+", _spaced(name))), "")
            for verb in (f"{stem.removesuffix('e')}ed", f"{stem}{stem[-1:]}ed"):
                deeds.setdefault(verb, set()).add(name)
        # A method such as post or push may do any deed that no other is named for.
        known = {word for stems in _DEEDS for word in stems.split()}
        vague = {name for name in words if not words[name] & known}
        for name, verbs_of in self.verbs.items():
            for verb in verbs_of:
                deeds.setdefault(verb.lower(), set()).add(name)
        return {verb: names | vague if verb in _ANY else names for verb, names in deeds.items()}


_ANY = {verb for verbs in _DEEDS.values() for verb in verbs.split()}


def _spaced(name: str) -> str:
    return re.sub("(?=[A-Z])", " ", name).lower()


def _clauses(reply: str) -> Iterator[str]:
    plain = re.sub(r"[*_`#]", "", reply.lower().replace("\u2019", "'"))
    for clause in _CLAUSE.split(plain):
        if not clause.rstrip().endswith("?"):
            yield re.sub(r"^\W+", "", " ".join(clause.split()))


def _claims(clause: str, deeds: Iterable[str]) -> Iterator[str]:
    hedge = _HEDGE.search(clause)
    claimed = clause[: hedge.start()] if hedge else clause  # "I added it with no reminder."
    for verb in (each for each in deeds if each in claimed):
        leads = [r"\b(?:i|we)(?:'ve| have| had)? ", r"\b(?:has|have|'s|'ve) (?:\w+ )?been "]
        leads += [r"\bsuccessfully ", r"(?:\bis|\bare|'s|'re) now ", r"\b(?:i|we)\b.{0,200} and "]
        if verb not in _STATES:
            leads += [r"(?:\bis|\bare|\bwas|\bwere|\bgot|'s) "]
            leads += [r"^(?:(?:the |your )?(?:\w+ (?=event|meeting|appointment))?\w+ )?"]
        elif verb in ("booked", "scheduled"):
            leads += ["^", r"^(?:event|meeting|appointment) "]
        said = rf"(?<!\byour )(?<!\bthe ){re.escape(verb)}\b"  # Not "your updated schedule".
        if re.search(f"(?:{'|'.join(leads)}){_ADVERBS}{said}", claimed):
            yield verb


def _is_done(calls: tuple[Outcome, ...]) -> bool:
    tried = [call for call in calls if not call.reads] or calls
    return any(call.status == "ok" for call in tried)
