"""An isolated program's standard streams. It is handed pipes of its own, and nothing of ours.

Given a file it could reopen it for more than was meant, and given a socket connect it elsewhere.
Given a pipe it could open the other end, and so add to a script that the owner's shell is reading.
So those are copied through a pipe, and a terminal through one of its own.
"""

import ctypes
import errno
import fcntl
import os
import select
import stat
import sys
import termios
from contextlib import ExitStack, suppress

import trio
from trio.lowlevel import FdStream

from vats.sandbox.terminal import Terminal, write_all


class Streams:
    """What the jail is to be given, and our ends. All that is left open closes with `kept`."""

    def __init__(self, ours: bool, kept: ExitStack) -> None:
        self.are_ours = ours
        self.kinds: list[str] = []
        self.given: list[int] = []
        self.pipes: dict[int, FdStream] = {}
        self._kept, self._unsent = kept, b""
        self._teed = 0  # Bytes that are both in our input's pipe and in the program's.
        kept.callback(self.close_given)
        for number in range(3):
            self.kinds.append(self._plan(number) if ours else self._pipe(number))
        terminals = [number for number, kind in enumerate(self.kinds) if kind == "terminal"]
        self.terminal = Terminal(terminals) if terminals else None
        if ours and 0 in self.pipes:
            self._unread = os.dup(self.given[0])
            kept.callback(os.close, self._unread)

    def close_given(self) -> None:
        while self.given:
            os.close(self.given.pop())

    def _plan(self, number: int) -> str:
        status = os.fstat(number)
        if os.isatty(number):
            return "terminal"
        if os.path.samestat(status, os.stat(os.devnull)):  # noqa: PTH116
            return "null"
        if number == 0 and stat.S_ISFIFO(status.st_mode) and sys.platform != "linux":
            self.given.append(os.dup(number))  # Only /proc leads to its other end.
        elif number == 2 and 1 in self.pipes and os.path.samestat(status, os.fstat(1)):
            self.given.append(os.dup(self.given[-1]))  # So that they stay in order.
        else:
            return self._pipe(number)
        return "given"

    def _pipe(self, number: int) -> str:
        reading, writing = os.pipe()
        theirs, ours = (writing, reading) if number else (reading, writing)
        self.given.append(theirs)
        self.pipes[number] = FdStream(ours)
        self._kept.callback(self.pipes[number].close)
        return "given"

    def tell(self, line: str) -> None:
        if self.terminal and (self.terminal.is_raw or self.kinds[2] == "terminal"):
            self.terminal.tell(line)
        else:
            with suppress(OSError):
                write_all(2, f"{line}\n".encode(errors="replace"))

    async def pass_input(self) -> None:
        if not (pipe := self.pipes.get(0)):
            return
        with suppress(OSError, trio.BrokenResourceError):
            try:
                can_tee = sys.platform == "linux" and stat.S_ISFIFO(os.fstat(0).st_mode)
                await (self._tee_input if can_tee else self._copy_input)(pipe)
            finally:
                pipe.close()

    async def _copy_input(self, pipe: FdStream) -> None:
        is_file = stat.S_ISREG(os.fstat(0).st_mode)  # On macOS, a wait at its end never returns.
        while True:
            with suppress(PermissionError):  # Some devices cannot be waited for, and need not be.
                if not is_file:
                    await trio.lowlevel.wait_readable(0)
            self._unsent = os.read(0, 1 << 16)
            if not self._unsent:
                return
            while self._unsent:
                await trio.lowlevel.wait_writable(pipe.fileno())
                self._unsent = self._unsent[os.write(pipe.fileno(), self._unsent) :]

    async def _tee_input(self, pipe: FdStream) -> None:
        """Nothing can be put back in a pipe, so bytes leave ours only once they have been read."""
        tee = ctypes.CDLL(None, use_errno=True).tee
        fcntl.fcntl(pipe.fileno(), fcntl.F_SETPIPE_SZ, 1)  # So it is writable only when empty.
        while True:
            await trio.lowlevel.wait_readable(0)
            count = tee(0, pipe.fileno(), ctypes.c_size_t(1 << 16), os.SPLICE_F_NONBLOCK)
            if not count or (count < 0 and ctypes.get_errno() != errno.EAGAIN):
                return
            self._teed = max(count, 0)
            await trio.lowlevel.wait_writable(pipe.fileno())
            self._drop_input(self._teed)

    def _drop_input(self, count: int) -> None:
        self._teed = 0
        if count > 0 and select.select([0], [], [], 0)[0]:
            os.read(0, count)

    def give_back_input(self) -> None:
        """What it did not read of a file or a pipe is there for the next command."""
        if 0 in self.pipes:
            with suppress(OSError):
                in_pipe = fcntl.ioctl(self._unread, termios.FIONREAD, bytes(4))
                unread = int.from_bytes(in_pipe, sys.byteorder) + len(self._unsent)
                if self._teed:
                    self._drop_input(self._teed - unread)
                else:
                    os.lseek(0, -unread, os.SEEK_CUR)

    async def pass_output(self) -> None:
        """Until the jail has ended, and all that it wrote has been passed on."""
        async with trio.open_nursery() as nursery:
            if self.terminal:
                nursery.start_soon(self.terminal.pass_output)
            for number in self.pipes.keys() - {0}:
                nursery.start_soon(self._copy_output, number)

    async def _copy_output(self, number: int) -> None:
        async with self.pipes[number] as pipe:
            with suppress(OSError):  # The program then finds its pipe broken.
                async for data in pipe:
                    await trio.to_thread.run_sync(write_all, number, data, abandon_on_cancel=True)
