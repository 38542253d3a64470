"""The things behind a governor.

Each is a private file, because it holds the thing's sturdy ref and the store must hold no key.
"""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from vats import holder
from vats.errors import STALE, Failed, FenceError
from vats.files import private_folder, write_private
from vats.governor.thing_queue import ThingQueue
from vats.interfaces import Interface, Values
from vats.judge.loans import Loan, read_loan
from vats.keys.macaroon import Macaroon, MalformedToken
from vats.keys.webkey import Webkey
from vats.ledger.entries import sha256
from vats.ledger.stored_blobs import StoredBlobs
from vats.rpc import schemas
from vats.rpc.capability import Capability
from vats.rpc.dialer import Dialer, SturdyCapability
from vats.rules.binding import Lost


@dataclass(eq=False)
class Thing:
    """A bare vat's thing, with the schema that was pinned when the owner last accepted it."""

    id: str
    name: str
    ref: Webkey
    interface: Interface
    queue: ThingQueue
    mark: str
    base: str
    lost: Lost
    is_stale: bool = False  # It has been pinned again since.

    def loan(self, id_: str, caveat: bytes) -> Loan:
        return read_loan(id_, caveat, self.interface, self.base, self.lost)


class Things:
    def __init__(
        self,
        folder: Path,
        sockets: str,
        dialer: Dialer,
        patience: float,
        blobs: StoredBlobs,
        journal_of: Callable[[Thing], Capability],
    ) -> None:
        self._folder, self._sockets, self._dialer = private_folder(folder), sockets, dialer
        self._patience, self._blobs, self._journal_of = patience, blobs, journal_of
        self._by_id: dict[str, Thing] = {}
        self._by_mark: dict[str, Thing] = {}
        for path in self._folder.glob("*.json"):
            try:
                self._load(path)
            except (ValueError, KeyError, TypeError, FenceError):
                raise FenceError(f"{path} is damaged; put it back, or remove it") from None

    def get(self, id_: str) -> Thing | None:
        return self._by_id.get(id_)

    def all(self) -> list[Thing]:
        return list(self._by_id.values())

    def interfaces_of(self, name: str) -> list[Interface]:
        return [thing.interface for thing in self._by_id.values() if thing.name == name]

    def behind(self, ref: Webkey) -> Thing | None:
        """The thing that this sturdy ref already stands for."""
        return self._by_mark.get(_mark(ref))

    def add(self, name: str, ref: Webkey, interface: Interface, schema: Values, base: str) -> Thing:
        """`schema` is what `StoredBlobs` gave for the interface."""
        stored = {"name": name, "interface": interface.id, "base": base} | schema
        return self._keep(secrets.token_hex(8), ref, stored)

    def pin(self, thing: Thing, ref: Webkey, interface: Interface, schema: Values) -> None:
        if (ref, interface) != (thing.ref, thing.interface):
            lost = thing.lost.after(thing.interface, interface)
            stored = {"name": thing.name, "interface": interface.id, "base": thing.base} | schema
            self._keep(
                thing.id, ref, stored | {"lost": [sorted(lost.arguments), sorted(lost.results)]}
            )
            thing.is_stale = True

    def _keep(self, id_: str, ref: Webkey, stored: Values) -> Thing:
        stored |= {"ref": ref.stored(self._sockets)}
        path = self._folder / f"{id_}.json"
        write_private(path, json.dumps(stored).encode())
        return self._load(path)

    def remove(self, thing: Thing) -> None:
        (self._folder / f"{thing.id}.json").unlink(missing_ok=True)
        self._by_id.pop(thing.id, None)
        self._by_mark.pop(thing.mark, None)

    def _load(self, path: Path) -> Thing:
        stored = json.loads(path.read_bytes())
        ref = Webkey.from_stored(stored["ref"], self._sockets)
        interface = schemas.from_nodes(stored["interface"], self._blobs.schema(stored))

        async def claim(vat: Capability) -> Capability:
            if thing.is_stale:
                raise Failed(STALE)
            args = {"token": ref.token, "holder": path.stem, "journal": self._journal_of(thing)}
            answer = vat.send("claim", args)
            return await holder.restored(answer, interface)

        queue = ThingQueue(SturdyCapability(self._dialer, ref.socket, claim), self._patience)
        base = stored.get("base", "")
        lost = Lost(*(frozenset(map(tuple, names)) for names in stored.get("lost", ())))
        thing = Thing(path.stem, stored["name"], ref, interface, queue, _mark(ref), base, lost)
        self._by_id[thing.id] = self._by_mark[thing.mark] = thing
        return thing


def _mark(ref: Webkey) -> str:
    """A macaroon has many spellings, and so has its socket's path. Other tokens are opaque."""
    try:
        return Macaroon.parse(ref.token).loan_id
    except MalformedToken:
        return sha256(ref.reveal())
