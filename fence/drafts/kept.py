"""Calls that a `draft` rule has kept, as a draft's changes. The governor holds them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from fence.home import Home
from vats.keys.macaroon import Macaroon, MalformedToken
from vats.receipts import spell_args
from vats.views import KeptView

CALL = "call:"  # How the id of such a change starts.


@dataclass(frozen=True)
class KeptChange:
    kept: KeptView
    name = ""  # It is chosen only by its number.

    @property
    def id(self) -> str:
        return f"{CALL}{self.kept.shown.id}:{self.kept.restored}"

    @property
    def cautions(self) -> tuple[str, ...]:
        kept = self.kept
        return (
            *["its loan has been revoked, so it cannot be applied"] * kept.revoked,
            *["it is from a backup, and may have been made since that was taken"] * kept.restored,
            *["an `ask` rule wants your approval, which applying gives"] * kept.asks,
            *kept.shown.reasons(),
        )

    def summary(self) -> str:
        shown = self.kept.shown
        return f"call {shown.thing}.{shown.method}({spell_args(shown.args)})"

    def details(self) -> Iterator[str]:
        """As a call that waits is shown."""
        shown = self.kept.shown
        yield f"kept at {shown.time}, from {shown.asker}"
        yield shown.call
        yield from [f"about: {shown.context}"] * bool(shown.context)


def petnames(home: Home) -> dict[str, str]:
    """Those of lent keys, each with its loan's id. A run's name comes before a petname."""
    found = {}
    for name, key in home.keyring.items():
        with suppress(MalformedToken):
            if (macaroon := Macaroon.parse(key.token)).caveats and not home.has_run(name):
                found[name] = macaroon.loan_id
    return found


def by_draft(home: Home, calls: list[KeptView]) -> dict[str, list[KeptView]]:
    """Each call once: under its run, or else the loan whose rule kept it."""
    names = {id_: name for name, id_ in reversed(petnames(home).items())} if calls else {}
    found: dict[str, list[KeptView]] = {}
    for call in calls:
        run = next(filter(home.has_run, reversed(call.tasks)), None)
        found.setdefault(run or names.get(call.draft, call.draft[:12]), []).append(call)
    return found
