"""A command in a pseudo-terminal, as a person would run it."""

import os
import pty
import select
from contextlib import contextmanager


class Terminal:
    def __init__(self, descriptor, child):
        self._descriptor, self.child, self.unread = descriptor, child, ""

    def until(self, text):
        """All that was shown, up to and with `text`."""
        while text not in self.unread:
            assert select.select([self._descriptor], [], [], 60)[0], self.unread
            self.unread += os.read(self._descriptor, 4096).decode(errors="replace")
        shown, _, self.unread = self.unread.partition(text)
        return shown + text

    def type(self, text):
        os.write(self._descriptor, text.encode())


@contextmanager
def in_terminal(world, *args):
    ours, theirs = pty.openpty()
    try:
        with world.started(*args, stdin=theirs, stdout=theirs, stderr=theirs) as child:
            yield Terminal(ours, child)
    finally:
        os.close(ours)
        os.close(theirs)
