"""Commits that were made in a draft.

Git, in a jail, writes them as a bundle. That is checked into a repository of ours, from which they
are shown and judged. Only then do they enter the owner's, as a new branch.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import trio

from fence.drafts.cautions import with_cautions
from fence.drafts.changes import SUBMODULE_MODE, Branch, Commit, FileChange
from fence.drafts.disk import CHUNK, FILE, Version, remove_tree, version_at
from fence.drafts.git import Git, GitFailed, as_lines, complaint, fields, new_repository, quoted
from fence.drafts.scanning import MAX_CHANGED_BYTES, Scan
from fence.drafts.store import History, Record, StoredDraft
from fence.drafts.survey import why_no_call
from vats.files import private_folder
from vats.sandbox import programs

MAX_NEW_COMMITS, MAX_BRANCHES, MAX_VERSIONS = 1000, 20, 50_000

_SECONDS = 120
_MOST_COMMIT_BYTES = 1 << 20
# Its input names what is old. Git will not write a bundle with nothing in it.
_BUNDLE = """
{ git for-each-ref --format='%(refname)' refs/heads; echo HEAD; cat; } > "$HOME/wanted" &&
new=$(git rev-list -1 --ignore-missing --stdin < "$HOME/wanted") &&
{ [ -z "$new" ] || git bundle create "$HOME/bundle" --ignore-missing --stdin < "$HOME/wanted"; }
"""


class Quarantine:
    """The repository of ours. It borrows the owner's objects, and lends none."""

    def __init__(self, draft: StoredDraft, record: Record, history: History) -> None:
        self._draft, self._record, self._history = draft, record, history
        self._path = draft.path / "commits.git"
        self._git = Git.ours(self._path)
        self._owners = Git(Path(record.folder, "../" * history.prefix.count("/")))
        self._old = [] if history.is_withheld else [f"^{tip}" for tip in history.tips]

    async def fill(self, refs: str) -> None:
        """Unless it was last filled when the draft's refs were these. Raises GitFailed."""
        if (mark := self._path / f"filled-{refs}").exists():
            return
        if self._path.exists():
            remove_tree(self._path)
        new_repository(self._path, self._history.object_format)
        (self._path / "objects/info/alternates").write_bytes(
            as_lines(quoted(self._history.objects))
        )
        if self._history.shallow:
            (self._path / "shallow").write_bytes(as_lines(*self._history.shallow))
        await self._bundle(out := private_folder(self._path / "out"))
        await trio.to_thread.run_sync(self._take, out)
        remove_tree(out)
        mark.touch()

    async def _bundle(self, out: Path) -> None:
        source = self._draft.files / ".git"
        if source.is_symlink() or not source.is_dir():
            raise GitFailed("the draft's .git is no longer a folder")
        program = programs.JailedProgram(
            ("/bin/sh", "-c", _BUNDLE),
            {"GIT_DIR": str(source), "PATH": os.environ.get("PATH", os.defpath)},
            out,
            out,
            programs.JailGrants(read=(source,)),
            programs.ProcessLimits(file_size=MAX_CHANGED_BYTES),
            None if programs.why_no_isolation() else programs.Isolation(),
        )
        done = await programs.output_of(program, as_lines(*self._old), _SECONDS)
        if done.status:
            raise GitFailed(f"git could not bundle them: {complaint(done.err)}")

    def _take(self, out: Path) -> None:
        """`git fetch` checks a bundle's objects only from git 2.46, so its pack is given straight
        to the command that does."""
        heads, digits = [], 40 if self._history.object_format == "sha1" else 64
        out.chmod(0o700)
        if os.path.lexists(out / "bundle"):
            if (out / "bundle").is_symlink() or not (out / "bundle").is_file():
                raise GitFailed("their bundle is not a file")
            with os.fdopen(os.open(out / "bundle", FILE), "rb") as bundle:
                head, _, _ = bundle.read(8 * CHUNK).partition(b"\n\n")
                heads = re.findall(rb"(?m)^[0-9a-f]{%d} (?:HEAD|refs/heads/.+)$" % digits, head)
                os.lseek(bundle.fileno(), len(head) + 2, os.SEEK_SET)
                checked = "index-pack", "--stdin", "--fix-thin", "--strict"
                self._git.run(*checked, stdin=bundle, seconds=_SECONDS)
        (self._path / "heads").write_bytes(b"".join(line + b"\n" for line in heads))

    def branches(self, scan: Scan, made: float, shown_apart: frozenset[str]) -> list[Branch]:
        """The one that was checked out first. Raises GitFailed."""
        heads = [line.split(" ", 1) for line in os.fsdecode(self._read("heads")).split("\n")[:-1]]
        names: dict[str, str] = {}
        for tip, ref in sorted(heads, key=lambda head: head[1] != "HEAD"):
            inner = "" if not names else f"-{ref.removeprefix('refs/heads/')[:50]}"
            names.setdefault(tip, "fence/" + re.sub(r"[^\w-]", "-", self._draft.name + inner))
        if len(names) > MAX_BRANCHES:
            raise GitFailed(f"they are on over {MAX_BRANCHES} branches")
        old = [f"^{tip}" for tip in self._history.tips]
        order = "--topo-order", "--reverse", f"-{MAX_NEW_COMMITS + 1}"
        listed = partial(self._git.run, "rev-list", *order, "--ignore-missing", "--stdin")
        ids = {tip: listed(stdin=as_lines(tip, *old)).decode().split() for tip in names}
        if len(wanted := {id_ for each in ids.values() for id_ in each}) > MAX_NEW_COMMITS:
            raise GitFailed(f"there are over {MAX_NEW_COMMITS:,} of them")
        commits = self._commits(sorted(wanted), scan)
        found = (
            Branch(name, tuple(commits[id_] for id_ in ids[tip]), made, shown_apart)
            for tip, name in names.items()
        )
        # One that changes no file has no call that a loan could allow.
        return [each for each in found if each.changes and each.id not in self._record.applied]

    def _commits(self, ids: list[str], scan: Scan) -> dict[str, Commit]:
        self._extract(ids, _MOST_COMMIT_BYTES)
        commits = {id_: _parsed(id_, self._read(f"bytes/{id_}")) for id_ in ids}
        pairs = as_lines(*(" ".join([id_, *each.parents[:1]]) for id_, each in commits.items()))
        asked = "diff-tree", "--stdin", "-r", "-z", "--root", "--no-renames", "--always"
        with tempfile.TemporaryFile(dir=self._path) as out:  # A few trees can name 10^9 files.
            self._git.run(*asked, stdin=pairs, stdout=out, seconds=10)
            if out.tell() > 400 * MAX_VERSIONS:
                raise GitFailed(f"they change over {MAX_VERSIONS:,} files")
            out.seek(0)
            found, rows = iter(fields(out.read())), dict[str, list[list[str]]]()
        for each in found:
            if not each.startswith(":"):
                rows[each] = current = []
            elif why := why_no_call(path := next(found)):
                raise GitFailed(f"they have {path[:100]}, and {why}")
            else:
                current.append([*each[1:].split()[:4], path])
        sides = [(row[i], row[i + 2]) for each in rows.values() for row in each for i in (0, 1)]
        self._extract([id_ for mode, id_ in sides if int(mode, 8) not in (0, SUBMODULE_MODE)])
        versions = {side: self._version(int(side[0], 8), side[1]) for side in set(sides)}

        def changes(id_: str) -> Iterator[FileChange]:
            for old_mode, mode, old, new, path in rows[id_]:
                change = FileChange(path, versions[old_mode, old], versions[mode, new])
                yield with_cautions(change, scan.trees, scan.also_run)

        return {id_: replace(each, changes=tuple(changes(id_))) for id_, each in commits.items()}

    def _extract(self, ids: list[str], largest: int = MAX_CHANGED_BYTES) -> None:
        """Each object into a file of its own."""
        folder, asked = private_folder(self._path / "bytes"), as_lines(*set(ids))
        told = self._git.run("cat-file", "--batch-check=%(objectsize)", stdin=asked).split()
        if not all(map(bytes.isdigit, told)):
            raise GitFailed("some of their objects are missing")
        if sum(sizes := list(map(int, told))) > MAX_CHANGED_BYTES or max([0, *sizes]) > largest:
            raise GitFailed("they are too large")
        with tempfile.TemporaryFile(dir=self._path) as out:
            self._git.run("cat-file", "--batch", stdin=asked, stdout=out)
            out.seek(0)
            while line := out.readline().split():
                with (folder / line[0].decode()).open("wb") as file:
                    for left in range(int(line[2]), 0, -CHUNK):
                        file.write(out.read(min(left, CHUNK)))
                out.read(1)

    def _version(self, mode: int, id_: str) -> Version | None:
        if mode == SUBMODULE_MODE:
            (self._path / "bytes" / (id_ := f"at-{id_}")).write_text(
                f"Subproject commit {id_[3:]}\n"
            )
        if not mode:
            return None
        folder = self._path / "bytes"
        return replace(version_at(folder, id_, (folder / id_).stat()), mode=mode)

    def _read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def plan(self, branch: Branch) -> tuple[str, str, bool]:
        """The name and the commit that it is to have, and whether it has them already."""
        tip = self._replayed(branch) if self._history.is_withheld else branch.id
        listed = self._owners.line(
            "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads"
        )
        taken = {
            ref[11:].lower(): at for ref, at in (x.split(" ") for x in listed.split("\n") if x)
        }
        first = branch.name.replace("/", "-") if "fence" in taken else branch.name
        for number in range(1, len(taken) + 2):
            name = first if number == 1 else f"{first}-{number}"
            in_the_way = [ref for ref in taken if f"{ref}/".startswith(f"{name.lower()}/")]
            if not in_the_way or taken.get(name.lower()) == tip:
                break
        return name, tip, bool(in_the_way)

    def deliver(self, branch: Branch, name: str, tip: str) -> None:
        """Git refuses if a branch of that name has appeared meanwhile."""
        roots = {id_ for each in branch.commits for id_ in each.parents}
        roots -= {each.id for each in branch.commits}
        roots = {self._history.head} - {""} if self._history.is_withheld else roots
        old = [f"^{id_}" for id_ in roots]
        with tempfile.TemporaryFile(dir=self._path) as pack:
            packing = "pack-objects", "--revs", "--local", "--stdout"
            self._git.run(*packing, stdin=as_lines(tip, *old), stdout=pack)
            pack.seek(0)
            self._owners.run("index-pack", "--stdin", "--strict", stdin=pack)
        said = f"fence apply {self._draft.name}"
        self._owners.run("update-ref", "-m", said, f"refs/heads/{name}", tip, "")

    def _replayed(self, branch: Branch) -> str:
        """The same changes, made on the commit that the owner had. So what was hidden stays."""
        marks = {commit.id: f":{number}" for number, commit in enumerate(branch.commits, 1)}
        with tempfile.TemporaryFile(dir=self._path) as stream:
            for commit in branch.commits:
                parents = [marks.get(id_, self._history.head) for id_ in commit.parents]
                parents = list(filter(None, dict.fromkeys(parents or [self._history.head])))
                self._replay(commit, marks[commit.id], parents, stream)
            stream.seek(0)
            self._git.run("fast-import", "--quiet", "--force", stdin=stream)
        tip, prefix = self._git.line("rev-parse", "refs/replayed"), self._history.prefix
        if head := self._history.head:  # A new file could take the place of a hidden folder.
            touched = fields(self._git.run("diff-tree", "-r", "-z", "--name-only", head, tip))
            if set(touched) - {prefix + change.path for change in branch.changes}:
                raise GitFailed(f"{branch.name} would displace files that the draft did not have")
        return tip

    def _replay(self, commit: Commit, mark: str, parents: list[str], stream: IO[bytes]) -> None:
        stream.write(as_lines("reset refs/replayed", "commit refs/replayed", f"mark {mark}"))
        stream.write(b"author %b\ncommitter %b\n" % (commit.author, commit.committer))
        stream.write(b"data %d\n%b\n" % (len(commit.message), commit.message))
        stream.write(as_lines(*(f"{'merge' if n else 'from'} {p}" for n, p in enumerate(parents))))
        for change in sorted(commit.changes, key=lambda change: change.new is not None):
            path, new = quoted(self._history.prefix + change.path), change.new
            if new is None or new.file is None:
                stream.write(as_lines(f"D {path}"))
            else:
                stream.write(as_lines(f"M {new.mode:o} {new.file.name.removeprefix('at-')} {path}"))


def _parsed(id_: str, data: bytes) -> Commit:
    head, _, message = data.partition(b"\n\n")
    rows = [line.partition(b" ")[::2] for line in head.split(b"\n")]
    start = next((n for n, (word, _) in enumerate(rows) if word == b"author"), 0)
    parents = tuple(value.decode() for _, value in rows[1:start])  # Git's check fixes this order.
    return Commit(id_, parents, rows[start][1], rows[start + 1][1], message, ())
