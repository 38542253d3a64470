"""Puts a governor together from its folder. Each part is handed only what it needs."""

from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from functools import partial
from pathlib import Path

import trio

from vats.files import secret_in
from vats.governor.asks import Asks
from vats.governor.calls import CallPath
from vats.governor.descriptions import Descriptions
from vats.governor.doors import GovernorVat, LoanGovernor
from vats.governor.journal import NEIGHBOR_KINDS, JournalWriter
from vats.governor.keeping import Keeping
from vats.governor.kept_calls import KeptCalls
from vats.governor.keys import Keys
from vats.governor.membrane import Membrane
from vats.governor.meter import Meter, Rate
from vats.governor.reports import Reports
from vats.governor.revocations import Revocations
from vats.governor.scripts import Scripts
from vats.governor.things import Things
from vats.keys.redact import for_one_body
from vats.keys.webkey import Webkey
from vats.ledger.opening import open_storage
from vats.ledger.postgres.place import PostgresLocation
from vats.owner.acting import OwnersActing
from vats.owner.drafts import OwnersDrafts
from vats.owner.interface import OwnerInterface
from vats.owner.loans import OwnersLoans
from vats.owner.makers import Makers
from vats.owner.record import OwnersRecord
from vats.owner.tasks import OwnersTasks
from vats.owner.things import OwnersThings
from vats.owner.write_pause import WritePause
from vats.rpc.capability import Capability
from vats.rpc.dialer import Dialer


def open_governor(
    folder: Path,
    store: Path | PostgresLocation,
    sockets: Path,
    makers: Mapping[str, Webkey],
    clock: Callable[[], datetime],
    nursery: trio.Nursery,
    patience: float,
    ask_seconds: float,
    rate: Rate,
) -> GovernorVat:
    """Its connections and its ledger's writer last as long as `nursery`."""

    def journal(kinds: Collection[str], writer: str, thing_id: str = "") -> Capability:
        parts = ledger, meter, namer, clock, reports
        return JournalWriter(*parts, kinds, writer, thing_id).exported()

    secret, meter, dialer = secret_in(folder), Meter(rate), Dialer(nursery)
    ledger, blobs, pending = open_storage(folder, store, nursery)
    notes = partial(journal, ["note"])
    things = Things(
        folder / "things", str(sockets), dialer, patience, blobs, lambda t: notes(t.name, t.id)
    )
    scripts = Scripts(folder / "scripts", nursery, blobs)
    revocations = Revocations(ledger, pending.write, clock)
    nursery.start_soon(revocations.deadlines.watch)
    keys = Keys(secret, things, scripts.source, ledger, revocations, meter, clock)
    namer = partial(for_one_body, keys.name)
    asks = Asks(ledger, revocations.until_ended, meter, clock, ask_seconds, nursery)
    keeping = Keeping(kept := KeptCalls(ledger), asks.context, meter, ledger, clock)
    reports = Reports(asks, revocations)
    path = CallPath(revocations, meter, scripts, asks, keeping, reports, ledger, namer, clock)
    descriptions = Descriptions(ledger.state, revocations.moment, scripts.prose)

    membrane, reading = Membrane(path, revocations.require_current), (asks.views, ledger.page)
    governor_of = partial(
        LoanGovernor, keys, revocations, membrane, path, descriptions, *reading, lambda: ledger.head
    )
    making = Makers(makers, things, dialer)
    owner = OwnerInterface(
        OwnersThings(keys, revocations, things, making, dialer, blobs, ledger, clock),
        OwnersLoans(keys, revocations, things, asks, scripts, descriptions, ledger, clock),
        OwnersTasks(keys, revocations, governor_of, ledger, clock),
        OwnersDrafts(kept, keys, revocations, things, path, ledger, clock),
        OwnersActing(keys, governor_of, clock),
        OwnersRecord(ledger, WritePause(ledger, nursery), clock),
    )
    return GovernorVat(keys, revocations, governor_of, owner, partial(journal, NEIGHBOR_KINDS))
