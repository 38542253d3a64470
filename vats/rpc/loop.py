"""The little of an asyncio event loop that pycapnp needs, supplied by trio.

pycapnp asks for `call_soon` to turn the C++ (KJ) loop, `create_future` for promises,
`create_task` for incoming calls and `create_connection` for byte streams. Only pycapnp is
shown this loop: to every other library, asyncio has none running, which is the truth.

KJ objects belong to one thread: never hand a capability to another.
"""

import asyncio
import contextvars
import functools
import gc
import itertools
import logging
import operator
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeVar

import capnp
import trio

from vats.tasks import background

log = logging.getLogger(__name__)
T = TypeVar("T")

_GC_SECONDS = 0.5
_FULL_GC_EVERY = 20
_CALLS_A_TASK = 32  # Calls that never wait must not keep other tasks from running.


class Incoming(Protocol):
    async def run(self) -> None: ...


class _Callback(list[Any]):
    """asyncio's Handle, less the context variables: a function and its arguments, or nothing once
    it is cancelled. A list is made and emptied without running any Python."""

    __slots__ = ()
    cancel = list.clear


class Promise:
    """What pycapnp takes for a future. It wakes its one waiter directly, where asyncio's future
    would go by way of a callback and an event."""

    kjpromise: Any  # Set by pycapnp. The call is cancelled when this is dropped.

    def __init__(self, loop: "Loop") -> None:
        self._loop = loop
        self._outcome: tuple[Any, Exception | None] | None = None
        self._wake: Callable[[], object] | None = None
        self._is_cancelled = False

    def cancelled(self) -> bool:
        return self._is_cancelled

    def add_done_callback(self, _: object) -> None:
        """pycapnp's only one drops a cancelled call, which `_give_up` does."""

    def set_result(self, response: object) -> None:
        self._settle(response, None)

    def set_exception(self, error: Exception) -> None:
        self._settle(None, error)

    def _settle(self, response: object, error: Exception | None) -> None:
        self._outcome = response, error
        if self._wake is not None:
            self._wake()
            self._wake = None

    def result(self) -> Any:
        assert self._outcome is not None
        response, error = self._outcome
        if error is not None:
            raise error
        return response

    def then(self, callback: Callable[["Promise"], None]) -> None:
        # Not from inside C++, where letting go of the promise would be fatal.
        self._wake = functools.partial(self._loop.call_soon, callback, self)

    def __await__(self) -> Generator[Any, None, Any]:
        return self._wait().__await__()

    async def _wait(self) -> object:
        self._loop.newest = None
        if self._outcome is not None:
            return self.result()
        self._loop.hurry()
        if self._outcome is None:
            self._wake = functools.partial(trio.lowlevel.reschedule, trio.lowlevel.current_task())
            await trio.lowlevel.wait_task_rescheduled(self._give_up)
        else:
            await trio.lowlevel.checkpoint()
        return self.result()

    def cancel(self) -> bool:
        """After `then`. False if the answer has come."""
        if self._outcome is None:
            self._give_up(None)
        return self._is_cancelled

    def _give_up(self, _: object) -> trio.lowlevel.Abort:
        self._is_cancelled, self._wake = True, None
        self._loop.call_soon(self.kjpromise.cancel)  # Which tells the peer.
        self._loop.wake_if_due()  # A deadline passes between tasks' steps.
        return trio.lowlevel.Abort.SUCCEEDED


class Loop(trio.abc.Instrument):
    """Runs pycapnp's callbacks and incoming calls, between trio's tasks."""

    def __init__(self) -> None:
        self.nursery: trio.Nursery | None = None
        self._ready: deque[_Callback] = deque()
        self._unstarted: deque[Incoming] = deque()
        self._idle = trio.lowlevel.ParkingLot()
        # Each is called once, however often it is added, when no other callback is left.
        self.after_drain: dict[Callable[[], None], None] = {}
        self._starters = 0  # Tasks that are on their way to take one of the unstarted calls.
        self._relief: Callable[[], Awaitable[None]] | None = None
        self._clean_context = contextvars.copy_context()
        self.newest: Promise | None = None  # Only until it is awaited, or `promise_of` takes it.
        self._runnable = 1  # Tasks, with the one that is running.

    @property
    def is_quiet(self) -> bool:
        """Whether nothing else is about to run, and so might share a write or a commit."""
        return self._runnable <= 1 and not self._unstarted

    def hurry(self) -> None:
        """Send what is queued now, unless it may yet have company. The pump sends it otherwise."""
        if self.is_quiet:
            self.drain()

    def call_soon(self, *call: object, context: object = None) -> _Callback:
        self._ready.append(handle := _Callback(call))
        return handle

    def wake_if_due(self) -> None:
        if self._ready or self.after_drain:
            self._idle.unpark()

    def task_scheduled(self, task: object) -> None:
        self._runnable += 1

    def after_task_step(self, task: object) -> None:
        if self._runnable:  # Tasks that were scheduled before the loop opened were not counted.
            self._runnable -= 1
        if self._relief is not None:
            self.start_soon(self._relief)
            self._relief = None
        if self._unstarted:
            self.start_calls()
        # Most steps drain what they queue. Waking the pump as each callback came would cost a
        # round of the scheduler, to find nothing.
        self.wake_if_due()

    def start_soon(self, work: Callable[[], Awaitable[None]]) -> None:
        """In none of this task's cancel scopes, and with none of its context variables."""
        if self.nursery is not None:
            self._clean_context.run(self.nursery.start_soon, work)

    def start_calls(self) -> None:
        while self._starters < len(self._unstarted):
            self._starters += 1
            self.start_soon(self._run_oldest_call)

    async def run_calls(self, relief: Callable[[], Awaitable[None]] | None = None) -> bool:
        """In a task from `start_soon`: run the calls that have come in, which spares each a task
        and a round of the scheduler. One that has to wait keeps this task. `relief` is then
        started, to go on with what this task was doing, and this gives False."""
        is_relieved = False
        for _ in range(_CALLS_A_TASK):
            if len(self._unstarted) <= self._starters:
                break
            self._relief = None if is_relieved else relief
            await self._unstarted.popleft().run()
            is_relieved, self._relief = self._relief is None, None
            self.hurry()  # Which may bring in the next link of a chain.
        return not is_relieved

    def create_future(self) -> Promise:
        self.newest = Promise(self)
        return self.newest

    def promise_of(self, remote: Any) -> Promise:
        """The future that awaiting one of pycapnp's promises would wait on."""
        remote.__await__().close()
        promise, self.newest = self.newest, None
        assert promise is not None
        return promise

    def create_task(self, call: Any) -> Any:
        if self.nursery is None:
            call.set_exception(Exception("the vat is stopping"))
        else:
            self._unstarted.append(call)
        return call

    async def gather(self, *calls: object, return_exceptions: bool) -> None:
        """pycapnp waits for its calls as it closes. By then each has ended."""
        self.drain()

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
        self._starters -= 1
        await self.run_calls()

    def drain(self) -> None:
        """Run all queued callbacks. Calling this directly saves a trip through the scheduler."""
        ready = self._ready
        while ready or self.after_drain:
            if not ready:
                self.after_drain.popitem()[0]()
            elif callback := ready.popleft():
                try:
                    operator.call(*callback)
                except Exception:
                    log.exception("a callback of the RPC loop failed")

    async def pump(self) -> None:
        while True:
            self.drain()
            await self._idle.park()


class _AsyncioForPycapnp(threading.local):
    """The asyncio module, but for the names that `open_loop` sets on its own thread."""

    def __getattr__(self, name: str) -> object:
        return getattr(asyncio, name)


_asyncio = capnp.lib.capnp.asyncio = _AsyncioForPycapnp()


def current_loop() -> Loop:
    loop: Loop = _asyncio.get_running_loop()
    return loop


async def _collect_garbage() -> None:
    for tick in itertools.count(1):
        await trio.sleep(_GC_SECONDS)
        gc.collect(1 if tick % _FULL_GC_EVERY else 2)


@asynccontextmanager
async def open_loop() -> AsyncIterator[None]:
    """Enable RPC for the block. Open it once, around the whole program."""
    if vars(_asyncio):
        raise RuntimeError("an event loop is already open on this thread")
    loop = Loop()
    vars(_asyncio).update(
        get_running_loop=lambda: loop, create_task=loop.create_task, gather=loop.gather
    )
    kj_loop = capnp.kj_loop()
    await kj_loop.__aenter__()  # Never suspends.
    # Automatic collection runs on whichever thread happens to allocate, and freeing a
    # capability on a worker thread is fatal. Collect from a trio task instead.
    gc_was_enabled = gc.isenabled()
    gc.disable()
    trio.lowlevel.add_instrument(loop)
    try:
        async with background() as loop.nursery:
            loop.nursery.start_soon(loop.pump)
            loop.nursery.start_soon(_collect_garbage)
            try:
                yield
            finally:
                loop.start_calls()  # So that each is ended.
                loop.nursery = None
    finally:
        trio.lowlevel.remove_instrument(loop)
        gc.collect()  # Free what we can while the KJ loop still exists.
        loop.drain()
        await kj_loop.__aexit__(None, None, None)  # Never suspends, so it survives cancellation.
        vars(_asyncio).clear()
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
