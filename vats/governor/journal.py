"""The `Journal` interface: a way to add to the ledger that can neither read it nor pass for the
governor."""

import json
from collections.abc import Collection

from vats.errors import Failed
from vats.governor.office import Office
from vats.interfaces import suggest
from vats.keys.redact import redact
from vats.ledger.entries import TEXT_KINDS, Entry, StoreError, timestamp
from vats.rpc import schemas
from vats.rpc.capability import Capability
from vats.rpc.dispatch import export
from vats.rpc.plain import jsonable

NEIGHBOR_KINDS = ("tenant", "ending", "request", "answer", "intervention", "note")
_MOST_LOANS = 256


class Journal:
    def __init__(
        self, office: Office, kinds: Collection[str], writer: str, thing_id: str = ""
    ) -> None:
        self._office, self._kinds, self._writer, self._thing_id = office, kinds, writer, thing_id

    def exported(self) -> Capability:
        return export(schemas.builtin("Journal"), self)

    async def write(self, kind: str, body: str, loans: list[str]) -> int:
        office = self._office
        if kind not in self._kinds:
            raise Failed(f"this journal takes no {kind!r:.40}; {suggest(kind, self._kinds)}")
        await office.meter.pay(f"journal/{self._thing_id or self._writer}", 1, len(body.encode()))
        entry = Entry(kind, timestamp(office.clock()), self._thing_id, "")
        if self._thing_id:
            entry.thing = self._writer
        else:
            entry.label = self._writer
        try:
            rows = filter(None, map(office.ledger.lookups.loan, loans[:_MOST_LOANS]))
            own = {row.id for row in rows if self._thing_id in ("", row.thing_id)}
            entry.about = json.dumps(sorted(own)) if own else None
            await office.ledger.append(entry, self._without_keys(kind, body), sync=False).written()
        except StoreError:
            raise office.standing.cannot_record() from None
        return entry.seq

    def _without_keys(self, kind: str, body: str) -> str:
        name = self._office.keys.namer()
        if kind in TEXT_KINDS:
            return redact(body, name)
        try:
            return json.dumps(jsonable(dict(json.loads(body).items()), name))
        except (ValueError, AttributeError, RecursionError):
            raise Failed(f"the body of a {kind} is a JSON object") from None
