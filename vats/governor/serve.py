"""Puts a governor together from its folder."""

from collections.abc import Callable, Mapping
from contextvars import Context
from datetime import datetime
from pathlib import Path

import trio

from vats.errors import FenceError
from vats.files import secret_in
from vats.governor.asks import Asks
from vats.governor.doors import GovernorVat
from vats.governor.journal import Journal
from vats.governor.keys import Keys
from vats.governor.meter import Meter, Rate
from vats.governor.office import Office
from vats.governor.owner import Owner
from vats.governor.scripts import Scripts
from vats.governor.standing import Standing
from vats.governor.things import Things
from vats.keys.webkey import Webkey
from vats.ledger.ledger import Ledger
from vats.ledger.reserve import Reserve
from vats.ledger.sqlite import SqliteStore


def open_governor(
    folder: Path,
    store: Path,
    sockets: Path,
    makers: Mapping[str, Webkey],
    clock: Callable[[], datetime],
    nursery: trio.Nursery,
    patience: float,
    ask_seconds: float,
    rate: Rate,
) -> GovernorVat:
    """Its connections and its ledger's writer last as long as `nursery`."""
    secret = secret_in(folder)
    if any(folder.glob("things/*.json")) and not (store.exists() and store.stat().st_size):
        raise FenceError(
            f"{store} is missing or empty, and without it revoked keys would work again;"
            " put it back, or start a new home"
        )
    ledger = Ledger(lambda: SqliteStore(store, create=True), Reserve(store.with_name("reserve")))
    nursery.start_soon(ledger.keep_writing)
    things = Things(folder / "things", str(sockets), nursery, patience)
    scripts = Scripts(folder / "scripts", nursery)
    standing, meter = Standing(ledger, clock), Meter(rate)
    keys = Keys(secret, things, scripts, ledger, standing, meter, clock)
    asks = Asks(ledger, standing, meter, clock, ask_seconds, nursery)
    office = Office(keys, standing, asks, meter, ledger, scripts, clock)
    # In a context of its own, or it would count against the borrower whose call came first.
    things.journal_of = lambda thing: Context().run(
        Journal(office, ["note"], thing.name, thing.id).exported
    )
    return GovernorVat(office, Owner(office, things, makers))
