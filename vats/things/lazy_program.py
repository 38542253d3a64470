"""What MCP servers and Python files share: another program answers, and may die, hang or change."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

import trio

from vats.credentials import Credentials
from vats.errors import Failed, FenceError
from vats.keys.redact import redact
from vats.tasks import FifoLock
from vats.things.failures import failure

log = logging.getLogger(__name__)
Live = TypeVar("Live")

START_SECONDS = 45
_KEPT_BYTES = 4000
_LONGEST_CAUSE = 400


def not_accepted(method: str, change: str) -> Failed:
    how = "is gone" if change == "gone" else "has changed, and is out of reach until accepted"
    return Failed(f"{method} {how}; its owner can review that with `fence accept`")


class OutputTail:
    """The end of what a program wrote on standard error. However much it writes, this is small."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials, self._kept, self._is_cut = credentials, b"", False
        self.ended = trio.Event()

    async def listen(self, stream: trio.abc.ReceiveStream) -> None:
        async for data in stream:
            room = _KEPT_BYTES + 4 * self._credentials.longest
            self._is_cut |= len(self._kept) + len(data) > room
            self._kept = (self._kept + data)[-room:]
            await trio.sleep(0.001)  # One that floods is slowed, and we are not.
        self.ended.set()

    def text(self) -> str:
        text = redact(self._credentials.scrub(self._kept.decode(errors="replace")))
        return text[self._credentials.longest :] if self._is_cut else text

    def cause(self) -> str:
        """The line that is likeliest to say why it ended."""
        lines = [line.strip() for line in self.text().splitlines() if line.strip(" \t}|+-")]
        errors = [line for line in lines if "error" in line.lower() and line[:3] != "at "]
        errors = [line for line in errors if "complete log" not in line]
        return " ".join((errors or lines)[-2 if len(errors) > 1 else -1 :])[-_LONGEST_CAUSE:]


class LazyProgram(Generic[Live]):
    """Starts a program when it is first needed, and again after it ends or its secrets change."""

    def __init__(
        self,
        start: Callable[[dict[str, str]], AbstractAsyncContextManager[Live]],
        settings: Mapping[str, str],
        credentials: Credentials,
        nursery: trio.Nursery,
    ) -> None:
        """`start` is given the owner's `settings`, with their secrets filled in. It raises Failed
        when the program cannot start, or ends."""
        self._start, self._settings, self._credentials = start, settings, credentials
        self._nursery, self._starting = nursery, FifoLock()
        self._run: ProgramRun[Live] | None = None
        self._is_closed = False

    async def get(self) -> "ProgramRun[Live]":
        async with self._starting:
            filled = {name: self._credentials.fill(text) for name, text in self._settings.items()}
            if self._run is not None and self._run.filled != filled:
                await self._run.drained()
                self._run.stop("its secret has changed")
            if self._run is None or self._run.why:
                if self._run is not None:
                    await self._run.ended.wait()
                if self._is_closed:
                    raise Failed("the thing has been removed")
                self._run = ProgramRun(filled)
                self._nursery.start_soon(self._run.keep, self._start(filled), self._credentials)
            run = self._run
        await run.ready.wait()
        if run.live is None:
            raise Failed(run.why)
        return run

    def stop(self) -> None:
        if self._run is not None:
            self._run.stop("it was stopped")

    def close(self) -> None:
        """For good: a call that is under way cannot start it again."""
        self._is_closed = True
        self.stop()

    async def stopped(self) -> None:
        self.stop()
        if self._run is not None:
            await self._run.ended.wait()


Answer = TypeVar("Answer")


class ProgramRun(Generic[Live]):
    """One run of a kept program, from its start to its end, and the calls that it is in."""

    def __init__(self, filled: dict[str, str]) -> None:
        self.filled = filled
        self.live: Live | None = None
        self.why = ""  # It ended, or is ending.
        self.ready, self.ended = trio.Event(), trio.Event()
        self._scope = trio.CancelScope()
        self._calls: dict[trio.CancelScope, trio.Event] = {}

    async def keep(
        self, start: AbstractAsyncContextManager[Live], credentials: Credentials
    ) -> None:
        self._scope.deadline = trio.current_time() + START_SECONDS
        try:
            with self._scope:
                async with start as live:
                    self.live, self._scope.deadline = live, float("inf")
                    self.ready.set()
                    await trio.sleep_forever()
            self.why = self.why or f"it did not start within {START_SECONDS} seconds"
        except* Exception as error:  # Whatever it did, the vat's other things go on.
            cause = credentials.scrub(cause_of(error))  # Before the cut, which may halve a secret.
            self.why = self.why or " ".join(cause.split())[: 2 * _LONGEST_CAUSE]
            log.warning("%s", self.why)
        finally:
            for call in self._calls:
                call.cancel()
            self.ready.set()
            self.ended.set()

    def stop(self, why: str) -> None:
        self.why = self.why or why
        self._scope.cancel()

    async def drained(self) -> None:
        for done in list(self._calls.values()):
            await done.wait()

    async def call(
        self,
        ask: Callable[[Live], Awaitable[Answer]],
        seconds: float,
        acts: bool = False,
        scope: trio.CancelScope | None = None,
    ) -> Answer:
        """If it does not answer in that time it is ended. If it `acts`, that is `Uncertain`.
        Whoever gives a `scope` may put its deadline off."""
        if self.live is None or self.why:
            raise Failed(self.why)
        with scope or trio.CancelScope() as scope:
            scope.deadline = trio.current_time() + seconds
            self._calls[scope] = trio.Event()
            try:
                return await ask(self.live)
            finally:
                self._calls.pop(scope).set()
        self.stop(f"it gave no answer for {seconds:g} seconds, so it is restarted")
        raise failure(self.why, may_have_run=acts)


def cause_of(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        ours, _ = error.split(FenceError)
        return cause_of((ours or error).exceptions[0])
    return str(error) if isinstance(error, FenceError) else f"{type(error).__name__}: {error}"
