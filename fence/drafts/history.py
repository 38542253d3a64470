"""A draft's `.git`. It is written afresh, so it has only what is put there on purpose: the objects
that branches and tags reach, and a few settings. It is made before any program has run."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fence.drafts.base import Base
from fence.drafts.disk import folder_at, region, small_file_at
from fence.drafts.git import Git, GitFailed, Repository, as_lines, fields, new_repository, quoted
from fence.drafts.store import History
from fence.drafts.survey import Sight, some_of

MAX_COMMITS = 5000  # The newest. So a start does not slow down as a project ages.

_KEPT = re.compile(
    r"user\.(name|email)|core\.(autocrlf|eol|filemode|ignorecase|precomposeunicode)"
    r"|branch\..+\.merge|remote\..+\.fetch"
)
_REMOTE_NAME = re.compile(r"[\w.-]+")
_URL = re.compile(r"((?:https?|ssh|git)://)(?:.*@)?([\w.:-]+/[\w./~-]*)|(git@[\w.-]+:[\w./~-]+)")
_FAST = ["--window=0", "--compression=0", "--delta-base-offset"]  # What is packed stays as it is.


class Withheld(Exception):
    """Says why the draft cannot have the history."""


class NewRepository:
    def __init__(self, owners: Repository, path: Path) -> None:
        self._owners, self.path, self._git = owners, path, Git.ours(path)
        self.settings = owners.settings()
        shape = "--format=%(objectname)\t%(refname)\t%(*objectname)\t%(HEAD)"
        listed = owners.git.line("for-each-ref", shape, "refs/heads", "refs/remotes", "refs/tags")
        self._refs = [line.split("\t") for line in listed.split("\n") if line]
        self._head, self._branch = next((ref[:2] for ref in self._refs if ref[3] == "*"), ("", ""))
        if not self._head:  # It is detached, or has no commit yet.
            self._head = owners.git.line("rev-parse", "--quiet", "--verify", "HEAD")
            self._branch = owners.git.line("symbolic-ref", "--quiet", "HEAD")

    def with_history(self, sight: Sight) -> History:
        """Raises Withheld."""
        if self._owners.prefix:
            raise Withheld("the folder is only a part of its repository")
        if sight.hidden([".git/HEAD", ".git/objects/pack/any.pack", ".git/objects/00/any"]):
            raise Withheld("the loan does not allow .git")
        try:
            return self._copied(sight)
        except GitFailed as error:
            raise Withheld(str(error)) from None

    def _copied(self, sight: Sight) -> History:
        refs = [ref[:3] for ref in self._refs]
        starts = [id_ for id_, _, _ in refs] + [self._head] * bool(self._head)
        newest = ["rev-list", f"--max-count={MAX_COMMITS}", "--parents", "--stdin"]
        found = self._owners.git.run(*newest, stdin=as_lines(*starts)).decode() if starts else ""
        parents = {id_: rest for id_, *rest in map(str.split, found.splitlines())}
        shallow = {id_ for id_, rest in parents.items() if not all(p in parents for p in rest)}
        shallow |= set(_read(self._owners.common / "shallow").decode().split()) & parents.keys()
        shallow |= {self._head} - parents.keys() - {""}
        kept = parents.keys() | shallow
        refs = [ref for ref in refs if (ref[2] or ref[0]) in kept]
        tips = sorted({id_ for id_, _, _ in refs} | {self._head} - {""})
        self._start({name: id_ for id_, name, _ in refs})
        if shallow:
            (self.path / "shallow").write_bytes(as_lines(*shallow))
        history = self._history(tips, sorted(shallow), is_withheld=False)
        borrowing = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": quoted(history.objects)}
        git = replace(self._git, variables={**self._git.variables, **borrowing})
        if tips and sight.hides_something:
            touched = ["--format=", "--name-only", "--no-renames", "--root", "-m", "-z", "--stdin"]
            paths = set(fields(git.run("log", *touched, stdin=as_lines(*tips))))
            if hidden := set(sight.hidden(list(paths))):
                raise Withheld(f"it holds {some_of(hidden, 3)}, which the loan hides")
        if tips:
            git.run("pack-objects", "--revs", *_FAST, "objects/pack/pack", stdin=as_lines(*tips))
        if self._head:
            git.run("read-tree", "HEAD")
        return history

    def without_history(self, base: Base) -> History:
        """One commit of the base, so that `git diff` and `git commit` work."""
        shutil.rmtree(self.path, ignore_errors=True)
        self._branch = self._branch or "refs/heads/main"
        self._start({})
        with tempfile.TemporaryFile(dir=self.path) as stream, base.pack.open("rb") as pack:
            said = "The files as this draft began\n"
            stream.write(as_lines(f"commit {self._branch}", "committer Good Fences <> now"))
            stream.write(as_lines(f"data {len(said)}", said))
            for path, kept in base.files.items():
                runs = "100755" if kept.mode & stat.S_IXUSR else "100644"
                mode = runs if stat.S_ISREG(kept.mode) else "120000"
                stream.write(as_lines(f"M {mode} inline {quoted(path)}", f"data {kept.size}"))
                stream.writelines(region(pack.fileno(), kept.offset, kept.size))
            stream.seek(0)
            quickly = ["--quiet", "--date-format=now", "--depth=0"]
            self._git.run("-c", "pack.compression=0", "fast-import", *quickly, stdin=stream)
        self._git.run("read-tree", "HEAD")
        shutil.rmtree(self.path / "logs", ignore_errors=True)
        return self._history([self._git.line("rev-parse", "HEAD")], [], is_withheld=True)

    def _start(self, refs: Mapping[str, str]) -> None:
        new_repository(self.path, self._owners.object_format, _kept_settings(self.settings))
        (self.path / "packed-refs").write_bytes(as_lines(*(f"{v} {k}" for k, v in refs.items())))
        head = f"ref: {self._branch}" if self._branch else self._head
        (self.path / "HEAD").write_bytes(as_lines(head))

    def _history(self, tips: list[str], shallow: list[str], *, is_withheld: bool) -> History:
        owners, objects = self._owners, str(self._owners.common / "objects")
        place = objects, owners.object_format, owners.prefix
        return History(*place, self._head, tips, shallow, is_withheld)

    def excludes(self) -> bytes:
        """The owner's ignore rules that are in no `.gitignore`."""
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
        named = os.path.expanduser(self.settings.get("core.excludesfile", usual))  # noqa: PTH111
        files = self._owners.top / named, self._owners.common / "info/exclude"
        return b"\n".join(map(_read, files))

    def hooks(self, folder: Path) -> list[str]:
        """The paths in the folder that the owner's git is pointed at, by a setting or a link."""
        top, common, settings = self._owners.top, self._owners.common, self.settings
        places = [top / settings.get("core.hookspath", common / "hooks"), *common.glob("hooks/*")]
        places += [common / v for k, v in settings.items() if re.match(r"include.*\.path$", k)]
        real = (Path(os.path.realpath(place)) for place in places)
        inside = (p for p in real if p.is_relative_to(folder) and not p.is_relative_to(common))
        return [str(path.relative_to(folder)) for path in inside]


def _read(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes()
    return b""


def _kept_settings(settings: Mapping[str, str]) -> str:
    text = "[gc]\n\tauto = 0\n"
    for name, value in settings.items():
        if re.fullmatch(r"remote\..+\.url", name) and (url := _URL.match(value)):
            value = "".join(filter(None, url.groups()))  # With no user, password or query.
        elif re.fullmatch(r"branch\..+\.remote", name):
            if not _REMOTE_NAME.fullmatch(value):  # It can be a URL too.
                continue
        elif not _KEPT.fullmatch(name):
            continue
        section, *middle, key = name.split(".")
        if not middle or section != "remote" or _REMOTE_NAME.fullmatch(".".join(middle)):
            inner = f" {quoted('.'.join(middle))}" if middle else ""
            text += f"[{section}{inner}]\n\t{key} = {quoted(value)}\n"
    return text


def has_stash(files: Path) -> bool:
    packed = small_file_at(files, ".git/packed-refs")
    return bool(small_file_at(files, ".git/refs/stash")) or b" refs/stash\n" in packed


def refs_digest(files: Path) -> tuple[str, float]:
    """Tells, without git, whether a draft's refs may have moved; and when they last did."""
    digest, latest, waiting = hashlib.sha256(), 0.0, [".git"]
    for prefix in waiting:  # It grows as we go.
        with suppress(OSError), folder_at(files, prefix) as folder:
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                path = f"{prefix}/{entry.name}"
                if prefix == ".git" and entry.name not in (
                    "HEAD",
                    "packed-refs",
                    "refs",
                    "reftable",
                ):
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    found = entry.stat(follow_symlinks=False)
                    digest.update(repr((path, found.st_size, found.st_ctime_ns)).encode())
                    digest.update(small_file_at(files, path, 1024))
                    latest = max(latest, found.st_ctime)
                elif path.count("/") < 16:
                    waiting.append(path)
    return digest.hexdigest(), latest
