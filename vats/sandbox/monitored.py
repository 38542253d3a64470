"""Runs a program under `monitor`: in Landlock's jail, in Seatbelt, or in none."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from vats.sandbox.program_spec import JailedProgram, NotStarted
from vats.sandbox.running_program import RunningProgram
from vats.sandbox.seatbelt_profile import signal_all
from vats.sandbox.signals import follow, handled, pass_signals, suspend
from vats.sandbox.streams import Streams
from vats.tasks import background

if TYPE_CHECKING:
    from vats.sandbox.monitor import Orders

_SECONDS_TO_START, _SECONDS_TO_END = 60, 10


def orders_for(program: JailedProgram, environment: Mapping[str, str]) -> "Orders":
    """With no jail yet."""
    return {
        "command": list(program.command),
        "environment": dict(environment),
        "cwd": str(program.cwd.absolute()),
        "limits": asdict(program.limits),
        "jail": None,
        "seatbelt": None,
    }


class _Monitor:
    """Its process, and the socket to it."""

    def __init__(self, process: trio.Process, control: socket.socket, orders: "Orders") -> None:
        self.process, self._orders = process, orders
        self._control = trio.SocketStream(trio.socket.from_stdlib_socket(control))
        self._group: int | None = None  # The program's, until all have ended.
        self._is_suspended, self._unread = False, b""

    async def start(self) -> None:
        answer = b""
        with trio.move_on_after(_SECONDS_TO_START), suppress(trio.BrokenResourceError):
            await self._control.send_all(json.dumps(self._orders).encode() + b"\n")
            answer = await self._line()
        if not answer:
            raise NotStarted(f"cannot run {self._orders['command'][0]}: its monitor did not start")
        started = json.loads(answer)
        if started["failure"]:
            raise NotStarted(started["failure"])
        self._group = started["program"]

    async def _line(self) -> bytes:
        """Empty if it has gone."""
        with suppress(trio.BrokenResourceError):
            while b"\n" not in self._unread and (data := await self._control.receive_some()):
                self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    async def next_stop(self) -> bool:
        """Waits until the program stops itself, as at Ctrl-Z. False once the monitor has gone."""
        while line := await self._line():
            if b"ended" in line:
                self._group = None
            elif self._group and not self._is_suspended:
                import psutil

                with suppress(psutil.Error):  # Or else it is old news, of our own doing.
                    if psutil.Process(self._group).status() == psutil.STATUS_STOPPED:
                        return True
        return False

    def send_signal(self, number: int) -> None:
        seatbelt = self._orders["seatbelt"]
        if number == signal.SIGKILL:
            with suppress(OSError):  # The monitor then ends them all.
                self._control.socket.shutdown(socket.SHUT_WR)
        elif seatbelt and number in (signal.SIGSTOP, signal.SIGCONT):
            self._is_suspended = number == signal.SIGSTOP
            signal_all(self.process.pid, seatbelt["own"], number)
        elif seatbelt and number in (signal.SIGINT, signal.SIGQUIT):  # As a terminal sends them.
            self._signal_group(number)
        else:
            self.process.send_signal(number)

    def _signal_group(self, number: int) -> None:
        if self._group:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, number)

    def end_the_rest(self) -> None:
        """If the monitor itself was killed."""
        if self._group and (seatbelt := self._orders["seatbelt"]):
            signal_all(self.process.pid, seatbelt["own"], signal.SIGKILL)
        self._signal_group(signal.SIGKILL)
        self._group = None

    async def end(self) -> None:
        self.send_signal(signal.SIGKILL)
        with trio.CancelScope(shield=True):
            with trio.move_on_after(_SECONDS_TO_END):
                while await self.next_stop():
                    pass
                await self.process.wait()
            self.end_the_rest()
            self.process.kill()
            await self.process.wait()
            await self._control.aclose()


async def _spawned(orders: "Orders", streams: Streams, terminal: int | None) -> _Monitor:
    own, rest = {"null": subprocess.DEVNULL, "terminal": terminal}, iter(streams.given)
    stdin, stdout, stderr = [own.get(kind) or next(rest) for kind in streams.kinds]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = await trio.lowlevel.open_process(
            [sys.executable, "-PXutf8", "-m", "vats.sandbox.monitor", str(theirs.fileno())],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env={"PYTHONPATH": os.pathsep.join(p for p in sys.path if Path(p).is_absolute())},
            cwd="/",
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # A vat ends by killing its own group.
        )
        streams.close_given()
        return _Monitor(process, socket.socket(fileno=ours.detach()), orders)


@asynccontextmanager
async def monitored(
    orders: "Orders", streams: Streams | None = None, terminal: int | None = None
) -> AsyncIterator[RunningProgram]:
    """Without `streams` it has pipes. `terminal` is its end of the one that they have."""

    async def returncode() -> int:
        while await monitor.next_stop():
            if screen and screen.is_raw:
                await suspend(run, screen)
        monitor.end_the_rest()
        return await monitor.process.wait()

    with ExitStack() as kept:
        streams = streams or Streams(False, kept)
        screen, ours = streams.terminal, streams.are_ours
        signals = kept.enter_context(trio.open_signal_receiver(*handled())) if ours else None
        monitor = await _spawned(orders, streams, terminal)
        try:
            await monitor.start()
            stdin, stdout, stderr = map(({} if ours else streams.pipes).get, range(3))
            run = RunningProgram(monitor.process.pid, stdin, stdout, stderr, monitor.send_signal)
            if screen:
                kept.callback(lambda: screen.restore(killed=run.returncode is None))
                screen.join_own()
            async with background() as nursery:
                nursery.start_soon(follow, run, streams, returncode)
                if signals:
                    run.tell = streams.tell
                    nursery.start_soon(pass_signals, signals, run, screen)
                yield run
        finally:
            await monitor.end()
