"""What a policy would do: method by method, and to the calls of an earlier loan."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from fence.policies.hints import methods_of
from fence.policies.replay import Judged, Replay, Would, reaches
from vats.errors import Refused
from vats.holder import Description
from vats.interfaces import Interface, Method
from vats.judge.additions import require_foreseen, require_lent
from vats.receipts import spell_args
from vats.rules.binding import allowed_methods
from vats.rules.draft import Draft
from vats.rules.hide import Hide
from vats.rules.methods import Allow, Ask, Deny, ReadOnly
from vats.rules.paths import Path, deals_in_paths
from vats.rules.rule import Call, Rule
from vats.views import KEPT, EntryView

_SAYS = {"hides": "filtered by", "asks": "asks unless", "refuses": "refuses unless"}


@dataclass(frozen=True)
class Condition:
    rule: str
    otherwise: str  # What becomes of a call that breaks it: asks or refuses. Or it only hides.


@dataclass(frozen=True)
class MethodPreview:
    method: str
    would: Would  # At best: that is, if a call meets the conditions.
    by: str = ""  # The rule that decides so.
    conditions: Sequence[Condition] = ()


@dataclass(frozen=True)
class CallPreview:
    seq: int
    call: str
    was: str  # Allowed, kept or refused.
    would: Would
    why: Sequence[str]


@dataclass(frozen=True)
class Preview:
    rules: Sequence[str]
    methods: Sequence[MethodPreview]
    calls: Sequence[CallPreview] | None = None
    notes: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        width = min(max((len(each.method) for each in self.methods), default=0), 40)
        for each in self.methods:
            yield f"{each.would:8} {each.method:{width}}  {_short(each.by)}".rstrip()
            for condition in each.conditions:
                yield f"           {_SAYS[condition.otherwise]} {_short(condition.rule)}"
        if self.calls is None:
            return
        counts = Counter(each.would for each in self.calls)
        tally = "".join(f", {would} {count}" for would, count in sorted(counts.items()))
        yield from ("", f"Earlier calls: {len(self.calls)}{tally}")
        for call in self.calls:
            yield f"{call.would:8} {call.seq} {call.call}, which was {call.was}"
            yield from (f"           {why}" for why in call.why)


def _short(text: str) -> str:
    return text if len(text) <= 100 else f"{text[:99]}…"


def by_method(thing: Interface, loans: Sequence[Sequence[Rule]]) -> list[MethodPreview]:
    rules = [rule for loan in loans for rule in loan]
    allowed = set(allowed_methods(rules, thing))
    found = []
    for method in methods_of(thing):
        name = method.name if thing.methods.get(method.name) is method else method.qualified
        covering = [rule for rule in rules if rule.covers(method)]
        barring = [rule.text() for rule in covering if rule.bars(method)] + _evaded(loans, method)
        asking = [rule.text() for rule in covering if rule.asks(method) or rule.forbids(method)]
        conditions = [each for rule in covering if (each := _condition(rule, method))]
        if barring or method not in allowed:
            found.append(MethodPreview(name, "refuses", [*barring, "no call leads to it"][0]))
        elif keeping := [rule.text() for rule in covering if rule.keeps(method)]:
            # What would have asked is shown in the draft instead.
            sure = [each for each in conditions if each.otherwise != "asks"]
            found.append(MethodPreview(name, "keeps", keeping[0], sure))
        elif asking:
            found.append(MethodPreview(name, "asks", asking[0], conditions))
        else:
            found.append(MethodPreview(name, "allows", "", conditions))
    return found


def _evaded(loans: Sequence[Sequence[Rule]], method: Method) -> list[str]:
    """Why it is refused, if it amounts to calls that a rule limits."""
    try:
        for rules in loans[:1]:
            require_lent(rules, method)
        for rules in loans:
            require_foreseen(rules, Call(method, {}, datetime.fromtimestamp(0, UTC)))
    except Refused as refusal:
        return [str(refusal)]
    return []


def _condition(rule: Rule, method: Method) -> Condition | None:
    if isinstance(rule, Allow | Deny | ReadOnly | Ask | Draft) or not reaches(rule, method):
        return None
    if isinstance(rule, Path) and not (rule.args or deals_in_paths(method) or rule.asides(method)):
        return None
    text = rule.model_copy(update={"on": None, "or_ask": False}).text()
    otherwise = "hides" if isinstance(rule, Hide) else "asks" if rule.or_ask else "refuses"
    return Condition(text, otherwise)


def by_call(
    found: Description, loans: Sequence[Sequence[Rule]], brief: str, entries: Sequence[EntryView]
) -> tuple[list[CallPreview], list[str]]:
    """And what makes these less sure than they look."""
    replay, calls = Replay(found, loans, brief), []
    methods = dict(zip(methods_of(found.interface), by_method(found.interface, loans), strict=True))
    # A kept call that was then applied is in the ledger twice.
    for entry in (each for each in entries if (each.verdict, each.rule) != ("allowed", KEPT)):
        judged, named = replay.judge(entry), replay.methods(entry)
        general = methods[named[0]] if len(named) == 1 and judged.would == "unknown" else None
        if general and not general.conditions:  # Then its arguments make no difference.
            judged = Judged(general.would, [general.by] * bool(general.by))
        call = f"{entry.method}({spell_args(entry.args)})"
        was = "kept" if entry.is_kept else entry.verdict
        calls.append(CallPreview(entry.seq, call, was, judged.would, judged.why))
    gaps = (
        f"The ledger lacks the arguments or the answer of {replay.gaps} of those calls, so a count"
        " or a source may be misjudged after them."
    )
    return calls, [gaps] * bool(replay.gaps)
