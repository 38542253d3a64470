"""Puts a governor together from its folder."""

from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path

import trio

from vats.errors import FenceError
from vats.files import secret_in
from vats.governor.doors import GovernorVat, Office
from vats.governor.keys import Keys
from vats.governor.membrane import Membrane
from vats.governor.owner import Owner
from vats.governor.scripts import Scripts
from vats.governor.things import Things
from vats.keys.webkey import Webkey
from vats.ledger.ledger import Ledger
from vats.ledger.sqlite import SqliteStore


def open_governor(
    folder: Path,
    store: Path,
    sockets: Path,
    makers: Mapping[str, Webkey],
    clock: Callable[[], datetime],
    nursery: trio.Nursery,
    patience: float,
) -> GovernorVat:
    """Its connections and its ledger's writer last as long as `nursery`."""
    secret = secret_in(folder)
    if any(folder.glob("things/*.json")) and not (store.exists() and store.stat().st_size):
        raise FenceError(
            f"{store} is missing or empty, and without it revoked keys would work again;"
            " put it back, or start a new home"
        )
    ledger = Ledger(lambda: SqliteStore(store, create=True))
    nursery.start_soon(ledger.keep_writing)
    things = Things(folder / "things", str(sockets), nursery, patience)
    scripts = Scripts(folder / "scripts", nursery)
    keys = Keys(secret, things, scripts, ledger, clock)
    office = Office(keys, Membrane(keys, ledger, scripts, clock), ledger, scripts, clock)
    return GovernorVat(office, Owner(office, things, makers))
