"""Deleting old bodies, on the record."""

import json
from datetime import datetime

from vats.ledger.entries import Changes, Entry, timestamp
from vats.ledger.ledger import Ledger


async def prune(ledger: Ledger, before: str, now: datetime) -> dict[str, int]:
    """Gives the last entry that was old enough, and how many bodies went."""
    if not (through := await ledger.last_before(before)):
        return {"through": 0, "bodies": 0}
    entry = Entry("prune", timestamp(now), "", "")
    body = json.dumps({"before": before, "through": through})
    # It may use the reserve, since pruning is how room is made.
    await ledger.insist(Changes().add(entry, body)).written()
    return {"through": through, "bodies": await ledger.sweep(through)}
