"""Joins the owner's terminal to a program's own. Only bytes, and the size, pass between them.

When the program has the screen to itself, ours is raw, and its own does the editing and sends the
signals. In a pipeline ours is shared, so we leave it as it is until the program changes its own.
"""

import math
import os
import re
import select
import stat
import sys
import termios
import tty
from contextlib import ExitStack, suppress
from typing import Any

import trio

_OUTPUT, _LOCAL, _KEYS = 1, 3, 6
# EXTPROC: it does not edit or echo what it is given.
_EDITED_ELSEWHERE = 0o200000 if sys.platform == "linux" else 0x800
_LINES = termios.ICANON | termios.ECHO
_LOOK_SECONDS = 0.1
# What a program that was killed may have left on: colours, a hidden cursor, another screen,
# reports of the mouse, of focus and of pastes, and another way to send keys.
_PLAIN = b"\x1b[0m\x1b[?25h\x1b[?1047l\x1b[?1000;1002;1003;1004;1006;2004l\x1b[<u"
# Output that ends within an escape sequence, or within a character.
_UNFINISHED = re.compile(
    rb"(\x1b(\[[0-?]*[ -/]*|[]P_^X][^\a\x1b]*|[ -/]*)"
    rb"|[\xc0-\xff]|[\xe0-\xff][\x80-\xbf]|[\xf0-\xff][\x80-\xbf]{2})\Z"
)


def write_all(descriptor: int, data: bytes | bytearray) -> None:
    """Blocks, whatever another process that shares it has made of it."""
    while data:
        select.select([], [descriptor], [])
        with suppress(BlockingIOError):
            data = data[os.write(descriptor, data) :]


class Terminal:
    def __init__(self, streams: list[int]) -> None:
        """`streams` are those of ours that are terminals."""
        self._keyboard, self._screen = streams[0], streams[-1]
        self._is_input = streams[0] == 0
        piped = stat.S_IFMT(os.fstat(1).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)
        self._shared = piped or not self._is_input
        self._saved: list[Any] | None = None  # While ours is raw.
        self._master, self._drew, self._unjoined = -1, False, ExitStack()
        self._last_shown, self._showing, self._to_tell = b"", False, b""
        self.settings, self.size = termios.tcgetattr(streams[0]), termios.tcgetwinsize(streams[0])
        if self._shared:
            self.settings[_OUTPUT] &= ~termios.OPOST
            self.settings[_LOCAL] |= _EDITED_ELSEWHERE

    @property
    def is_raw(self) -> bool:
        return self._saved is not None

    def open_own(self, kept: ExitStack) -> int:
        """For a jail that cannot make it inside. Gives the program's end, open until `join_own`."""
        self._master, theirs = os.openpty()
        kept.callback(os.close, self._master)
        kept.enter_context(self._unjoined).callback(os.close, theirs)
        termios.tcsetattr(theirs, termios.TCSANOW, self.settings)
        termios.tcsetwinsize(theirs, self.size)
        return theirs

    def join_own(self) -> None:
        self._unjoined.close()
        self.join(self._master)

    def join(self, master: int) -> None:
        self._master = master
        os.set_blocking(master, False)
        self.take()

    def resize(self) -> None:
        with suppress(termios.error):
            termios.tcsetwinsize(self._master, termios.tcgetwinsize(self._keyboard))

    def take(self) -> None:
        """Make ours raw, if it is time to."""
        with suppress(termios.error):  # Either may have been hung up.
            if self.is_raw or not self._in_front():
                return
            if self._shared:
                theirs = termios.tcgetattr(self._master)
                if not (theirs[_LOCAL] ^ self.settings[_LOCAL]) & _LINES:
                    return
                self._edited_elsewhere(False)
            self._saved = termios.tcgetattr(self._keyboard)
            tty.setraw(self._keyboard, termios.TCSANOW)
            if self._shared:  # Others write to it too.
                raw = termios.tcgetattr(self._keyboard)
                raw[_OUTPUT] = self._saved[_OUTPUT]
                termios.tcsetattr(self._keyboard, termios.TCSANOW, raw)
            self.resize()

    def _edited_elsewhere(self, is_so: bool) -> None:
        theirs = termios.tcgetattr(self._master)
        if bool(theirs[_LOCAL] & _EDITED_ELSEWHERE) != is_so:
            theirs[_LOCAL] ^= _EDITED_ELSEWHERE
            termios.tcsetattr(self._master, termios.TCSANOW, theirs)

    def restore(self, killed: bool = False) -> None:
        saved, self._saved = self._saved, None
        with suppress(termios.error, OSError):
            if killed and self._drew:
                write_all(self._screen, _PLAIN)
            if saved:  # Unread input goes: it may be the terminal's answer to the program.
                termios.tcsetattr(self._keyboard, termios.TCSAFLUSH, saved)

    def tell(self, line: str) -> None:
        """A line of ours. Where it would spoil the program's screen, a bell and a notification."""
        with suppress(termios.error):
            has_lines = termios.tcgetattr(self._master)[_LOCAL] & termios.ICANON
            text = f"\r\n{line}\r\n" if has_lines else f"\a\x1b]9;{line}\x1b\\"
            self._to_tell += text.encode(errors="replace")
        self._tell_if_clear()

    def _tell_if_clear(self) -> None:
        if self._to_tell and not self._showing and not _UNFINISHED.search(self._last_shown):
            told, self._to_tell = self._to_tell, b""
            with suppress(OSError):
                write_all(self._screen, told)

    def _in_front(self) -> bool:
        with suppress(OSError):  # It does not control us, so we cannot be in its background.
            return os.tcgetpgrp(self._keyboard) == os.getpgrp()
        return True

    def _may_read(self) -> bool:
        """Not what is typed for the shell, nor for a pager further down the pipeline."""
        if not self._in_front():
            return False
        return self.is_raw or (
            self._is_input and bool(termios.tcgetattr(self._keyboard)[_LOCAL] & termios.ICANON)
        )

    async def pass_keys(self) -> None:
        with suppress(OSError, termios.error):
            while True:
                self.take()
                with trio.move_on_after(math.inf if self.is_raw else _LOOK_SECONDS) as waiting:
                    await trio.lowlevel.wait_readable(self._keyboard)
                if waiting.cancelled_caught:
                    continue
                if not self._may_read():
                    await trio.sleep(_LOOK_SECONDS)
                elif select.select([self._keyboard], [], [], 0)[0]:
                    keys = os.read(self._keyboard, 4096)
                    if not keys and self.is_raw:
                        return
                    if self._shared and not self.is_raw:  # Ctrl-D has to be seen for what it is.
                        self._edited_elsewhere(bool(keys))
                    await self._type(keys or self.settings[_KEYS][termios.VEOF])

    async def _type(self, keys: bytes) -> None:
        while keys:
            await trio.lowlevel.wait_writable(self._master)
            with suppress(BlockingIOError):
                keys = keys[os.write(self._master, keys) :]

    async def pass_output(self) -> None:
        """Until the jail has ended, and all that it wrote is shown."""
        while True:
            await trio.lowlevel.wait_readable(self._master)
            try:
                data = os.read(self._master, 1 << 16)
            except BlockingIOError:
                continue
            except OSError:
                return
            if not data:
                return
            self.take()  # Before a prompt for a password is seen.
            self._drew |= b"\x1b[" in data
            self._last_shown, self._showing = (self._last_shown + data)[-4096:], True
            with suppress(OSError):
                await trio.to_thread.run_sync(write_all, self._screen, data, abandon_on_cancel=True)
            self._showing = False
            self._tell_if_clear()
