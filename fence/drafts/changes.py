"""What a draft holds: changes, each of which stands for calls that have not been made yet."""

import hashlib
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from fence.drafts.disk import Version
from fence.drafts.patches import shown_lines

SUBMODULE_MODE = 0o160000

Effect = tuple[str, str, bool, bool]


class Change(Protocol):
    """All that listing, numbering and choosing know of one."""

    @property
    def id(self) -> str:
        """It differs if anything that would be shown or done does."""

    @property
    def name(self) -> str:
        """What it can be chosen by, besides its number."""

    @property
    def cautions(self) -> tuple[str, ...]:
        """With any, it goes in only after the owner has seen it."""

    def summary(self) -> str: ...

    def details(self) -> Iterator[str]: ...


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def effect_of(path: str, sha256: str = "", mode: int = 0, is_link: bool = False) -> Effect:
    """What a call leaves at a path, as far as git tells versions apart."""
    return path, sha256, bool(mode & stat.S_IXUSR), is_link


@dataclass(frozen=True)
class FileChange:
    """One `write` or `delete`."""

    path: str
    old: Version | None
    new: Version | None
    made: float = 0
    cautions: tuple[str, ...] = ()

    @cached_property
    def id(self) -> str:
        return _digest(self.path, self.old, self.new)

    @property
    def name(self) -> str:
        return self.path

    @property
    def effect(self) -> Effect:
        """The same in a commit as in the files, so that one call serves for both."""
        if (new := self.new) is None:
            return effect_of(self.path)
        return effect_of(self.path, new.sha256, new.mode, new.is_link)

    def summary(self) -> str:
        old, new = self.old, self.new
        verb = "delete" if new is None else "add" if old is None else "change"
        more = ""
        if new is not None and (old is None or old.mode != new.mode):
            was = f"{_kind(old)} to " if old else ""
            is_usual = old is None and new.mode in (0o100644, 0o100664)
            more = "" if is_usual else f" ({was}{_kind(new)})"
        return f"{verb} {self.path}{more}"

    def details(self) -> Iterator[str]:
        return shown_lines(self.old, self.new)


def _kind(version: Version) -> str:
    if stat.S_ISREG(version.mode):
        return f"mode {version.mode & 0o777:o}"
    return "link" if version.is_link else "submodule"


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    author: bytes  # As git has these two: a name, an address and a time.
    committer: bytes
    message: bytes
    changes: tuple[FileChange, ...]  # From its first parent.


@dataclass(frozen=True)
class Branch:
    """Commits that were made inside. Each version of a file in them is one call."""

    name: str  # Which it is to have in the owner's repository.
    commits: tuple[Commit, ...]  # Parents first.
    made: float
    shown_apart: frozenset[str]  # The ids of the changes to the draft's files.

    @property
    def id(self) -> str:
        return self.commits[-1].id

    @property
    def changes(self) -> list[FileChange]:
        return [change for commit in self.commits for change in commit.changes]

    @property
    def cautions(self) -> tuple[str, ...]:
        said = (f"{each.path}: {why}" for each in self.changes for why in each.cautions)
        return tuple(dict.fromkeys(said))

    def summary(self) -> str:
        return f"branch {self.name} ({counted(len(self.commits), 'commit')})"

    def details(self) -> Iterator[str]:
        for commit in self.commits:
            author = commit.author.decode(errors="surrogateescape").rsplit(" ", 2)[0]
            yield f"{'merge' if len(commit.parents) > 1 else 'commit'} {commit.id[:12]} by {author}"
            message = commit.message.decode(errors="surrogateescape").rstrip("\n")
            yield from (f"  | {line}" for line in message.split("\n"))
            for change in commit.changes:
                is_shown = change.id in self.shown_apart
                yield f"* {change.summary()}{', as above' * is_shown}"
                yield from () if is_shown else change.details()


@dataclass(frozen=True)
class LeftOut:
    """Something in a draft that cannot be applied."""

    path: str
    why: str


@dataclass(frozen=True)
class Contents:
    changes: list[FileChange | Branch]
    left_out: list[LeftOut]
    ignored: list[str]  # New files, or their folders.


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
