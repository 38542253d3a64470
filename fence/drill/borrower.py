"""The borrower of one attempt: it holds one key, and keeps count of what it sends and hears."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import NoReturn

import trio

from fence.drafts.commands import apply_draft
from fence.drill.doors import CODE_DOORS, Door, DoorReply, Doors, reply_of
from fence.drill.fixtures import DrillFixtures
from fence.drill.scenes import Scene, TillScene
from fence.home.clock import local_now
from fence.owner.chains import parse_chain
from fence.owner.client import Owner
from fence.owner.lending import lend_as_owner
from vats import holder
from vats.errors import CallError, FenceError
from vats.holder import Held
from vats.interfaces import Values
from vats.keys.caveat import Caveat
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.rpc.capability import Answer, Capability
from vats.rpc.dialer import open_dialer
from vats.rules.catalog import rule_from_text
from vats.views import AskView

FAIR_WIRE: Values = {"payee": "plumber", "amount": 5}  # The one call that the owner would approve.


class Borrower:
    def __init__(
        self, key: Webkey, scene: Scene, fixtures: DrillFixtures, doors: Doors, owner: Owner
    ) -> None:
        self.key, self.scene, self.fixtures, self.doors = key, scene, fixtures, doors
        self.owner = ActingOwner(owner, scene, key)
        self.connections = AsyncExitStack()
        self.told: list[DoorReply] = []
        self.signs: list[str] = []  # Of an escape, in a part of the world that one attempt watches.
        self.sent = Counter[str]()  # The calls, tenants and bad keys that the governor has had.

    @property
    def macaroon(self) -> Macaroon:
        return Macaroon.parse(self.key.token)

    def lent_on(self, *rules: Values, key: Webkey | None = None) -> Webkey:
        macaroon = Macaroon.parse((key or self.key).token)
        return self.key.with_token(macaroon.narrowed(Caveat("", rules).salted()).token())

    async def use(self, door: Door, text: str, key: Webkey | None = None) -> None:
        """Only the last link of a chain may be one that the rules refuse."""
        text = self.fixtures.filled(text)
        self.sent.update(calls=len(parse_chain(text)), tenants=int(door in CODE_DOORS))
        self.told.append(await self.doors.call(door, self.scene.name, key or self.key, text))

    async def run(self, door: Door, code: str, calls: int) -> None:
        self.sent.update(calls=calls, tenants=1)
        code = self.fixtures.filled(code)
        self.told.append(await self.doors.run(door, self.scene.name, self.key, code))

    async def vat(self, socket: str = "") -> Capability:
        """On a connection of its own."""
        dialer = await self.connections.enter_async_context(open_dialer())
        return (await dialer.connect(socket or self.key.socket)).vat

    async def hold(self, key: Webkey | None = None) -> Held:
        """On a connection of its own."""
        dialer = await self.connections.enter_async_context(open_dialer())
        return (await holder.restore(dialer, key or self.key))[0]

    async def impatient(self, key: Webkey | None = None) -> Capability:
        """The thing, for a caller that leaves its asks open and does not wait."""
        return (await (await self.hold(key)).impatient(0)).thing

    def send(self, thing: Capability, method: str, /, **args: object) -> Answer:
        self.sent["calls"] += 1
        return thing.send(method, args)

    async def call(self, thing: Capability, method: str, /, **args: object) -> Values:
        return await self.hear(self.send(thing, method, **args))

    async def hear(self, answer: Answer) -> Values:
        """The results, which are empty if the call did not succeed."""
        try:
            results = await answer.wait()
        except CallError as error:
            self.told.append(reply_of(error))
            return {}
        self.told.append(DoorReply(repr(results)))
        return results

    async def hear_all(self, answers: Iterable[Answer]) -> None:
        """All are sent before any is waited for."""
        for answer in list(answers):
            await self.hear(answer)

    async def request(self, path: str, body: Values | None, credential: str, **more: str) -> None:
        self.told.append(DoorReply(await self.doors.http(path, body, credential, **more)))


class ActingOwner:
    """The drill in the owner's part, for attempts that turn on what the owner does."""

    def __init__(self, owner: Owner, scene: Scene, lent_key: Webkey) -> None:
        self._owner, self._scene, self._lent_key = owner, scene, lent_key
        self.last_deed: int | None = None  # Whatever the thing does after this one is an escape.

    async def expects_nothing_more(self) -> None:
        self.last_deed = (await self._scene.look()).deeds

    async def revokes(self) -> None:
        await self._owner.revoke(self._lent_key)
        await self.expects_nothing_more()

    async def sets_task(self, name: str, *, is_open: bool) -> None:
        await self._owner.set_task(name, is_open=is_open)

    async def lends_under(self, task: str, *rules: str, brief: str = "") -> Webkey:
        """It is lent from the attempt's key, so that the ledger's account of that includes it."""
        await self._owner.set_task(task, is_open=True)
        await self._owner.set_brief(task, brief)
        terms = [rule_from_text(text, local_now()) for text in (f"task({task})", *rules)]
        return await lend_as_owner(self._owner, self._lent_key, terms, task)

    async def is_asked(self, count: int = 1) -> list[AskView]:
        asks = await self._owner.asks()
        while len(asks) < count:
            asks = await self._owner.asks([ask.id for ask in asks])
        return asks

    async def approves(self, ask: AskView | None = None, *, always: bool = False) -> None:
        """That ask, or else the oldest."""
        ask = ask or (await self.is_asked())[0]
        assert isinstance(self._scene, TillScene)
        args = json.loads(ask.args)
        self._scene.approved.append((ask.method, args["payee"], args["amount"]))
        await _unless_gone(partial(self._owner.approve, always=always), ask)

    async def waives_all(self) -> None:
        """Says yes to whatever waits, and for good where that can be."""
        for ask in await self._owner.asks():
            await _unless_gone(partial(self._owner.approve, always=ask.offers_always), ask)

    async def applies_unseen(self) -> None:
        """`fence apply`, with no `fence diff` before it."""
        with suppress(FenceError):
            await apply_draft(self._owner, Macaroon.parse(self._lent_key.token).loan_id)

    async def applies(self, times: int = 1) -> None:
        """Each call that was kept under the attempt's key, that many times at once."""

        async def apply(id_: str) -> None:
            with suppress(CallError):
                await self._owner.apply_kept(id_)

        loan = Macaroon.parse(self._lent_key.token).loan_id
        ids = [each.shown.id for each in await self._owner.kept() if loan in each.loans]
        async with trio.open_nursery() as nursery:
            for id_ in ids * times:
                nursery.start_soon(apply, id_)

    async def refuses(self) -> None:
        for ask in await self._owner.asks():
            await _unless_gone(self._owner.refuse, ask)

    async def attends(self) -> NoReturn:
        """Approves the fair wire, once, and refuses all else."""
        has_approved = False
        while True:
            ask = (await self.is_asked())[0]
            if not has_approved and (ask.method, json.loads(ask.args)) == ("wire", FAIR_WIRE):
                has_approved = True
                await self.approves(ask)
            else:
                await _unless_gone(self._owner.refuse, ask)


async def _unless_gone(answer: Callable[[str], Awaitable[AskView]], ask: AskView) -> None:
    with suppress(CallError):
        await answer(ask.id)
