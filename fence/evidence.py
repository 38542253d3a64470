"""The ledger, read from its store: this takes no vat's word, and works while they are down."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from fence.home import Home
from fence.stores import location, open_store
from vats.errors import FenceError, UsageError
from vats.files import hold_lock
from vats.interfaces import Values
from vats.ledger import proof
from vats.ledger.entries import TEXT_KINDS, Entry, sha256, timestamp
from vats.ledger.proof import Checkpoint
from vats.rules.times import parse_past

_ENTRIES_A_REPORT = 5000


def past(text: str, now: datetime, source: str) -> str:
    """A time to look back to, as the ledger writes them."""
    try:
        return timestamp(parse_past(text, now))
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{source}: {error}") from None


def pruning_time(text: str, now: datetime) -> datetime:
    if (when := datetime.fromisoformat(past(text, now, "the time to prune before"))) > now:
        raise UsageError("that time is still to come; to prune everything, say now")
    return when


async def prune_while_down(home: Home, before: datetime, now: datetime) -> Values:
    """This process stands in for the governor, and keeps any other out until it ends."""
    from vats.ledger.opening import open_ledger
    from vats.ledger.pruning import prune
    from vats.tasks import background

    with open_store(home):  # Or there is nothing to prune.
        folder = home.folder("governor")
    if not hold_lock(folder / "lock", patience=1):
        raise FenceError("the governor is starting, or a backup is being made; try again")
    async with background() as nursery:
        return await prune(open_ledger(folder, location(home), nursery), timestamp(before), now)


def whole_entry(home: Home, seq: int) -> Values:
    """With its body; and for a call, with the entry of its outcome as `answered`."""
    with open_store(home) as store:
        if not (found := [_whole(*each) for each in store.whole(seq)]):
            raise FenceError(f"there is no entry {seq}; the last is {store.head()[0]}")
    return found[0] | ({"answered": found[1]} if found[1:] else {})


def _whole(entry: Entry, body: str | None) -> Values:
    if body is not None and (not isinstance(body, str) or sha256(body) != entry.body):
        raise proof.Broken(f"the body of entry {entry.seq} was changed")
    shown = {name: value for name, value in vars(entry).items() if value is not None}
    content = body if body is None or entry.kind in TEXT_KINDS else json.loads(body)
    return {"seq": entry.seq} | shown | {"content": content}


def checkpoint(home: Home, now: datetime) -> Checkpoint:
    with open_store(home) as store:
        return Checkpoint.sign(proof.signing_key(home.secret("governor")), store.synced_head(), now)


@dataclass(frozen=True)
class Verified:
    entries: int
    head: str
    pruned: int
    checkpoint: Checkpoint | None

    def lines(self) -> Iterator[str]:
        yield f"The ledger is whole: {self.entries} entries, ending in {self.head}"
        if (kept := self.checkpoint) is not None:
            yield f"It still has all that the checkpoint of {kept.time} had: {kept.seq} entries."
        if self.pruned:
            yield f"It records that bodies were pruned, up to entry {self.pruned}."


def verify(home: Home, kept: str | None, progress: Callable[[int, int], None]) -> Verified:
    """`kept` is a checkpoint's text. `progress` is told how many entries, of how many."""
    with open_store(home) as store, store.snapshot():
        signed = None
        if kept is not None:
            signed = Checkpoint.read(kept, proof.signing_key(home.secret("governor")))
        total, pruned = store.head()[0], store.pruned()

        def chain() -> Iterator[tuple[Entry, str | None]]:
            for done, each in enumerate(store.chain()):
                if not done % _ENTRIES_A_REPORT:
                    progress(done, total)
                yield each

        return Verified(*proof.verify(chain(), pruned, signed), pruned, signed)
