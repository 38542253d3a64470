"""Writing a file of the owner's whole or not at all, so that a kill leaves nothing beside it.

Where the disk allows, the new file has no name until it is complete. It needs one to be renamed,
so each name is first noted in the home, and the vat's next start removes what a kill left.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PENDING = ".fence-draft-"  # Starts the name of a write in progress. Old homes have such names.

_NOTE = ".draft-at-"  # A link to a pending file. Backups leave out such names.
_OPEN_FILES = Path("/proc/self/fd")


class PendingFile:
    def __init__(self, folder: int, name: str, mode: int) -> None:
        self._folder, self._name = folder, name
        unnamed = _unnamed(folder, mode)
        self._source = name if unnamed is None else str(_OPEN_FILES / str(unnamed))
        if unnamed is None:
            unnamed = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        self.file = os.fdopen(unnamed, "wb")

    def finish(self, like: os.stat_result | None = None, mode: int | None = None) -> None:
        """Sync it, with the owner of the file that it is to replace, and by default its mode."""
        self.file.flush()
        if like is not None:
            with suppress(OSError):  # Only root can give a file away, to a user that it knows.
                os.fchown(self.file.fileno(), like.st_uid, like.st_gid)
            mode = like.st_mode if mode is None else mode
        if mode is not None:
            with suppress(OSError):  # FAT and some shares have no modes.
                os.fchmod(self.file.fileno(), mode & 0o777)  # Any write ends set-user-id.
        os.fsync(self.file)

    def link_as(self, name: str) -> None:
        """Raises FileExistsError if that name is taken."""
        os.link(self._source, name, src_dir_fd=self._folder, dst_dir_fd=self._folder)

    def rename_to(self, name: str) -> None:
        if self._source != self._name:
            self.link_as(self._name)
        os.rename(self._name, name, src_dir_fd=self._folder, dst_dir_fd=self._folder)


class AtomicWriter:
    def __init__(self, notes: Path | None = None) -> None:
        """`notes` is a vat's own folder. A command has none, since nothing restarts it."""
        self._notes = notes

    def remove_left(self) -> None:
        for note in self._notes.glob(f"{_NOTE}*") if self._notes else ():
            with suppress(OSError):  # Its note stays, for the next start.
                if (pending := note.readlink()).name.startswith(PENDING):
                    pending.unlink(missing_ok=True)
                note.unlink()

    @contextmanager
    def new(
        self, path: Path, mode: int = 0o600, opened: int | None = None
    ) -> Iterator[PendingFile]:
        """In the folder at `path`, or in `opened` if the caller has it open. It is synced after."""
        with self.new_name(path, opened) as (folder, name):
            pending = PendingFile(folder, name, mode)
            with pending.file:
                yield pending

    @contextmanager
    def new_name(self, path: Path, opened: int | None = None) -> Iterator[tuple[int, str]]:
        """The open folder, and a name in it to make something under and then rename."""
        with ExitStack() as stack:
            folder = os.open(path, os.O_RDONLY) if opened is None else os.dup(opened)
            stack.callback(os.close, folder)
            name = PENDING + (token := secrets.token_hex(8))
            if self._notes is not None:
                (note := self._notes / f"{_NOTE}{token}").symlink_to(path / name)
                stack.callback(note.unlink, missing_ok=True)
            try:
                yield folder, name
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=folder)
            os.fsync(folder)


def _unnamed(folder: int, mode: int) -> int | None:
    """None on macOS, and on disks such as NFS and FAT."""
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, mode, dir_fd=folder)
    return None
