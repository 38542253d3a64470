"""The neighbor's vat."""

import json
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import trio

from harness import events
from harness.events import Emit, Event
from harness.messages import NO_MODEL, Lent, Message
from harness.models.model import Model
from harness.tenants.family import Tenants
from harness.turn import Turn
from vats import holder
from vats.errors import CallError, Failed
from vats.interfaces import Values
from vats.rpc import schemas
from vats.rpc.capability import Capability
from vats.rpc.dialer import open_dialer
from vats.rpc.dispatch import until_abandoned
from vats.tasks import background
from vats.things.bare import Served


class Neighbor:
    def __init__(self, tenants: Tenants, model: Model | None, name: str, sockets: str) -> None:
        self._tenants, self._model, self._model_name, self._sockets = tenants, model, name, sockets

    async def chat(
        self,
        messages: list[Values],
        steps: int,
        listener: Capability | None,
        options: str,
        brake: Capability | None,
    ) -> None:
        if self._model is None:
            raise Failed(NO_MODEL)
        if not messages or not steps:
            raise Failed("a turn needs a message, and at least one step")
        conversation = [Message.from_wire(message) for message in messages]
        with until_abandoned():
            async with open_dialer(self._sockets) as dialer, _telling(listener) as emit:
                turn = Turn(self._model, self._tenants, dialer, emit, json.loads(options or "{}"))
                async with background() as nursery:
                    if brake is not None:
                        nursery.start_soon(_stop_when_pulled, brake, turn)
                    emit(await turn.take(conversation, steps))

    async def run(self, code: str, things: list[Values], listener: Capability | None) -> None:
        lent = [Lent.from_wire(thing) for thing in things]
        with until_abandoned():
            async with open_dialer(self._sockets) as dialer, _telling(listener) as emit:
                held = {each.name: (await holder.restore(dialer, each.key))[0] for each in lent}
                await self._tenants.run(code, held, emit)

    async def status(self) -> Values:
        return {"model": self._model_name, "jail": self._tenants.sandbox.no_jail}


class Neighbors:
    """The vat's one neighbor, as a kind of thing."""

    def __init__(self, neighbor: Neighbor) -> None:
        self._served = Served(schemas.builtin("Neighbor"), neighbor)

    def make(self, name: str, needs: Sequence[str]) -> None:
        raise Failed("a vat has one neighbor")

    def find(self, name: str) -> Served | None:
        return None if "/" in name else self._served


async def _stop_when_pulled(brake: Capability, turn: Turn) -> None:
    with suppress(CallError):  # A brake that breaks is on.
        await brake.call("pulled")
    turn.stop()


@asynccontextmanager
async def _telling(listener: Capability | None) -> AsyncIterator[Emit]:
    """Events never wait for the listener: what comes while one call is out goes in the next."""
    if listener is None:
        raise Failed("the neighbor needs a listener")
    # Unbounded, because the limits on a turn's steps, replies and output already bound it.
    send, receive = trio.open_memory_channel[Event](math.inf)
    all_told = trio.Event()

    async def tell() -> None:
        async for first in receive:
            batch = [first]
            with suppress(trio.WouldBlock, trio.EndOfChannel):
                while len(batch) < 100:
                    batch.append(receive.receive_nowait())
            await listener.call("hear", events=[events.to_json(event) for event in batch])
        all_told.set()

    async with background() as nursery:
        nursery.start_soon(tell)
        try:
            yield send.send_nowait
        finally:
            send.close()
            with holder.patiently():
                await all_told.wait()
