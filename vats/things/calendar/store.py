"""The file on disk, which other programs may change too."""

import fcntl
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from vats.atomic_files import AtomicWriter
from vats.errors import Failed
from vats.things.calendar import limits

_TOO_LARGE = f"over the limit of {limits.FILE_BYTES >> 20} MiB"


class CalendarFile:
    """Its errors reach borrowers, so they leave out the path."""

    def __init__(self, path: Path, locks: Path, writer: AtomicWriter | None = None) -> None:
        self.path, self._writer = path, writer or AtomicWriter()
        self._lock_path = locks / f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}.lock"
        self._lock: BinaryIO | None = None

    def claim(self) -> None:
        """Keep out the other vats of this home, since two things' calls would not take turns."""
        if self._lock is None:
            lock = self._lock_path.open("ab")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
                raise Failed("the calendar's file already belongs to another thing") from None
            self._lock = lock

    def release(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def read(self) -> bytes:
        """All of it, for every call: a change need not show in its size or its time."""
        with _saying("read"):
            self.claim()
            if not stat.S_ISREG(self.path.lstat().st_mode):
                raise Failed("the calendar's file is not an ordinary file")
            with self.path.open("rb") as file:
                if os.fstat(file.fileno()).st_size > limits.FILE_BYTES:
                    raise Failed(f"the calendar's file is {_TOO_LARGE}")
                return file.read()

    def create(self, data: bytes) -> None:
        with _saying("made"), self._writer.new(self.path.parent) as pending:
            pending.file.write(data)
            pending.finish()
            pending.link_as(self.path.name)

    def replace(self, old: bytes, new: bytes) -> None:
        if len(new) > limits.FILE_BYTES:
            raise Failed(f"the calendar's file would be {_TOO_LARGE}")
        with _saying("written"):
            before = self.path.stat()
            # Renaming over it would work, but its owner has said no.
            if not before.st_mode & 0o222 or not os.access(self.path, os.W_OK):
                raise Failed("the calendar's file is read-only")
            with self._writer.new(self.path.parent) as pending:
                pending.file.write(new)
                pending.finish(like=before)
                if self.read() != old:
                    raise Failed("another program has just changed the calendar; try again")
                pending.rename_to(self.path.name)


@contextmanager
def _saying(verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failed(f"the calendar's file cannot be {verb}: {error.strerror}") from None
