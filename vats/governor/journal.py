"""The `Journal` interface: a way to add to the ledger that can neither read it nor pass for the
governor."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime

from vats.errors import Failed
from vats.governor.meter import Meter
from vats.governor.reports import Reports
from vats.interfaces import Values, suggest
from vats.keys.redact import Namer, redact
from vats.ledger.entries import TEXT_KINDS, Entry, timestamp
from vats.ledger.ledger import Ledger
from vats.rpc import schemas
from vats.rpc.capability import Capability
from vats.rpc.dispatch import export
from vats.rpc.plain import jsonable

NEIGHBOR_KINDS = ("tenant", "ending", "request", "answer", "intervention", "note")
_MOST_LOANS = 256


@dataclass(frozen=True)
class JournalWriter:
    ledger: Ledger
    meter: Meter
    namer: Callable[[], Namer]
    clock: Callable[[], datetime]
    reports: Reports
    kinds: Collection[str]
    writer: str
    thing_id: str = ""

    def exported(self) -> Capability:
        return export(schemas.builtin("Journal"), self)

    async def write(self, kind: str, body: str, loans: list[str]) -> int:
        if kind not in self.kinds:
            raise Failed(f"this journal takes no {kind!r:.40}; {suggest(kind, self.kinds)}")
        await self.meter.pay(f"journal/{self.thing_id or self.writer}", 1, len(body.encode()))
        entry = Entry(kind, timestamp(self.clock()), self.thing_id, "")
        if self.thing_id:
            entry.thing = self.writer
        else:
            entry.label = self.writer
        with self.ledger.or_refused():
            rows = filter(None, map(self.ledger.lookups.loan, loans[:_MOST_LOANS]))
            own = {row.id for row in rows if self.thing_id in ("", row.thing_id)}
            entry.about = json.dumps(sorted(own)) if own else None
            await self.ledger.append(entry, self._without_keys(kind, body), sync=False).written()
        return entry.seq

    async def progress(self, entry: int, report: Values | None) -> None:
        await self.reports.progress(self.thing_id, entry, report)

    async def ask(self, request: str) -> Values:
        await self.meter.pay(f"journal/{self.thing_id or self.writer}", 2, 2 * len(request))
        return await self.reports.ask(self.thing_id, request)

    def _without_keys(self, kind: str, body: str) -> str:
        name = self.namer()
        if kind in TEXT_KINDS:
            return redact(body, name)
        try:
            return json.dumps(jsonable(dict(json.loads(body).items()), name))
        except (ValueError, AttributeError, RecursionError):
            raise Failed(f"the body of a {kind} is a JSON object") from None
