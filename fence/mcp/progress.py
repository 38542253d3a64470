"""Telling a client, as progress, that its call waits for the owner."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio
from mcp.server.session import ServerSession

from vats.tasks import background

_AGAIN_SECONDS = 5
# With no id to approve: a client could put any call beside one.
MESSAGE = "Waiting for the owner's approval: see `fence asks`"


@asynccontextmanager
async def reporting(session: ServerSession) -> AsyncIterator[Callable[[], None]]:
    """Gives a function to call whenever the call is seen waiting."""
    seen, heard = trio.open_memory_channel[None](math.inf)

    async def report() -> None:
        count, due = 0, -math.inf
        async for _ in heard:
            if trio.current_time() >= due:
                count, due = count + 1, trio.current_time() + _AGAIN_SECONDS
                await session.report_progress(count, message=MESSAGE)

    async with background() as nursery:
        nursery.start_soon(report)
        yield lambda: seen.send_nowait(None)
