"""Telling a client of its call's progress: that it waits for the owner, and what its thing says."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio
from mcp.server.session import ServerSession

from vats.tasks import background
from vats.views import Progress

_AGAIN_SECONDS = 5
_MOST_UNSENT = 256
_FLUSH_SECONDS = 2
# With no id to approve: a client could put any call beside one.
MESSAGE = "Waiting for the owner's approval: see `fence asks`"


class Reporter:
    def __init__(self) -> None:
        self.made, self.unsent = trio.open_memory_channel[Progress](_MOST_UNSENT)
        self._waits, self._due = 0, -math.inf

    def waits(self) -> None:
        """Whenever the call is seen waiting."""
        if trio.current_time() >= self._due:
            self._waits, self._due = self._waits + 1, trio.current_time() + _AGAIN_SECONDS
            self._put(Progress(self._waits, 0, MESSAGE))

    def hear(self, report: Progress | None) -> None:
        """Progress has to rise, so the thing's goes on from where the waiting left off."""
        if report is not None:
            total = report.total and report.total + self._waits
            self._put(Progress(report.progress + self._waits, total, report.message))

    def _put(self, report: Progress) -> None:
        with suppress(trio.WouldBlock, trio.ClosedResourceError):
            self.made.send_nowait(report)


@asynccontextmanager
async def reporting(session: ServerSession) -> AsyncIterator[Reporter]:
    """What is reported inside the block goes out before the answer."""
    reporter, sent = Reporter(), trio.Event()

    async def send() -> None:
        async for each in reporter.unsent:
            await session.report_progress(each.progress, each.total or None, each.message or None)
        sent.set()

    async with background() as nursery:
        nursery.start_soon(send)
        yield reporter
        reporter.made.close()
        with trio.move_on_after(_FLUSH_SECONDS):
            await sent.wait()
