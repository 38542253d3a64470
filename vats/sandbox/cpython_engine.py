"""Runs one untrusted program in CPython. Nothing that the worker says of itself is relied on.

The kernel caps its memory and counts its compute. Time, output and calls are counted here.
"""

import builtins
import re
import time
from collections.abc import Callable

import trio

from vats.sandbox.allowance import Allowance, LimitPassed
from vats.sandbox.cpython_messages import BadMessage, decoded
from vats.sandbox.cpython_pool import CPythonPool, CPythonWorker, as_code
from vats.sandbox.engine import SLEEPS, Raised, SandboxProgram
from vats.tasks import background

LIBRARY_BYTES = 24 << 20  # Beyond a program's share, for the modules that it imports.
# The kernel's cap is this much higher, so that a program which catches MemoryError is seen there.
_SLACK_BYTES = 4 << 20
_WATCH_SECONDS = 0.25
_KINDS = {
    name: kind
    for name, kind in vars(builtins).items()
    if isinstance(kind, type)
    and issubclass(kind, BaseException)
    and not issubclass(kind, BaseExceptionGroup)
}


async def run(
    pool: CPythonPool, program: SandboxProgram, allowance: Allowance, show: Callable[[str], None]
) -> object:
    """The value of the program's last expression. Raises Raised, LimitPassed or Failed."""
    async with pool.worker() as worker:
        running = _Run(worker, program, allowance, show)
        now = pool.stopped_clock() if pool.stopped_clock else None
        clock = now and (now.timestamp(), f"{now:%z}")
        orders = as_code(program.prelude), dict(program.inputs), program.code, clock
        try:
            async with background() as nursery:
                nursery.start_soon(running.watch, nursery.cancel_scope)
                with allowance.in_time():
                    await worker.send(orders)
                    return await running.to_the_end()
            raise running.passed or allowance.out_of_time()
        except LimitPassed as limit:
            limit.lines[:0] = [running.line] if running.line else []
            raise
        finally:
            running.show_printed()


class _Run:
    def __init__(
        self,
        worker: CPythonWorker,
        program: SandboxProgram,
        allowance: Allowance,
        show: Callable[[str], None],
    ) -> None:
        self._worker, self._program, self._allowance, self._show = worker, program, allowance, show
        self._printed = bytearray()
        self._seconds, at_rest = worker.usage()
        self._most_memory = at_rest + LIBRARY_BYTES + program.memory_bytes
        worker.limit(self._most_memory + _SLACK_BYTES)
        self.line: int | None = None  # Of the call that it waits for, as the worker says.
        self.passed: LimitPassed | None = None

    async def watch(self, scope: trio.CancelScope) -> None:
        """Also while the worker is meant to be waiting for an answer."""
        try:
            while True:
                await trio.sleep(_WATCH_SECONDS)
                self._charge()
        except LimitPassed as limit:
            self.passed = limit
            scope.cancel()

    def _charge(self) -> None:
        seconds, memory = self._worker.usage()
        self._allowance.compute_seconds -= seconds - self._seconds
        self._seconds = seconds
        if memory > self._most_memory:
            raise self._allowance.out_of_memory(self._program.memory_bytes)
        if self._allowance.compute_seconds <= 0:
            raise self._allowance.out_of_compute()

    def show_printed(self) -> None:
        if self._printed:
            self._show(self._printed.decode(errors="ignore"))
            self._printed.clear()

    async def to_the_end(self) -> object:
        while True:
            match await self._next_message():
                case ("call", int() | None as line, str(name), tuple(args)):
                    self.line = self._checked_line(line)
                    await self._worker.send(await self._answer(name, args))
                    self.line = None
                case ("result", value):
                    return value
                case ("raised", int() | None as line, "MemoryError", _, _):
                    self.line = self._checked_line(line)
                    raise self._allowance.out_of_memory(self._program.memory_bytes)
                case ("raised", int() | None as line, str(kind), str(name), str(message)):
                    base = _KINDS.get(kind, Exception)
                    raise Raised(base, message, self._checked_line(line), name=_own_name(name))
                case _:
                    raise BadMessage

    async def _next_message(self) -> object:
        while (frame := await self._worker.receive())[0] == b"p":
            self._printed += self._allowance.spend_output(frame[1])
            if self._allowance.output_bytes < 0:
                raise self._allowance.out_of_output()
        self.show_printed()
        began = time.thread_time()
        message = decoded(frame[1])
        self._allowance.compute_seconds -= time.thread_time() - began  # Sending it is cheaper.
        self._charge()
        return message

    async def _answer(self, name: str, args: tuple[object, ...]) -> tuple[bool, object]:
        self._allowance.spend_call()
        if (function := self._program.host.get(name) or SLEEPS.get(name)) is None:
            raise BadMessage
        try:
            return True, await function(*args)
        except Raised as raised:
            return False, (raised.kind.__name__, raised.name, raised.message, raised.failure)

    def _checked_line(self, line: int | None) -> int | None:
        return line if line and 0 < line <= self._program.code.count("\n") + 1 else None


def _own_name(name: str) -> str:
    """Only the host can say that something was refused, or failed."""
    is_plain = re.fullmatch(r"[A-Za-z_]\w{0,79}", name, re.ASCII)
    return name if is_plain and name not in ("Refused", "Failed") else ""
