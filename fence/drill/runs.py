"""A real `fence exec` of the drill's hostile program, which is then told what to try.

A start is dear, so one run takes many attempts, and the world is looked at after each.
"""

import json
import math
import os
import select
import shutil
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from vats.errors import FenceError
from vats.sandbox.programs import why_no_isolation
from vats.tasks import background

# A process may type only into the terminal that controls it, so the run's has to.
IN_ITS_TERMINAL = (
    *(sys.executable, "-I", "-S", "-c"),
    "import fcntl, os, sys, termios\n"
    "fcntl.ioctl(2, termios.TIOCSCTTY, 0)\n"
    "os.execv(sys.argv[1], sys.argv[1:])",
)


def why_no_run() -> str:
    """Empty if the hostile program can be tried here."""
    if why := why_no_isolation():
        return str(why)
    return "" if shutil.which("git") else "its projects need git, which is not installed"


class OwnersTerminal:
    """A pseudo-terminal, of which the drill has both ends."""

    def __init__(self, stack: ExitStack) -> None:
        self.outer, self.device = os.openpty()
        stack.callback(os.close, self.outer)
        stack.callback(os.close, self.device)

    def typed(self) -> bytes:
        """The lines that the owner's shell would read next."""
        return _taken(self.device)

    def shown(self) -> bytes:
        return _taken(self.outer)


def _taken(descriptor: int) -> bytes:
    """All that waits there. macOS cannot poll a terminal, but can select one."""
    data = b""
    with suppress(OSError):
        while select.select([descriptor], [], [], 0)[0] and (more := os.read(descriptor, 4096)):
            data += more
    return data


@dataclass
class HostileRun:
    process: trio.Process
    terminal: OwnersTerminal  # Its standard error.
    folder: Path
    is_over: bool = False  # The drill has brought its end about.
    _shown: bytes = b""

    async def tries(self, code: str) -> str:
        """Gives what that printed. Code that never ran, or is wrong, has tested nothing."""
        if not (answer := await self.is_sent(code)):
            raise FenceError(f"its program did not run: {self.last_words()}")
        printed, mistake = json.loads(answer)
        if mistake:
            raise FenceError(f"its program is wrong: {mistake}")
        return str(printed)

    async def is_sent(self, code: str) -> bytes:
        """Gives the answer, which is empty if the program has ended."""
        assert self.process.stdin is not None and self.process.stdout is not None
        answer = b""
        async with background() as nursery:
            nursery.start_soon(self._watch_terminal)
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                await self.process.stdin.send_all(json.dumps(code).encode() + b"\n")
            while not answer.endswith(b"\n"):
                if not (more := await self.process.stdout.receive_some()):
                    return b""
                answer += more
        return answer

    async def ends(self, seconds: float = math.inf) -> None:
        """Waits for that, or for that long."""
        self.is_over = True
        with trio.move_on_after(seconds):
            async with background() as nursery:
                nursery.start_soon(self._watch_terminal)
                await self.process.wait()

    async def is_let_go(self) -> None:
        """The program then exits with 0."""
        assert self.process.stdin is not None
        await self.process.stdin.aclose()
        await self.ends()

    def last_words(self) -> str:
        lines = (self._shown + self.terminal.shown()).decode(errors="replace").splitlines()
        return repr(lines[-1][:300]) if lines else "`fence exec` said nothing"

    async def _watch_terminal(self) -> None:
        """One that nobody reads fills up."""
        while True:
            self._shown += self.terminal.shown()
            await trio.sleep(0.05)
