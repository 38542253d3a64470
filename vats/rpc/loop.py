"""The little of an asyncio event loop that pycapnp needs, supplied by trio.

pycapnp asks for `call_soon` to turn the C++ (KJ) loop, `create_future` for promises,
`create_task` for incoming calls and `create_connection` for byte streams.

KJ objects belong to one thread: never hand a capability to another.
"""

import asyncio
import contextvars
import gc
import itertools
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import asynccontextmanager
from types import CoroutineType
from typing import Any, Protocol, TypeVar, cast

import capnp
import trio

from vats.tasks import background

log = logging.getLogger(__name__)
T = TypeVar("T")

_GC_SECONDS = 0.5
_FULL_GC_EVERY = 20


class Incoming(Protocol):
    async def run(self) -> None: ...


class _Promise(asyncio.Future[Any]):
    """The future behind `await promise`, waiting the trio way."""

    def __await__(self) -> Generator[Any, None, Any]:
        if not self.done():
            settled = trio.Event()
            self.add_done_callback(lambda _: settled.set())
            current_loop().drain()  # Sends the call now, and not a round of the scheduler later.
            try:
                yield from settled.wait().__await__()
            except BaseException:
                self.cancel()  # pycapnp then drops the promise, which tells the peer.
                raise
        return self.result()


class Loop:
    def __init__(self) -> None:
        self.nursery: trio.Nursery | None = None
        self._ready: deque[asyncio.Handle] = deque()
        self._unstarted: deque[Incoming] = deque()
        self._idle = trio.lowlevel.ParkingLot()
        self._draining = False
        self._after_drain: dict[Callable[[], None], None] = {}
        self._clean_context = contextvars.copy_context()

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, cast(Any, self), context)
        self._ready.append(handle)
        if not self._draining:
            self._idle.unpark()
        return handle

    def create_future(self) -> _Promise:
        return _Promise()

    def create_task(self, call: Any, **_: Any) -> Any:
        if isinstance(call, CoroutineType):  # A library has mistaken us for asyncio.
            call.close()
            raise RuntimeError("no asyncio event loop is running")
        if self.nursery is None:
            call.set_exception(Exception("the vat is stopping"))
        else:
            self._unstarted.append(call)
            # Any task may be turning the loop; its context variables must not reach the call.
            self._clean_context.run(self.nursery.start_soon, self._run_oldest_call)
        return call

    async def create_connection(self, make_protocol: Any, *_: Any, transport: Any) -> Any:
        transport.protocol = make_protocol()
        transport.protocol.connection_made(transport)
        return transport, transport.protocol

    def get_debug(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        log.error("%s", context["message"], exc_info=context.get("exception"))

    async def _run_oldest_call(self) -> None:
        # trio starts new tasks in no fixed order. Choosing the call only once the task is
        # running keeps calls starting in the order in which they arrived.
        await self._unstarted.popleft().run()
        if not self._unstarted:  # Otherwise their answers can all go in one write.
            self.drain()

    def after_drain(self, callback: Callable[[], None]) -> None:
        """Call it once, however often it is asked for, when no other callback is left."""
        self._after_drain[callback] = None
        if not self._draining:
            self._idle.unpark()

    def drain(self) -> None:
        """Run all queued callbacks. Calling this directly saves a trip through the scheduler."""
        self._draining = True
        while self._ready or self._after_drain:
            if not self._ready:
                self._after_drain.popitem()[0]()
            elif not (handle := self._ready.popleft()).cancelled():
                handle._run()  # Passes any exception to call_exception_handler().
        self._draining = False

    async def pump(self) -> None:
        while True:
            self.drain()
            await self._idle.park()


def current_loop() -> Loop:
    return cast(Loop, asyncio.get_running_loop())


async def _collect_garbage() -> None:
    for tick in itertools.count(1):
        await trio.sleep(_GC_SECONDS)
        gc.collect(1 if tick % _FULL_GC_EVERY else 2)


@asynccontextmanager
async def open_loop() -> AsyncIterator[None]:
    """Enable RPC for the block. Open it once, around the whole program."""
    if asyncio._get_running_loop() is not None:
        raise RuntimeError("an event loop is already open on this thread")
    loop = Loop()
    asyncio._set_running_loop(cast(asyncio.AbstractEventLoop, loop))
    kj_loop = capnp.kj_loop()
    await kj_loop.__aenter__()  # Never suspends.
    # Automatic collection runs on whichever thread happens to allocate, and freeing a
    # capability on a worker thread is fatal. Collect from a trio task instead.
    gc_was_enabled = gc.isenabled()
    gc.disable()
    try:
        async with background() as loop.nursery:
            loop.nursery.start_soon(loop.pump)
            loop.nursery.start_soon(_collect_garbage)
            yield
    finally:
        loop.nursery = None
        gc.collect()  # Free what we can while the KJ loop still exists.
        loop.drain()
        # pycapnp's exit awaits asyncio.gather(), which trio cannot await. Every call has
        # ended by now, so step it by hand; having no checkpoint, this survives cancellation.
        for _ in kj_loop.__aexit__(None, None, None).__await__():
            loop.drain()
        asyncio._set_running_loop(None)
        if gc_was_enabled:
            gc.enable()


def run(main: Callable[[], Awaitable[T]]) -> T:
    """Run a program that uses RPC."""

    async def inside_loop() -> T:
        async with open_loop():
            return await main()

    # Imported modules are never garbage, and skipping them makes each collection quick.
    gc.freeze()
    # Otherwise Ctrl-C can be raised in the middle of a callback from C++.
    return trio.run(inside_loop, restrict_keyboard_interrupt_to_checkpoints=True)
