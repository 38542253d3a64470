"""Copying the owner's files into a draft, and into its base in the same pass."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fence.drafts.base import Base, BaseFile
from fence.drafts.disk import FILE, LINK_MODE, closing, folder_at, mode_of, region
from fence.drafts.survey import Listing

_NEW = os.O_RDWR | os.O_CREAT | os.O_EXCL
_CLONED_FROM = 64 << 10  # A smaller file is read once and written twice, which is as quick.
_BLOCK = 4096  # A disk shares only whole ones.


class Copier:
    def __init__(self, source: Path, target: Path, base: Base, done: Callable[[], None]) -> None:
        """`done` is called after each file."""
        self._source, self._target, self._base, self._done = source, target, base, done
        self._end = 0  # Of the base.
        self.hard_links: list[str] = []
        self.unreadable: list[str] = []

    def copy(self, listing: Listing, *, into_base: bool) -> None:
        with closing(os.open(self._base.pack, os.O_WRONLY | os.O_CREAT, 0o600)) as pack:
            for prefix, names in listing.folders.items():
                (self._target / prefix).mkdir(exist_ok=True)
                with (
                    suppress(FileNotFoundError),  # The owner has just removed it.
                    folder_at(self._source, prefix) as source,
                    folder_at(self._target, prefix) as target,
                ):
                    for name in names:
                        self._entry(source, target, prefix, name, pack if into_base else None)
                        self._done()

    def _entry(self, source: int, target: int, prefix: str, name: str, pack: int | None) -> None:
        try:
            found = os.stat(name, dir_fd=source, follow_symlinks=False)
            link = stat.S_ISLNK(found.st_mode) and os.readlink(os.fsencode(name), dir_fd=source)
            if not link and not stat.S_ISREG(found.st_mode):
                return
            if not link and found.st_nlink > 1 and pack is not None:
                # As the folder says: its other name may be hidden, and there is no telling.
                self.hard_links.append(prefix + name)
                return
            file = -1 if link else os.open(name, FILE, dir_fd=source)
        except FileNotFoundError:
            return
        except PermissionError:
            self.unreadable.append(prefix + name)
            return
        if link:
            os.symlink(link, name, dir_fd=target)
            kept = BaseFile(LINK_MODE, self._end, len(link))
            if pack is not None:
                _write(pack, link, self._end)
        else:
            try:
                kept = self._file(file, found, target, name, pack)
            finally:
                os.close(file)
        if pack is not None:
            self._base.files[prefix + name], self._end = kept, kept.offset + kept.size

    def _file(
        self, file: int, found: os.stat_result, target: int, name: str, pack: int | None
    ) -> BaseFile:
        mode, offset = mode_of(found), self._end
        copy = os.open(name, _NEW, mode & 0o777, dir_fd=target)
        try:
            if found.st_size < _CLONED_FROM:
                size = _write(copy, data := os.read(file, found.st_size), 0)
                if pack is not None:
                    _write(pack, data, offset)
            else:
                size, offset = _clone(file, copy, 0, found.st_size), -(-offset // _BLOCK) * _BLOCK
                if pack is not None:  # From the copy, which the owner is not editing.
                    _clone(copy, pack, offset, size)
            os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))  # For `make` and its kind.
            if (made := os.fstat(copy)).st_mode != mode:
                os.fchmod(copy, mode & 0o777)
                made = os.fstat(copy)
        finally:
            os.close(copy)
        return BaseFile(mode, offset, size, made.st_ino, made.st_ctime_ns)


def _write(file: int, data: bytes, offset: int) -> int:
    written = 0
    while written < len(data):
        written += os.pwrite(file, data[written:], offset + written)
    return written


def _clone(source: int, target: int, offset: int, size: int) -> int:
    """Btrfs, XFS and ZFS share the blocks. Between disks, and off Linux, the bytes are copied."""
    done = 0
    with suppress(OSError, AttributeError):
        while moved := os.copy_file_range(source, target, size - done, done, offset + done):
            done += moved
    for chunk in region(source, done, size - done):
        done += _write(target, chunk, offset + done)
    return done
