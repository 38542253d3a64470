"""The governor's dealings with its makers: making, changing and removing their things."""

import json
from collections.abc import Mapping
from contextlib import suppress

from vats import holder
from vats.errors import Failed
from vats.governor.things import Thing, Things
from vats.interfaces import Values, suggest
from vats.keys import identifiers
from vats.keys.macaroon import Macaroon, MalformedToken
from vats.keys.webkey import Webkey
from vats.rpc import schemas
from vats.rpc.capability import Capability
from vats.rpc.dialer import Dialer


class Makers:
    """It knows a kind only by its name and the sturdy ref of its `Maker`."""

    def __init__(self, refs: Mapping[str, Webkey], things: Things, dialer: Dialer) -> None:
        self._refs, self._things, self._dialer = refs, things, dialer

    async def make(self, kind: str, needs: list[str]) -> Webkey:
        if (ref := self._refs.get(kind)) is None:
            raise Failed(f"there is no kind of thing {kind!r}; {suggest(kind, self._refs)}")
        return ref.with_token((await holder.make(await self._maker(kind), needs=needs))["token"])

    async def details(self, thing: Thing) -> Values:
        """The schema's `Details`, with a name in place of each key that the thing holds."""
        found, users = await self._details(thing), []
        names = {option: name for option, (_, name) in self._held(found).items()}
        for each in self._things.all():
            if self._kind_of(each) in found["usedBy"]:
                held = self._held(await self._details(each)).values()
                users += [each.name] if any(other is thing for other, _ in held) else []
        options = json.dumps(json.loads(found["options"]) | names)
        return found | {"options": options, "kind": self._kind_of(thing), "users": users}

    async def change(self, thing: Thing, options: str, needs: list[str]) -> None:
        maker = await self._maker(self._kind_of(thing))
        args = {"token": thing.ref.token, "options": options, "needs": needs}
        with holder.patiently(holder.MAKING_SECONDS, acts=True):
            await maker.send("change", args).wait()

    async def undo(self, thing: Thing, loans: list[str], dry_run: bool) -> Values:
        if not (kind := self._kind_of(thing)):
            return {"able": False, "steps": []}
        maker, args = await self._maker(kind), {"loans": loans, "dryRun": dry_run}
        with holder.patiently(holder.MAKING_SECONDS, acts=not dry_run):
            return await maker.send("undo", args | {"token": thing.ref.token}).wait()

    async def remove(self, thing: Thing, keep_in: str) -> None:
        if kind := self._kind_of(thing):
            maker = await self._maker(kind)
            await holder.ask(maker, "remove", token=thing.ref.token, keepIn=keep_in)

    async def _maker(self, kind: str) -> Capability:
        ref = self._refs[kind]
        vat = (await self._dialer.connect(ref.socket)).vat
        answer = vat.send("restore", {"token": ref.token})
        return await holder.restored(answer, schemas.builtin("Maker"))

    async def _details(self, thing: Thing) -> Values:
        if not (kind := self._kind_of(thing)):
            return {"options": "{}", "private": [], "holds": [], "usedBy": []}
        found = await holder.ask(await self._maker(kind), "details", token=thing.ref.token)
        return dict(found["details"])

    def _kind_of(self, thing: Thing) -> str:
        """Empty if no maker of ours made it."""
        for kind, ref in self._refs.items():
            if ref.socket == thing.ref.socket and _identifier(thing.ref).startswith(
                _identifier(ref)
            ):
                return kind
        return ""

    def _held(self, details: Values) -> dict[str, tuple[Thing | None, str]]:
        options = json.loads(details["options"])
        return {option: self._behind(options[option].encode()) for option in details["holds"]}

    def _behind(self, identifier: bytes) -> tuple[Thing | None, str]:
        """The thing that a key leads to, by a facet or through us, and what to call that key."""
        for each in self._things.all():
            if identifier.startswith(_identifier(each.ref) + b"/"):
                return each, each.name
            if (identifier + b":").startswith(identifiers.THING + f"{each.id}:".encode()):
                return each, f"a loan of {each.name}"
        return None, "one that is removed, or elsewhere"


def _identifier(ref: Webkey) -> bytes:
    with suppress(MalformedToken):
        return Macaroon.parse(ref.token).identifier
    return b""
