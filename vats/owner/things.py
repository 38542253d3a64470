"""The owner's things: making, pinning, changing and removing them."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from vats import holder
from vats.changes import changes_between
from vats.errors import CallError, Failed
from vats.governor.key import VerifiedKey
from vats.governor.keys import Keys
from vats.governor.revocations import Revocations
from vats.governor.things import Thing, Things
from vats.interfaces import Values
from vats.keys.redact import redact
from vats.keys.webkey import Webkey
from vats.ledger.entries import Entry, timestamp
from vats.ledger.ledger import Ledger
from vats.ledger.stored_blobs import StoredBlobs
from vats.owner.makers import Makers
from vats.owner.options import difference
from vats.rpc.capability import Capability
from vats.rpc.dialer import Dialer
from vats.rpc.plain import to_json


@dataclass
class OwnersThings:
    _keys: Keys
    _revocations: Revocations
    _things: Things
    _makers: Makers
    _dialer: Dialer
    _blobs: StoredBlobs
    _ledger: Ledger
    _clock: Callable[[], datetime]

    async def things(self) -> list[str]:
        return sorted({thing.name for thing in self._things.all()})

    async def make(self, kind: str, name: str, needs: list[str]) -> str:
        return await self._add(name, await self._makers.make(kind, needs))

    async def add(self, name: str, key: str) -> str:
        return await self._add(name, Webkey.parse(key))

    async def offer(self, token: str) -> Values:
        ref = self._owner_key(token).thing.ref
        offered = (await holder.describe(await self._vat(ref), ref.token, "offer")).interface
        return {"interfaceId": offered.id, "nodes": offered.nodes}

    async def accept(self, token: str, interface_id: int) -> None:
        ref = self._owner_key(token).thing.ref
        await holder.ask(await self._vat(ref), "accept", token=ref.token, interfaceId=interface_id)
        await self._pin(token, ref)

    async def rebind(self, token: str, key: str) -> None:
        if self._things.behind(ref := Webkey.parse(key)) is not self._owner_key(token).thing:
            raise Failed("that sturdy ref is another thing's")
        await self._pin(token, ref)

    async def details(self, token: str) -> Values:
        return await self._makers.details(self._owner_key(token).thing)

    async def unaccepted(self) -> list[Values]:
        found = []
        for thing in self._things.all():
            if any(method.tool for method in thing.interface.methods.values()):
                with suppress(CallError):  # Its vat may be restarting.
                    methods = (await self._makers.details(thing)).get("unaccepted")
                    found += [{"thing": thing.name, "methods": methods}] if methods else []
        return found

    async def change(self, token: str, old: str, options: str, needs: list[str]) -> None:
        self._revocations.require_known(key := self._owner_key(token))
        # With its turn, so that the ledger shows which calls came before the change.
        async with key.thing.queue.turn:
            if old != (details := await self._makers.details(key.thing))["options"]:
                raise Failed("its options have been changed meanwhile; look at them again")
            if (before := json.loads(old)).keys() != (after := json.loads(options)).keys():
                raise Failed("those are not its options")
            change = difference(before, after, details["private"])
            await self._record(key.thing, {"change": change})
            try:
                await self._makers.change(key.thing, options, needs)
            except CallError as error:
                await self._record(key.thing, {"error": str(error)})
                raise
            await self._record(key.thing, {"changed": list(change)})

    async def undo(self, loans: list[str], dry_run: bool) -> Values:
        rows = [self._ledger.lookups.loan_starting(each) for each in loans]
        if len({row.thing_id for row in rows}) != 1:
            raise Failed("give loans of one thing")
        if (thing := self._things.get(rows[0].thing_id)) is None:
            return {"able": False}
        ids = [row.id for row in rows]
        if dry_run:
            return await self._makers.undo(thing, ids, dry_run=True)
        async with thing.queue.turn:
            await self._record(thing, {"undo": ids})
            try:
                found = await self._makers.undo(thing, ids, dry_run=False)
            except CallError as error:
                await self._record(thing, {"error": str(error)})
                raise
            undone = [step["entry"] for step in found["steps"] if step["undone"]]
            left = [step["entry"] for step in found["steps"] if step["whyLeft"]]
            await self._record(thing, {"undone": undone, "left": left})
        return found

    async def remove(self, token: str, keep_in: str = "") -> None:
        thing = self._owner_key(token).thing
        key = self._keys.owner_key(thing)
        await self._keys.revoke(key, "removed")
        await self._makers.remove(thing, keep_in)
        self._things.remove(thing)

    async def rotate(self, token: str) -> str:
        key = self._owner_key(token)
        await self._keys.revoke(key, "rotated")
        return self._keys.owner_key(key.thing).macaroon.token()

    async def facet(self, token: str, name: str) -> str:
        key = await self._keys.restore(token)
        if key.loans:
            raise Failed("a facet is ungoverned, so only the owner's key can have one")
        ref = key.thing.ref
        facet = await holder.ask(await self._vat(ref), "facet", token=ref.token, name=name)
        return ref.with_token(facet["token"]).reveal()

    async def _add(self, name: str, ref: Webkey) -> str:
        found = await self._bare(ref)
        schema = await self._blobs.keep_schema(found.interface.nodes)
        if (thing := self._things.behind(ref)) is None:
            thing = self._things.add(redact(name), ref, found.interface, schema, found.base)
            await self._record(thing, {"interface": found.interface.name})
        elif ref.remote and thing.ref.remote and ref.remote.pin == thing.ref.remote.pin:
            # The same vat, which may have moved.
            schema = await self._blobs.keep_schema(thing.interface.nodes)
            self._things.pin(self._things.behind(ref) or thing, ref, thing.interface, schema)
        return self._keys.owner_key(thing).macaroon.token()

    async def _bare(self, ref: Webkey) -> holder.Description:
        description = await holder.describe(await self._vat(ref), ref.token)
        if description.governed:
            raise Failed("that key already leads to a governor")
        return description

    async def _pin(self, token: str, ref: Webkey) -> None:
        interface, thing = (await self._bare(ref)).interface, self._owner_key(token).thing
        schema = await self._blobs.keep_schema(interface.nodes)
        if changes := changes_between(thing.interface, interface):
            await self._record(thing, {"interface": interface.name, "changes": changes})
        self._things.pin(self._owner_key(token).thing, ref, interface, schema)

    async def _vat(self, ref: Webkey) -> Capability:
        return (await self._dialer.connect(ref.socket)).vat

    async def _record(self, thing: Thing, body: Values) -> None:
        entry = Entry("thing", timestamp(self._clock()), thing.id, thing.name)
        await self._ledger.append(entry, to_json(body)).written()

    def _owner_key(self, token: str) -> VerifiedKey:
        """A stale one will do, so that what failed half way can be done again."""
        if (key := self._keys.genuine(token)).loans:
            raise Failed("that takes the owner's key, and this one is lent")
        return key
