"""The files that a run sees, copied as they are at its start.

Landlock cannot show a folder's names without all that is below it, and tools list the folder that
they start in. A copy has only what the owner listed and the caller may read. It holds still while
the borrower edits on, and the run can write in it.
"""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from vats.errors import Failed
from vats.rules.scopes import Scope
from vats.things.folder.limits import MAX_COPIED_BYTES, MAX_COPIED_FILES, CallTimer
from vats.things.folder.tree import Missing, Spot, Tree, open_file
from vats.things.folder.walks import Walk


def copy(
    tree: Tree, paths: Iterable[str], into: Path, timer: CallTimer, scopes: Sequence[Scope] = ()
) -> list[str]:
    """Gives the paths of the files that could not be read."""
    copier, walk = _Copier(into, scopes), Walk(tree, scopes, timer)
    for path in (each for each in paths if all(scope.leads_through(each) for scope in scopes)):
        # The borrower may have deleted it.
        with suppress(Missing), tree.spot(path) if path else tree.opened() as spot:
            found = spot.status() if path else os.fstat(spot.folder)
            if found is not None and stat.S_ISDIR(found.st_mode):
                copier.folder(spot, named=True)
                with closing(walk.files(spot, enters=copier.folder)) as files:
                    for file, _ in files:
                        copier.file(file)
            elif found is not None and all(scope.has_file(path) for scope in scopes):
                copier.file(spot)
    # Last, so that nothing is written through one. The jail judges each by where it leads.
    for path, target in copier.links.items():
        (into / path).symlink_to(target)
    return copier.unread


class _Copier:
    def __init__(self, into: Path, scopes: Sequence[Scope]) -> None:
        self._into, self._scopes, self._files, self._bytes = into, scopes, 0, 0
        self.links: dict[str, str] = {}
        self.unread: list[str] = []

    def folder(self, spot: Spot, *, named: bool = False) -> bool:
        if wanted := named or spot.name != ".git":
            self._count(0)
            # One that is only on the way is made if it leads to a file, just as it is listed.
            if all(scope.has_folder(spot.path) for scope in self._scopes):
                (self._into / spot.path).mkdir(parents=True, exist_ok=True)
        return wanted

    def file(self, spot: Spot) -> None:
        (target := self._into / spot.path).parent.mkdir(parents=True, exist_ok=True)
        try:
            found = os.stat(spot.name, dir_fd=spot.folder, follow_symlinks=False)
            if stat.S_ISLNK(found.st_mode):
                self.links[spot.path] = os.readlink(spot.name, dir_fd=spot.folder)
            descriptor = open_file(spot)[0] if stat.S_ISREG(found.st_mode) else None
        except (Failed, OSError):
            self.unread.append(spot.path)
            return
        if descriptor is None:
            self._count(0)
            return
        with os.fdopen(descriptor, "rb") as source:
            self._count(found.st_size)
            target.write_bytes(source.read(found.st_size))
        target.chmod(found.st_mode & 0o700 | 0o600)
        os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))

    def _count(self, size: int) -> None:
        self._files, self._bytes = self._files + 1, self._bytes + size
        if self._files > MAX_COPIED_FILES or self._bytes > MAX_COPIED_BYTES:
            raise Failed(
                f"the job sees over {MAX_COPIED_FILES:,} files or {MAX_COPIED_BYTES >> 20} MiB,"
                " which is too much to copy; the owner has to list less"
            )
