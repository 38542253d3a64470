"""Runs one untrusted program to its end, in Monty.

Monty pauses at each call to the host, so host functions are plain trio code and hold no thread.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, TypeVar

import pydantic_monty as monty
import trio

from vats.errors import Failed
from vats.sandbox.allowance import Allowance, LimitPassed
from vats.sandbox.pool import Sandbox, Worker

T = TypeVar("T")
_Pause: TypeAlias = monty.FunctionSnapshot | monty.NameLookupSnapshot | monty.FutureSnapshot
HostFunction: TypeAlias = Callable[..., Awaitable[object]]

_PROGRAM = "<python-input-1>"  # The prelude is feed 0, so the program's line 1 stays line 1.
_GRACE_SECONDS = 0.5


class Raised(Exception):
    """An exception on its way out of a program or, raised by a host function, into one."""

    def __init__(
        self,
        kind: type[BaseException],
        message: str,
        line: int | None = None,
        *,
        name: str = "",  # Of its own class, if `kind` is only the nearest that is built in.
        failure: Mapping[str, object] | None = None,  # If it is a call's.
    ) -> None:
        self.kind, self.message, self.name = kind, message, name or kind.__name__
        super().__init__(f"{self.name}: {message}" if message else self.name)
        self.failure = failure
        self.lines = [line] if line else []  # Outermost program first.


@dataclass(frozen=True)
class SandboxProgram:
    prelude: str
    inputs: Mapping[str, object]  # The prelude's globals.
    code: str
    host: Mapping[str, HostFunction]
    memory_bytes: int  # Its share of the allowance's.


class _Printed:
    """Collects output on Monty's thread."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self.pieces: list[str] = []

    def __call__(self, stream: str, text: str) -> None:
        self.pieces.append(self._allowance.spend_output(text.encode()).decode(errors="ignore"))
        if self._allowance.output_bytes < 0:
            raise SystemExit


async def run(
    sandbox: Sandbox, program: SandboxProgram, allowance: Allowance, show: Callable[[str], None]
) -> object:
    """The value of the program's last expression. Raises Raised, LimitPassed or Failed."""
    limits: monty.ResourceLimits = {
        "max_feed_duration_secs": max(allowance.compute_seconds, 0.05),
        "max_memory": program.memory_bytes,
        "max_suspensions": allowance.limits.host_calls + 10,
    }
    async with sandbox.worker(limits) as worker:
        return await _Run(worker, program, allowance, show).to_the_end()


class _Run:
    def __init__(
        self,
        worker: Worker,
        program: SandboxProgram,
        allowance: Allowance,
        show: Callable[[str], None],
    ) -> None:
        self._worker, self._program, self._allowance, self._show = worker, program, allowance, show
        self._printed = _Printed(allowance)

    async def to_the_end(self) -> object:
        session, program = self._worker.session, self._program
        had = self._allowance.compute_seconds
        await self._step(partial(session.feed_run, program.prelude, inputs=dict(program.inputs)))
        self._allowance.compute_seconds = had  # That was our code, and the wait for a cold worker.
        pause = await self._step(
            partial(session.feed_start, program.code, print_callback=self._printed)
        )
        while not isinstance(pause, monty.MontyComplete):
            try:
                resume = await self._answer(pause)
            except LimitPassed as limit:
                limit.lines[:0] = await self._line_of(pause)
                raise
            pause = await self._step(resume)
        return pause.output

    async def _step(self, function: Callable[[], T]) -> T:
        allowance = self._allowance
        # Monty's own clock is kinder, but does not know what other programs have used.
        compute_deadline = trio.current_time() + allowance.compute_seconds + _GRACE_SECONDS
        with trio.move_on_at(min(compute_deadline, allowance.deadline + _GRACE_SECONDS)) as scope:
            outcome, seconds = await self._worker.step(function)
            allowance.compute_seconds -= seconds
        pieces, self._printed.pieces = self._printed.pieces, []
        if pieces:
            self._show("".join(pieces))
        if scope.cancelled_caught:
            late = compute_deadline > allowance.deadline + _GRACE_SECONDS
            raise allowance.out_of_time() if late else allowance.out_of_compute()
        if isinstance(outcome, monty.MontyError):
            raise self._ending(outcome)
        return outcome

    def _ending(self, error: monty.MontyError) -> Exception:
        cause, limit = error.exception(), None
        if self._allowance.output_bytes < 0:
            limit = self._allowance.out_of_output()
        elif isinstance(cause, MemoryError):
            limit = self._allowance.out_of_memory(self._program.memory_bytes)
        elif self._allowance.compute_seconds <= 0:
            limit = self._allowance.out_of_compute()
        if limit is not None:
            limit.lines = _lines(error)
            return limit
        if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return Failed(f"the sandbox stopped: {error}")
        return Raised(type(cause), error.display("msg"), *_lines(error))

    async def _answer(self, pause: _Pause) -> Callable[[], _Pause | monty.MontyComplete]:
        """What resumes the program. It goes to a thread, so it holds plain values only."""
        allowance = self._allowance
        allowance.spend_call()
        if allowance.output_bytes < 0:
            raise allowance.out_of_output()
        if allowance.compute_seconds <= 0:
            raise allowance.out_of_compute()
        if not isinstance(pause, monty.FunctionSnapshot):
            return pause.resume_auto
        name = pause.function_name
        function = self._program.host.get(name) or SLEEPS.get(name)
        if function is None and pause.is_os_function and name != "import":
            function = partial(_no_os, name)
        if function is None:  # An unknown name or module: Monty raises the fitting error.
            return pause.resume_auto
        with allowance.in_time():
            try:
                value = await function(*pause.args)
            except Raised as raised:
                return partial(pause.resume, {"exception": _instance(raised)})
            return partial(pause.resume, {"return_value": value})
        raise allowance.out_of_time()

    async def _line_of(self, pause: object) -> list[int]:
        """Monty tells a line only in a traceback, so raise something and see where it comes out."""
        if isinstance(pause, monty.FunctionSnapshot):
            with trio.move_on_after(_GRACE_SECONDS):
                outcome, _ = await self._worker.step(
                    partial(pause.resume, {"exception": SystemExit()})
                )
                if isinstance(outcome, monty.MontyError):
                    return _lines(outcome)
        return []


def _lines(error: monty.MontyError) -> list[int]:
    if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
        return []
    return [frame.line for frame in error.traceback() if frame.filename == _PROGRAM][-1:]


def _instance(raised: Raised) -> BaseException:
    try:
        return raised.kind(raised.message)
    except TypeError:  # It takes more than a message, as UnicodeDecodeError does.
        return ValueError(raised.message)


async def _sleep(seconds: object = None, *_: object) -> None:
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise Raised(ValueError, "sleep() takes a number of seconds that is not negative")
    await trio.sleep(min(seconds, 1e9))


async def _no_os(name: str, *_: object) -> None:
    raise Raised(OSError, f"{name} is not available: there are no files, network or environment")


SLEEPS: dict[str, HostFunction] = {"time.sleep": _sleep, "asyncio.sleep": _sleep}
