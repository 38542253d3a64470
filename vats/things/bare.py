"""A bare vat: sturdy refs to things, with no rules and no record."""

import copy
import json
import secrets
import shutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from vats.errors import SUPERSEDED, Failed, Superseded
from vats.files import private_folder, write_private
from vats.interfaces import Interface, Method, Values
from vats.keys import identifiers
from vats.keys.macaroon import Macaroon, MalformedToken
from vats.rpc import schemas
from vats.rpc.capability import Capability
from vats.rpc.dispatch import Handler, export_handler, methods_of
from vats.rpc.quotas import PeerQuota
from vats.tasks import Latch
from vats.things.options import Changeable, Detailed, Details
from vats.views import UndoStep


class Changing(Protocol):
    """A thing whose methods can change under us. See `Vat.offer`."""

    async def offer(self) -> Interface: ...

    async def accept(self, interface_id: int) -> None: ...


@dataclass(frozen=True)
class Served:
    """One thing, as a bare vat serves it."""

    interface: Interface
    target: object  # A `Handler`, or an object for vats.rpc.dispatch.methods_of.
    take_journal: Callable[[Capability], None] | None = None  # Called at each `Vat.claim`.
    base: str = ""  # See `Description.base`.
    changing: Changing | None = None

    @property
    def handler(self) -> Handler:
        return self.target if callable(self.target) else methods_of(self.target)


class Kind(Protocol):
    """All the things of one kind in a vat. Each has a name, and a facet's is `name/facet/id`."""

    def make(self, name: str, needs: Sequence[str]) -> Awaitable[None] | None:
        """Make the thing, durably. If it exists, it only takes up the new `needs`."""

    def find(self, name: str) -> Served | None: ...

    def remove(self, name: str) -> None:
        """Forget the thing, if it exists."""


@runtime_checkable
class Undoable(Protocol):
    """A kind whose things keep a `History`. See `Maker.undo`."""

    async def undo(self, name: str, loans: Sequence[str], dry_run: bool) -> list[UndoStep]: ...


def bare_token(secret: bytes, kind: str, name: str = "") -> str:
    """The token of a thing; with no name, that of its kind's `Maker`."""
    return Macaroon.mint(secret, identifiers.BARE + f"{kind}/{name}".encode()).token()


def bare_mark(secret: bytes, kind: str, name: str) -> str:
    """The mark that a governor gives the thing: see `Description.mark`."""
    return Macaroon.parse(bare_token(secret, kind, name)).loan_id


def described(interface: Interface) -> Values:
    return {"interfaceId": interface.id, "nodes": interface.nodes}


class BareVat:
    def __init__(self, secret: bytes, kinds: Mapping[str, Kind]) -> None:
        self._secret, self._kinds = secret, kinds
        self._claims: dict[tuple[str, str, str], _Claims] = {}
        self._quota: PeerQuota | None = None

    def for_peer(self, quota: PeerQuota, *, is_local: bool) -> "BareVat":
        own = copy.copy(self)
        own._quota = quota
        return own

    async def restore(self, token: str) -> Capability:
        served = self._find(*self._name(token))
        return export_handler(served.interface, served.handler)

    async def describe(self, token: str) -> Values:
        served = self._find(*self._name(token))
        return described(served.interface) | {"base": served.base}

    async def offer(self, token: str) -> Values:
        served = self._find(*self._name(token))
        return described(await served.changing.offer() if served.changing else served.interface)

    async def accept(self, token: str, interface_id: int) -> None:
        if (changing := self._find(*self._name(token)).changing) is not None:
            await changing.accept(interface_id)

    async def governor(self, token: str) -> Capability:
        raise Failed("no governor stands before this thing; `fence add` puts one there")

    async def claim(self, token: str, holder: str, journal: Capability | None) -> Capability:
        kind, name = self._name(token)
        served = self._find(kind, name)
        claims = self._claims.setdefault((kind, name, holder), _Claims())
        return await claims.renew(served, journal)

    async def facet(self, token: str, facet: str) -> str:
        kind, name = self._name(token)
        part = f"{name}/{facet}/{secrets.token_hex(4)}"
        if not facet.isidentifier() or self._kinds[kind].find(part) is None:
            raise Failed(f"a {self._find(kind, name).interface.name} has no {facet}")
        return bare_token(self._secret, kind, part)

    def _name(self, token: str) -> tuple[str, str]:
        try:
            macaroon = Macaroon.parse(token)
        except MalformedToken:
            raise Failed("no such thing") from None
        # Nothing here could apply a caveat's rules, so a token with one is no token.
        if macaroon.verified(self._secret) == []:
            kind, _, name = (
                macaroon.identifier.removeprefix(identifiers.BARE).decode().partition("/")
            )
            if kind in self._kinds:
                if self._quota is not None:
                    self._quota.admit(None)  # A governor brings all borrowers on one connection.
                return kind, name
        raise Failed("no such thing")

    def _find(self, kind: str, name: str) -> Served:
        if not name:
            maker = _Maker(self._secret, kind, self._kinds[kind], self._name, self._claims)
            return Served(schemas.builtin("Maker"), maker)
        if (served := self._kinds[kind].find(name)) is None:
            raise Failed("no such thing")
        return served


@dataclass(frozen=True)
class _Maker:
    """The schema's `Maker`, for one kind."""

    secret: bytes
    kind_name: str
    kind: Kind
    name_of: Callable[[str], tuple[str, str]]
    claims: Mapping[tuple[str, str, str], "_Claims"]

    async def make(self, needs: list[str]) -> str:
        name = secrets.token_hex(8)
        if (making := self.kind.make(name, needs)) is not None:
            await making
        return bare_token(self.secret, self.kind_name, name)

    async def details(self, token: str) -> Values:
        found = self._details(self._own(token))
        data = found.data.about if found.data.files else ""
        params = {name: each.param for name, each in found.options.declared().items()}
        return {
            "options": found.options.text(),
            "data": data,
            "place": found.place,
            "private": [name for name, param in params.items() if param.is_private],
            "holds": [name for name, param in params.items() if param.holds],
            "usedBy": list(found.used_by),
            "unaccepted": list(found.unaccepted),
        }

    async def change(self, token: str, options: str, needs: list[str]) -> None:
        name, new = self._own(token), json.loads(options)
        old = self._details(name).options
        if not isinstance(self.kind, Changeable) or not new or old.present().keys() != new.keys():
            raise Failed("those are not its options")
        claims = [each for key, each in self.claims.items() if key[:2] == (self.kind_name, name)]
        for each in claims:
            await each.drained()
        try:
            await self.kind.change(name, replace(old, **new), needs)
        finally:
            if (served := self.kind.find(name)) is not None:
                for each in claims:
                    each.serve(served)

    async def undo(self, token: str, loans: list[str], dry_run: bool) -> Values:
        if not (name := self._own(token)) or not isinstance(self.kind, Undoable):
            return {"able": False}
        steps = [
            {
                "entry": each.entry,
                "what": each.what,
                "undone": each.undone,
                "whyLeft": each.why_left,
            }
            for each in await self.kind.undo(name, loans, dry_run)
        ]
        return {"able": True, "steps": steps}

    async def remove(self, token: str, keep_in: str = "") -> None:
        if not (name := self._own(token)):
            return
        try:
            for kept_as, file in self._details(name).data.files.items() if keep_in else ():
                target = private_folder(Path(keep_in)) / kept_as
                if isinstance(file, bytes):
                    write_private(target, file)
                else:
                    shutil.move(file, target)
        except OSError as error:
            raise Failed(f"its data cannot be kept in {keep_in}: {error.strerror}") from None
        self.kind.remove(name)

    def _own(self, token: str) -> str:
        """The name of a thing of this kind that exists, or else empty."""
        kind_name, name = self.name_of(token)
        is_ours = kind_name == self.kind_name and name and "/" not in name
        return name if is_ours and self.kind.find(name) is not None else ""

    def _details(self, name: str) -> Details:
        return self.kind.details(name) if name and isinstance(self.kind, Detailed) else Details()


class _Claims:
    """One holder's claims on one thing. Only the latest works; see `Vat.claim`."""

    _handle: Handler

    def __init__(self) -> None:
        self._latest = 0
        self._running: set[Latch] = set()
        self._journal: Capability | None = None

    def serve(self, served: Served) -> None:
        self._handle = served.handler
        if served.take_journal is not None and self._journal is not None:
            served.take_journal(self._journal)

    async def drained(self) -> None:
        for call in list(self._running):
            await call.wait()

    async def renew(self, served: Served, journal: Capability | None = None) -> Capability:
        mine = self._latest = self._latest + 1
        self._journal = journal
        self.serve(served)
        await self.drained()

        async def handle_while_latest(method: Method, args: Values) -> Mapping[str, object]:
            if mine != self._latest:
                raise Superseded(SUPERSEDED)
            self._running.add(done := Latch())
            try:
                return await self._handle(method, args)
            finally:
                self._running.discard(done)
                done.open()

        return export_handler(served.interface, handle_while_latest, gives_itself=False)
