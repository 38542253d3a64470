"""Finding what has been changed in a draft's files."""

import os
import stat
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from fence.drafts import ignore_rules
from fence.drafts.base import Base
from fence.drafts.cautions import ReadLink, leads_to, runs_by_itself, with_cautions
from fence.drafts.changes import Contents, FileChange, LeftOut
from fence.drafts.disk import FOLDER, LINK_MODE, closing, folder_at, version_at
from fence.drafts.store import Record, StoredDraft
from fence.drafts.survey import why_no_call

MAX_CHANGED_BYTES = 2 << 30  # In all. A sparse file costs nothing to make, and long to read.


def link_at(top: Path, path: str) -> str | None:
    parent, _, name = path.rpartition("/")
    with suppress(OSError, ValueError), folder_at(top, parent) as folder:
        return os.readlink(name, dir_fd=folder)
    return None


class Scan:
    def __init__(self, draft: StoredDraft, record: Record, base: Base, *, is_still: bool) -> None:
        """`is_still` says that no program is running, so what one has locked can be opened."""
        self._draft, self._record, self._base, self._is_still = draft, record, base, is_still
        self._skipped = {*record.ignored, *[".git/", ".git"] * bool(record.history)}
        self._old_folders = {path[: path.rfind("/") + 1] for path in base.files}
        self._missing = set(base.files)
        self._found: dict[str, tuple[os.stat_result, float]] = {}  # With when it was put there.
        self._folders: dict[str, float] = {}
        self._left_out: dict[str, str] = {}
        self._links = Counter[int]()  # How many names of each file are in the draft.
        self._ignore_files: list[str] = []
        self.trees: list[ReadLink] = [
            partial(link_at, p) for p in (draft.files, Path(record.folder))
        ]
        self.also_run = self._what_also_runs()

    def contents(self) -> Contents:
        if self._is_still:
            self._unlock(None, str(self._draft.files), self._draft.files.lstat(), 0o700)
        with folder_at(self._draft.files) as top:
            self._enter(top, "", 0)
        ignored = self._take_out_ignored()
        changes = [
            FileChange(p, self._base.version(p), None, self._emptied(p)) for p in self._gone()
        ]
        room = MAX_CHANGED_BYTES
        for path, (found, made) in sorted(self._found.items(), key=lambda each: each[1][0].st_size):
            kept = self._base.files.get(path)
            is_paid_for = kept is not None and kept.size == found.st_size
            if found.st_nlink > self._links[found.st_ino]:
                self._left_out[path] = "it is a hard link to a file that is not in the draft"
            elif not is_paid_for and (room := room - found.st_size) < 0:
                self._left_out[path] = f"a draft carries {MAX_CHANGED_BYTES >> 30} GiB of changes"
            else:
                changes += self._change(path, found, made)
        changes.sort(key=lambda change: change.path)
        return Contents(
            [with_cautions(change, self.trees, self.also_run) for change in changes],
            [LeftOut(*each) for each in sorted(self._left_out.items())],
            ignored,
        )

    def _enter(self, folder: int, prefix: str, since: float) -> None:
        """A file is as new as any new folder round it, since it may have been moved with that."""
        self._folders[prefix] = os.fstat(folder).st_ctime
        if prefix and prefix not in self._old_folders:
            since = max(since, self._folders[prefix])
        for entry in list(os.scandir(folder)):
            is_folder = entry.is_dir(follow_symlinks=False)
            path = prefix + entry.name + "/" * is_folder
            if path in self._skipped:
                continue
            try:
                found = entry.stat(follow_symlinks=False)
                if entry.name == ".gitignore":
                    self._ignore_files.append(path)
                if self._base.is_untouched(path, found):
                    self._missing.discard(path)
                elif why := why_no_call(path.rstrip("/")):
                    self._left_out[path] = why
                elif is_folder:
                    self._unlock(folder, entry.name, found, 0o500)
                    with closing(os.open(entry.name, FOLDER, dir_fd=folder)) as inner:
                        self._enter(inner, path, since)
                elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
                    self._links[found.st_ino] += 1
                    made = max(since, found.st_ctime)
                    self._found[path] = self._unlock(folder, entry.name, found, 0o400), made
                    self._missing.discard(path)
                else:
                    self._left_out[path] = "it is a pipe, a socket or a device"
            except FileNotFoundError:  # A program is running.
                continue
            except OSError as error:
                self._left_out[path] = f"it cannot be read: {error.strerror}"

    def _unlock(
        self, at: int | None, name: str, found: os.stat_result, bits: int
    ) -> os.stat_result:
        if not self._is_still or found.st_mode & bits == bits or stat.S_ISLNK(found.st_mode):
            return found
        os.chmod(name, found.st_mode & 0o777 | bits, dir_fd=at)
        return os.stat(name, dir_fd=at, follow_symlinks=False)

    def _change(self, path: str, found: os.stat_result, made: float) -> list[FileChange]:
        try:
            old, new = self._base.version(path), version_at(self._draft.files, path, found)
        except OSError as error:
            self._left_out[path] = f"it cannot be read: {error.strerror}"
            return []
        return [] if old == new else [FileChange(path, old, new, made)]

    def _gone(self) -> list[str]:
        """What could not be looked at is not taken for deleted."""
        unseen = tuple(path for path in self._left_out if path.endswith("/"))
        return [p for p in self._missing if p not in self._left_out and not p.startswith(unseen)]

    def _emptied(self, path: str) -> float:
        while (path := path[: path.rstrip("/").rfind("/") + 1]) not in self._folders:
            pass
        return self._folders[path]

    def _take_out_ignored(self) -> list[str]:
        """Gives each as the first folder on its way that has nothing else, or as itself."""
        new = [path for path in [*self._found, *self._left_out] if path not in self._base.files]
        own = self._ignore_files if any(p in self._found for p in self._ignore_files) else []
        ignored = ignore_rules.ignored(self._draft, self._record, new, own)
        for path in ignored:
            self._found.pop(path, None)
            self._left_out.pop(path, None)
        if not ignored:
            return []
        used = {folder for path in [*self._base.files, *self._found] for folder in _ways(path)}
        return sorted({next((f for f in _ways(p) if f not in used), p) for p in ignored})

    def _what_also_runs(self) -> list[str]:
        """The hooks and settings that the owner's git is pointed at, and what is at the far end of
        a link that stands for a hook or the like."""
        folder, found = Path(self._record.folder), list(self._record.hooks)
        for path, kept in self._base.files.items():
            if kept.mode == LINK_MODE and runs_by_itself(path):
                end = leads_to(path, link_at(folder, path) or "/", partial(link_at, folder))
                found += [end] if end else []
        return found


def _ways(path: str) -> list[str]:
    return [path[: at + 1] for at, char in enumerate(path) if char == "/"]
