"""What the ledger holds, and how each entry is chained to the one before."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from vats.errors import FenceError

GENESIS = "0" * 64


class StoreError(FenceError):
    """The store cannot be read or written."""


@dataclass
class Entry:
    """Kinds: a `call`, its `outcome`, a `loan`, a `revocation`, a new `thing`."""

    kind: str
    time: str
    thing_id: str
    thing: str
    loan: str | None = None
    label: str | None = None
    tag: str | None = None
    method: str | None = None  # Qualified, as in Mower.push.
    reads: int | None = None
    verdict: str | None = None
    rule: str | None = None
    call: int | None = None  # For an outcome: the seq of its call.
    outcome: str | None = None
    # Filled in when the entry joins the chain.
    seq: int = 0
    body: str = ""  # The body's SHA-256. The body lies apart, so it can go without a gap here.
    previous: str = ""
    hash: str = ""

    def digest(self) -> str:
        # Fields that are not set are left out, so that new ones can be added without a migration.
        fields = {k: v for k, v in vars(self).items() if v is not None and k != "hash"}
        return sha256(json.dumps(fields, sort_keys=True, separators=(",", ":")))


@dataclass(frozen=True)
class LoanRow:
    id: str
    parent: str | None
    thing_id: str
    caveat: str
    listed: str


@dataclass
class Changes:
    """One transaction: entries, and the state that they account for."""

    entries: list[Entry] = field(default_factory=list)
    bodies: dict[str, str] = field(default_factory=dict)
    loans: list[LoanRow] = field(default_factory=list)
    states: dict[str, str] = field(default_factory=dict)  # By loan: its rules' states, as JSON.
    revoked: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Query:
    since: int = 0
    loan: str | None = None  # With its descendants.
    thing_id: str | None = None
    tag: str | None = None
    all_kinds: bool = False
    thing: str | None = None  # By name.
    verdict: str | None = None
    before: int | None = None
    newest: int | None = None  # Only this many, from the far end, and newest first.


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def timestamp(now: datetime) -> str:
    return now.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def verify(chain: Iterable[tuple[Entry, str | None]]) -> tuple[int, str]:
    """Check entries and their bodies, in order. Gives the last entry's seq and hash."""
    seq, previous = 0, GENESIS
    for entry, body in chain:
        seq += 1
        if entry.seq != seq:
            raise FenceError(f"the ledger is broken: entry {seq} is missing")
        if bytes in map(type, vars(entry).values()) or entry.hash != entry.digest():
            raise FenceError(f"the ledger is broken: entry {seq} was changed")
        if entry.previous != previous:
            raise FenceError(f"the ledger is broken: entry {seq} does not follow the one before")
        if not isinstance(body, str) or sha256(body) != entry.body:
            raise FenceError(
                f"the ledger is broken: the body of entry {seq} was changed or removed"
            )
        previous = entry.hash
    return seq, previous
