"""Small additions to trio: a nursery of helpers, a cheap fair lock, and a repeating event."""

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
        self._waiting.unpark_all()

    async def wait(self) -> None:
        await self._waiting.park()


class Turn:
    """A first-come, first-served lock. Unlike trio's, taking it when it is free is no checkpoint,
    which saves a round of the scheduler on every call."""

    def __init__(self) -> None:
        self._taken = False
        self._queue = trio.lowlevel.ParkingLot()

    async def __aenter__(self) -> None:
        if self._taken:
            await self._queue.park()
        self._taken = True

    async def __aexit__(self, *_: object) -> None:
        self._taken = bool(self._queue.unpark())  # Straight to the next, so none can cut in.
