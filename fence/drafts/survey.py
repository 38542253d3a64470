"""What of the owner's folder goes into a draft."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fence.drafts.disk import FOLDER, closing, folder_at
from fence.drafts.git import Git, Repository, fields
from vats.atomic_files import PENDING
from vats.rules.scopes import MAX_PATH_CHARS, UNSPEAKABLE, Scope
from vats.things.folder.limits import MAX_DEPTH
from vats.things.folder.tree import is_git

# An ignored folder up to this size is copied. Unlike a mount, it can then be moved or removed.
_SMALL_ENTRIES, _SMALL_BYTES = 200, 4 << 20


def why_no_call(path: str) -> str:
    """Why no call to the folder can name that path, if that is so."""
    name = path.rpartition("/")[2]
    if UNSPEAKABLE.search(path):
        return "its name has a backslash, a control character or bytes that are not UTF-8"
    if len(path) >= MAX_PATH_CHARS or path.count("/") >= MAX_DEPTH:
        return "its path is too long or too deep"
    if name.lower().startswith(PENDING):
        return "its name is kept for writes in progress"
    return "it is a repository's own folder" if is_git(path) else ""


class Sight:
    """What the key may read: what its `path` rules allow, less the Good Fences home."""

    def __init__(self, folder: Path, scopes: Sequence[Scope], home: Path) -> None:
        self._scopes, self._home = scopes, home.stat()
        self._home_path = f"{home.relative_to(folder)}/" if home.is_relative_to(folder) else None

    @property
    def hides_something(self) -> bool:
        return bool(self._scopes or self._home_path)

    def hidden(self, paths: Sequence[str]) -> list[str]:
        """Those of these files that it may not."""
        hidden = [path for path in paths if self._home_path and path.startswith(self._home_path)]
        spelt = _speakable(paths) if self._scopes else paths
        for scope in self._scopes:
            if not scope.has_files(spelt):
                hidden += [p for p, s in zip(paths, spelt, strict=True) if not scope.has_file(s)]
        return hidden

    def enters(self, path: str, found: os.stat_result) -> bool:
        [spelt] = _speakable([path])
        is_home = os.path.samestat(found, self._home)
        return not is_home and all(scope.leads_through(spelt) for scope in self._scopes)

    def shows_when_empty(self, path: str) -> bool:
        return all(scope.has_folder(*_speakable([path])) for scope in self._scopes)


def _speakable(paths: Sequence[str]) -> Sequence[str]:
    is_plain = not UNSPEAKABLE.search("".join(paths))
    return paths if is_plain else [UNSPEAKABLE.sub("_", path) for path in paths]


@dataclass
class Listing:
    """Paths of folders end in a slash, and the top's is empty."""

    folders: dict[str, list[str]] = field(default_factory=dict)  # With their files, parents first.
    hidden: list[str] = field(default_factory=list)
    ignore_files: list[str] = field(default_factory=list)

    def count(self) -> int:
        return sum(map(len, self.folders.values()))


@dataclass(frozen=True)
class Survey:
    seen: Listing  # What git would see.
    ignored: dict[str, Listing]  # Each ignored folder.
    unnamable: list[str]


def survey(folder: Path, sight: Sight, git: Git | None, ignored: Iterable[str] = ()) -> Survey:
    """`ignored` are folders that count as that, whatever git says."""
    walk = _Walk(folder, sight, ignored)
    if git is not None:
        walk.learn_ignored(git, "")
    with folder_at(folder) as top:
        walk.enter(top, "", seen := Listing(), is_ignored=False)
    if listings := list(walk.ignored_folders.values()):
        _hide_other_names(folder, [p for each in [seen, *listings] for p in each.hidden], listings)
    return Survey(seen, walk.ignored_folders, walk.unnamable)


def _hide_other_names(folder: Path, hidden: list[str], listings: list[Listing]) -> None:
    """An ignored folder keeps its hard links, since uv and pnpm install by them. But not one to a
    hidden file."""
    under = (file for path in hidden for file in _files_at(folder, path))
    if not (linked := set(filter(None, map(_shared_inode, under)))):
        return
    for listing in listings:
        for parent, names in listing.folders.items():
            gone = {name for name in names if _shared_inode(f"{folder}/{parent}{name}") in linked}
            listing.hidden += [parent + name for name in gone]
            names[:] = set(names) - gone


def _files_at(folder: Path, path: str) -> Iterator[str]:
    """Git's own are left out: they are many, and a clone links them."""
    yield f"{folder}/{path}"
    if not is_git(path) and not (folder / path).is_symlink():
        yield from (f"{at}/{name}" for at, _, names in os.walk(folder / path) for name in names)


def _shared_inode(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        if stat.S_ISREG((found := os.lstat(path)).st_mode) and found.st_nlink > 1:
            return found.st_dev, found.st_ino
    return None


def is_small(folder: Path, listing: Listing) -> bool:
    def sizes() -> Iterator[int]:
        for parent, names in listing.folders.items():
            yield from (os.lstat(f"{folder}/{parent}{name}").st_size for name in names)

    try:
        is_few = listing.count() + len(listing.folders) <= _SMALL_ENTRIES
        return is_few and sum(sizes()) <= _SMALL_BYTES
    except OSError:  # Something is at work in it.
        return False


class _Walk:
    def __init__(self, folder: Path, sight: Sight, ignored: Iterable[str]) -> None:
        self._folder, self._sight, self._ignored = folder, sight, set(ignored)
        self.ignored_folders: dict[str, Listing] = {}
        self.unnamable: list[str] = []

    def learn_ignored(self, git: Git, prefix: str) -> None:
        """Git also lists a folder that merely has nothing but ignored files, and then those files.
        That is an ignored folder only if it ignores itself, as a virtual environment does."""
        asked = ["--others", "--ignored", "--directory", "--exclude-standard", "-z"]
        listed = {prefix + path for path in fields(git.run("ls-files", *asked))}
        opened = {path[: path.rstrip("/").rfind("/") + 1] for path in listed}
        self._ignored |= {p for p in listed if p not in opened or f"{p}.gitignore" in listed}

    def enter(self, folder: int, prefix: str, listing: Listing, *, is_ignored: bool) -> bool:
        """Gives whether anything of it is shown."""
        files, folders = list[str](), list[str]()
        entries = {entry.name: entry for entry in os.scandir(folder)}
        if prefix and not is_ignored and ".git" in entries:  # A submodule has rules of its own.
            inner = Repository.around(self._folder / prefix)
            if inner is not None and not inner.prefix:
                self.learn_ignored(inner.git, prefix)
        if ".gitignore" in entries:
            listing.ignore_files.append(f"{prefix}.gitignore")
        for name, entry in entries.items():
            if name == ".git":
                listing.hidden.append(prefix + name)
            elif entry.is_dir(follow_symlinks=False):
                folders.append(name)
            else:
                files.append(name)
        listing.hidden += (hidden := self._sight.hidden([prefix + name for name in files]))
        files = list(set(files) - {path[len(prefix) :] for path in hidden})
        if not is_ignored:
            files = [name for name in files if prefix + name not in self._ignored]
            files, folders = self._namable(prefix, files), self._namable(prefix, folders)
        listing.folders[prefix] = files
        inside = [self._inner(folder, prefix, name, listing, is_ignored) for name in folders]
        is_shown = bool(files or not prefix) or any(inside)
        if not is_shown and not self._sight.shows_when_empty(prefix[:-1]):
            del listing.folders[prefix]
        return prefix in listing.folders

    def _inner(self, at: int, prefix: str, name: str, listing: Listing, is_ignored: bool) -> bool:
        path, is_shown, noted = f"{prefix}{name}/", False, len(listing.hidden)
        try:
            with closing(os.open(name, FOLDER, dir_fd=at)) as folder:
                if path.count("/") > 2 * MAX_DEPTH or not self._sight.enters(
                    path[:-1], os.fstat(folder)
                ):
                    pass
                elif is_ignored or path not in self._ignored:
                    is_shown = self.enter(folder, path, listing, is_ignored=is_ignored)
                elif is_shown := self.enter(folder, path, own := Listing(), is_ignored=True):
                    self.ignored_folders[path] = own
        except (FileNotFoundError, NotADirectoryError):
            return False
        except PermissionError:
            pass
        if not is_shown:
            listing.hidden[noted:] = [path[:-1]]
        return is_shown

    def _namable(self, prefix: str, names: list[str]) -> list[str]:
        longest = prefix + max(names, key=len, default="")
        joined = "/".join(names)
        if not why_no_call(longest) and not _is_doubtful(joined):
            return names
        self.unnamable += [prefix + name for name in names if why_no_call(prefix + name)]
        return [name for name in names if not why_no_call(prefix + name)]


def _is_doubtful(joined: str) -> bool:
    return bool(UNSPEAKABLE.search(joined)) or PENDING in joined.lower() or is_git(joined)


def some_of(paths: Iterable[str], most: int = 5) -> str:
    """The shortest, which are as a rule the ones that a person knows."""
    paths = sorted(paths, key=lambda path: (path.rstrip("/").count("/"), path))
    more = f" and {len(paths) - most:,} more" if len(paths) > most else ""
    return ", ".join(path[:100] for path in paths[:most]) + more
