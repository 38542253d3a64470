"""Going through the tree in order, seeing only what the key's `path` rules allow."""

import os
import stat
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import islice
from operator import attrgetter
from typing import Literal, TypeAlias

from vats.atomic_files import PENDING
from vats.errors import Failed
from vats.rules.scopes import MAX_PATH_CHARS, UNSPEAKABLE, Scope
from vats.things.folder.limits import MAX_DEPTH, MAX_FOLDER_ENTRIES, CallTimer
from vats.things.folder.tree import Missing, Spot, Tree

Kind: TypeAlias = Literal["file", "folder", "other"]

_NAME = attrgetter("name")
_BATCH = 100


class Walk:
    """Goes through a `Tree` in order, past what a key's `path` rules hide."""

    def __init__(self, tree: Tree, scopes: Sequence[Scope], timer: CallTimer) -> None:
        self._tree, self._scopes, self._timer = tree, scopes, timer

    @contextmanager
    def start(self, path: str) -> Iterator[tuple[Spot, Kind]]:
        """What is hidden fails just as what is absent does."""
        with ExitStack() as stack:
            if not path:
                yield stack.enter_context(self._tree.opened()), "folder"
                return
            try:
                spot = stack.enter_context(self._tree.spot(path))
            except PermissionError:
                raise Missing(path) from None
            if (found := spot.status()) is None or self._tree.is_closed(found):
                raise Missing(path)
            if stat.S_ISDIR(found.st_mode) and self._shows_folder(spot):
                yield spot, "folder"
            elif stat.S_ISDIR(found.st_mode) or not self.shows_file(path):
                raise Missing(path)
            else:
                self._tree.plain_file(spot)
                yield spot, "file"

    def children(self, spot: Spot, first: str) -> Generator[str, None, None]:
        """Their paths, from `first` on. A folder's ends in a slash."""
        for folder, kinds in self._entries(spot, first):
            for path, kind in kinds.items():
                if kind != "folder":
                    yield path
                elif self._shows_folder(_spot(folder, path)):
                    yield f"{path}/"

    def files(
        self, spot: Spot, first: str = "", enters: Callable[[Spot], bool] = bool
    ) -> Generator[tuple[Spot, Kind], None, None]:
        """All that is not a folder, at any depth, from the path `first` on. A spot is good until
        the next is asked for. `enters` chooses among the folders."""
        for folder, kinds in self._entries(spot, first):
            for path, kind in kinds.items():
                child = _spot(folder, path)
                if kind != "folder":
                    yield child, kind
                elif enters(child):
                    with suppress(Missing, FileNotFoundError, NotADirectoryError, PermissionError):
                        yield from self.files(child, first, enters)

    def _entries(self, spot: Spot, first: str) -> Iterator[tuple[int, dict[str, Kind]]]:
        """The open folder, with a batch of the files that are shown and the folders that might
        be."""
        if spot.path.count("/") + 1 >= MAX_DEPTH:
            return
        with self._tree.inner(spot) as folder:
            with os.scandir(folder) as scan:
                entries = list(islice(scan, MAX_FOLDER_ENTRIES + 1))
            if len(entries) > MAX_FOLDER_ENTRIES:
                raise Failed(f"a folder there has over {MAX_FOLDER_ENTRIES:,} entries")
            entries.sort(key=_NAME)
            prefix = f"{spot.path}/" if spot.path else ""
            least = first[len(prefix) :].partition("/")[0] if first.startswith(prefix) else ""
            for at in range(bisect_left(entries, least, key=_NAME), len(entries), _BATCH):
                self._timer.require_time()
                yield folder, self._shown(folder, prefix, entries[at : at + _BATCH])

    def _shown(self, folder: int, prefix: str, entries: list[os.DirEntry[str]]) -> dict[str, Kind]:
        names = "/".join(map(_NAME, entries))
        if PENDING in names or UNSPEAKABLE.search(names):
            entries = [
                e for e in entries if not (e.name.startswith(PENDING) or UNSPEAKABLE.search(e.name))
            ]
        kinds: dict[str, Kind] = {
            path: "file" if entry.is_file(follow_symlinks=False) else _other_kind(entry)
            for entry in entries
            if len(path := prefix + entry.name) < MAX_PATH_CHARS
        }
        files = [path for path, kind in kinds.items() if kind != "folder"]
        doubtful = [scope for scope in self._scopes if not scope.has_files(files)]
        return {
            path: kind
            for path, kind in kinds.items()
            if (
                self._may_enter(_spot(folder, path))
                if kind == "folder"
                else not doubtful or all(scope.has_file(path) for scope in doubtful)
            )
        }

    def _may_enter(self, spot: Spot) -> bool:
        try:
            found = os.stat(spot.name, dir_fd=spot.folder, follow_symlinks=False)
        except OSError:
            return False
        is_open = not self._tree.is_closed(found)
        return is_open and all(scope.leads_through(spot.path) for scope in self._scopes)

    def shows_file(self, path: str) -> bool:
        return all(scope.has_file(path) for scope in self._scopes)

    def _shows_folder(self, spot: Spot) -> bool:
        """One that is only on the way has to lead to a file: `*.py` could lead through any."""
        with suppress(Missing, FileNotFoundError, NotADirectoryError, PermissionError):
            if all(scope.has_folder(spot.path) for scope in self._scopes):
                return True
            with closing(self.files(spot)) as files:
                return any(files)
        return False


def _spot(folder: int, path: str) -> Spot:
    return Spot(folder, path.rpartition("/")[2], path)


def _other_kind(entry: os.DirEntry[str]) -> Kind:
    return "folder" if entry.is_dir(follow_symlinks=False) else "other"
