"""Small additions to trio: a nursery of helpers, and cheap locks and events."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def background() -> AsyncIterator[trio.Nursery]:
    """Tasks started here are cancelled when the block ends.

    A lone error leaves as itself and not in a group, so that `except Refused` works round it.
    """
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
        raise error from error.__cause__


class Pulse:
    """Wakes whoever is waiting. Test a condition and then wait, with no `await` between."""

    def __init__(self) -> None:
        self._waiting = trio.lowlevel.ParkingLot()

    def send(self) -> None:
        if self._waiting:
            self._waiting.unpark_all()

    async def wait(self) -> None:
        await self._waiting.park()


class Latch:
    """trio's Event, for the path of every call: it costs next to nothing unless someone has to
    wait, and waiting when it is open is no checkpoint."""

    is_open = False
    _waiting: trio.lowlevel.ParkingLot | None = None

    def open(self) -> None:
        self.is_open = True
        if self._waiting is not None:
            self._waiting.unpark_all()

    async def wait(self) -> None:
        if not self.is_open:
            if self._waiting is None:
                self._waiting = trio.lowlevel.ParkingLot()
            await self._waiting.park()


class Turn:
    """A first-come, first-served lock. Unlike trio's, taking it when it is free is no checkpoint,
    which saves a round of the scheduler on every call."""

    def __init__(self) -> None:
        self._taken = False
        self._queue = trio.lowlevel.ParkingLot()

    async def take(self) -> None:
        if self._taken:
            await self._queue.park()
        self._taken = True

    def give_back(self) -> None:
        # Straight to the next, so none can cut in.
        self._taken = bool(self._queue and self._queue.unpark())

    __aenter__ = take

    async def __aexit__(self, *_: object) -> None:
        self.give_back()


class Turns:
    """Turns that are held until the block ends, or are given back sooner. An AsyncExitStack would
    do, at several times the cost."""

    def __init__(self) -> None:
        self._held: list[Turn] = []

    async def take(self, turn: Turn) -> None:
        await turn.take()
        self._held.append(turn)

    def give_back(self) -> None:
        while self._held:
            self._held.pop().give_back()

    def __enter__(self) -> "Turns":
        return self

    def __exit__(self, *_: object) -> None:
        self.give_back()
