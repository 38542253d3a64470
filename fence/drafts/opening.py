"""Making a draft for a run, or taking one up again."""

import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import trio

from fence.drafts import git, ignore_rules
from fence.drafts.base import Base
from fence.drafts.copying import Copier
from fence.drafts.disk import folder_at, remove_tree, status_at
from fence.drafts.history import MAX_COMMITS, NewRepository, Withheld, refs_digest
from fence.drafts.store import History, Record, StoredDraft
from fence.drafts.survey import Listing, Sight, Survey, is_small, some_of, survey
from fence.owner.client import Owner
from fence.owner.staging import begin_draft
from vats.errors import FenceError, Refused
from vats.files import private_folder
from vats.keys.webkey import Webkey
from vats.sandbox.programs import Mount

Progress = Callable[[int, int], object]  # How many files are done, of how many.

_SLOW_SECONDS = 0.5
_MOST_MOUNTS = 100


@dataclass(frozen=True)
class OpenDraft:
    folder: Path  # The owner's.
    mounts: tuple[Mount, ...]  # The program works at the first.
    notes: list[str]
    is_new: bool


@asynccontextmanager
async def open_draft(
    owner: Owner, name: str, key: Webkey, *, progress: Progress | None = None, mounts: bool = True
) -> AsyncIterator[OpenDraft]:
    """Nothing else can run in it, apply it or discard it until the block ends.

    `progress` is called on a thread, and only if copying is slow. Without `mounts`, the ignored
    folders are copied too, and the program works in the copy, at that one's own path.
    """
    draft = StoredDraft(owner.home, name)
    with draft.locked():
        is_new = not draft.exists()
        try:
            source = await begin_draft(owner, key, draft.name)
            folder, started = source.place, time.time()
            scopes = sorted({scope.spelling for scope in source.scopes})
            sight = Sight(folder, source.scopes, owner.home.path)
            if is_new:
                maker = _Maker(draft, folder, sight, progress)
                record, mounted = await trio.to_thread.run_sync(maker.make, scopes, mounts)
            else:
                await _require_same_terms(owner, draft, folder, scopes)
                record = draft.record()
                mounted = await trio.to_thread.run_sync(_still_there, folder, sight, record.mounted)
            draft.keep_key(key)
            draft.save(record := replace(record, started=started, ended=None))
        except BaseException:
            if is_new:
                draft.remove()
            raise
        taken_up = [f"The draft {draft.name} goes on as it was left, without your changes since."]
        notes = record.notes if is_new else taken_up + record.notes
        try:
            if mounts:
                yield OpenDraft(folder, _mounts(draft, record, mounted), notes, is_new)
            else:
                yield OpenDraft(folder, (Mount(draft.files, draft.files, "write"),), notes, is_new)
        finally:
            draft.save(replace(record, ended=time.time()))


@contextmanager
def mounted_over(draft: OpenDraft, paths: Iterable[Path]) -> Iterator[None]:
    """A jail makes an empty file to mount one on. That is no change of the program's."""
    files, new = draft.mounts[0].source, []
    for path in (each for each in paths if draft.folder in each.parents):
        try:
            status_at(files, inner := str(path.relative_to(draft.folder)))
        except OSError:
            new.append(inner)
    try:
        yield
    finally:
        for inner in new:
            parent, _, name = inner.rpartition("/")
            with suppress(OSError), folder_at(files, parent) as folder:
                if not status_at(files, inner).st_size:
                    os.unlink(name, dir_fd=folder)


async def _require_same_terms(
    owner: Owner, draft: StoredDraft, folder: Path, scopes: list[str]
) -> None:
    record, other = draft.record(), "apply or discard it, or choose another name"
    if record.folder != str(folder):
        raise FenceError(f"{draft.name} is a draft of {record.folder}; {other}")
    if record.scopes != scopes:
        raise FenceError(f"the draft {draft.name} was made under other `path` rules; {other}")
    try:
        await owner.describe(draft.key())
    except Refused:
        raise loan_has_ended(draft) from None


def loan_has_ended(draft: StoredDraft) -> Refused:
    why = f"the loan of the draft {draft.name} has been revoked, which bars all of it"
    return Refused("key", f"{why}; `fence discard {draft.name}` removes it")


def _still_there(folder: Path, sight: Sight, paths: list[str]) -> dict[str, Listing]:
    found = survey(folder, sight, None, paths).ignored if paths else {}
    return {path: found[path] for path in paths if path in found}


def _mounts(draft: StoredDraft, record: Record, mounted: dict[str, Listing]) -> tuple[Mount, ...]:
    folder = Path(record.folder)
    mounts = [Mount(draft.files, folder, "write")]
    for path, listing in mounted.items():
        hidden = tuple(Path(each.removeprefix(path)) for each in listing.hidden)
        kept_in = private_folder(draft.path / "scratch" / str(record.mounted.index(path)))
        mounts.append(Mount(folder / path, folder / path, "scratch", hidden, kept_in))
    return tuple(mounts)


class _Maker:
    """It runs on a thread, and has git work on another while it copies."""

    def __init__(
        self, draft: StoredDraft, folder: Path, sight: Sight, progress: Progress | None
    ) -> None:
        self._draft, self._folder, self._sight, self._progress = draft, folder, sight, progress
        self._done = self._total = 0
        self._next_report = time.monotonic() + _SLOW_SECONDS
        self._base, self._notes = Base(draft), list[str]()

    def make(self, scopes: list[str], mounts: bool) -> tuple[Record, dict[str, Listing]]:
        draft, history, hooks = self._draft, None, []
        for left in draft.path.iterdir():  # By a kill.
            if left.name != "lock":
                remove_tree(left) if left.is_dir() else left.unlink()
        owners = git.Repository.around(self._folder)
        rules = ignore_rules.repository(draft)
        with ThreadPoolExecutor(1) as beside:
            started = owners and beside.submit(self._start_repository, owners)
            lister = owners.git if owners else git.Git.ours(rules, self._folder)
            found = survey(self._folder, self._sight, lister if git.is_installed() else None)
            ignore_rules.keep(draft, self._folder, owners, found.seen.ignore_files)
            mounted = self._copy(found, mounts)
        if started:
            repository, history = started.result()
            history = history or repository.without_history(self._base)
            for each in (rules, repository.path):
                (each / "info/exclude").write_bytes(repository.excludes())
            hooks = repository.hooks(self._folder)
            repository.path.rename(draft.files / ".git")
        self._base.seal()
        now, refs = time.time(), refs_digest(draft.files)[0]
        kept = sorted(found.ignored), list(mounted), history, hooks, refs, self._notes
        return Record(str(self._folder), scopes, now, now, None, *kept), mounted

    def _start_repository(self, owners: git.Repository) -> tuple[NewRepository, History | None]:
        repository, history = NewRepository(owners, self._draft.path / "new.git"), None
        try:
            history = repository.with_history(self._sight)
            if history.shallow:
                self._notes.append(
                    f"The draft's history is shallow: {MAX_COMMITS:,} commits at most."
                )
        except Withheld as why:
            self._notes.append(f"The draft has no git history: {why}.")
        return repository, history

    def _copy(self, found: Survey, mounts: bool) -> dict[str, Listing]:
        """Gives the ignored folders that are to be mounted."""
        large = [p for p, each in found.ignored.items() if not is_small(self._folder, each)]
        large.sort(key=lambda path: -found.ignored[path].count())
        mounted = {path: found.ignored[path] for path in large[:_MOST_MOUNTS] if mounts}
        copied = [listing for path, listing in found.ignored.items() if path not in mounted]
        self._total = sum(listing.count() for listing in [found.seen, *copied])
        copier = Copier(self._folder, self._draft.files, self._base, self._one_done)
        copier.copy(found.seen, into_base=True)
        for listing in copied:
            copier.copy(listing, into_base=False)
        for path in mounted:
            (self._draft.files / path).mkdir()
        said = {
            "Ignored folders, whose changes are never applied": found.ignored,
            "Not in the draft, as they are hard links": copier.hard_links,
            "Not in the draft, as they cannot be read": copier.unreadable,
            "Not in the draft, as no call can name them": found.unnamable,
        }
        self._notes += [f"{what}: {some_of(paths)}." for what, paths in said.items() if paths]
        return mounted

    def _one_done(self) -> None:
        self._done += 1
        if (now := time.monotonic()) > self._next_report:
            self._next_report = now + 0.1
            trio.from_thread.check_cancelled()
            if self._progress is not None:
                self._progress(self._done, self._total)
