"""Passes our signals and streams on to a program, as if it had been run in our place."""

import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from vats.sandbox.running_program import RunningProgram
from vats.sandbox.streams import Streams
from vats.sandbox.terminal import Terminal
from vats.tasks import background

_ENDING = (signal.SIGTERM, signal.SIGHUP)
_HANDLED = (*_ENDING, signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, signal.SIGTSTP)
_SECONDS_TO_OBEY = 5
_SECONDS_TO_SHOW = 0.05  # What a program writes as it is suspended.


def handled() -> list[int]:
    """Not those that we were started to ignore, as by `nohup`."""
    return [number for number in _HANDLED if signal.getsignal(number) != signal.SIG_IGN]


async def follow(run: RunningProgram, streams: Streams, end: Callable[[], Awaitable[int]]) -> None:
    """Carries the streams, if they are ours, until `end` gives the return code."""
    terminal = streams.terminal
    async with trio.open_nursery() as outputs, background() as inputs:
        if streams.are_ours:
            outputs.start_soon(streams.pass_output)
            inputs.start_soon(streams.pass_input)
        if terminal:
            inputs.start_soon(terminal.pass_keys)
        returncode = await end()
    if streams.are_ours:
        streams.give_back_input()
    if terminal:
        terminal.restore(killed=returncode < 0)
    run.has_ended(returncode)


async def pass_signals(
    signals: AsyncIterator[int], run: RunningProgram, terminal: Terminal | None
) -> None:
    with trio.CancelScope() as patience:
        async for number in signals:
            if number == signal.SIGTSTP:
                await suspend(run, terminal)
            elif number != signal.SIGWINCH:
                run.send_signal(number)
            elif terminal:
                terminal.resize()
            if number in _ENDING:
                run.stopped = run.stopped or f"it was told to end, by {signal.Signals(number).name}"
                patience.deadline = min(patience.deadline, trio.current_time() + _SECONDS_TO_OBEY)
    run.kill()


async def suspend(run: RunningProgram, terminal: Terminal | None) -> None:
    """Ctrl-Z. All in the jail stop with us, since nothing watches them meanwhile."""
    whom = 0 if terminal and terminal.is_raw else os.getpid()  # Ours would have told our group.
    run.send_signal(signal.SIGSTOP)
    if terminal:
        await trio.sleep(_SECONDS_TO_SHOW)
        terminal.restore()
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.kill(whom, signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)
    if terminal:
        terminal.take()
    run.send_signal(signal.SIGCONT)
