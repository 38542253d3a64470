"""The `Folder` interface: it keeps calls in order, and does their work on threads."""

import builtins
from collections.abc import Callable, Sequence
from typing import TypeVar

import trio

from vats.errors import Failed
from vats.interfaces import Values
from vats.rules.scopes import scope_of
from vats.tasks import Latch
from vats.things.folder import reading, searches
from vats.things.folder.changes import ExactWrite, FileChanges
from vats.things.folder.jobs import Jobs
from vats.things.folder.limits import CallTimer
from vats.things.folder.loan_diff import loan_diff
from vats.things.folder.spellings import hinting
from vats.things.folder.tree import Tree, parsed, parsed_for_a_file
from vats.things.folder.walks import Walk
from vats.things.history import Caller
from vats.views import UndoStep

T = TypeVar("T")
Scopes = Sequence[Values]  # The key's `path` rules.
Loans = Sequence[str]  # The ids of its loans, oldest first.
_THREADS = 4  # Each folder has its own, so a busy one keeps no other waiting.


class Folder:
    def __init__(self, tree: Tree, changes: FileChanges, jobs: Jobs) -> None:
        self._tree, self._changes, self._jobs = tree, changes, jobs
        self._threads = trio.CapacityLimiter(_THREADS)
        self._under_way: dict[Latch, bool] = {}  # Whether each call only reads.
        self._closed = False

    async def list(
        self, path: str, glob: str, after: str, scopes: Scopes = (), draft: str = ""
    ) -> Values:
        def work(walk: Walk, timer: CallTimer) -> Values:
            if draft:
                with self._tree.opened():
                    return {}
            return searches.list_paths(walk, parsed(path), glob.strip(), after, timer)

        return await self._read(self._scoped(scopes, work))

    async def read(self, path: str, start: int, end: int, scopes: Scopes = ()) -> Values:
        def work(_: Walk, timer: CallTimer) -> Values:
            return reading.read(self._tree, parsed(path), start, end, timer)

        return await self._read(self._scoped(scopes, work))

    async def grep(
        self,
        pattern: str,
        path: str,
        glob: str,
        after: str,
        context: int,
        gitignore: bool,
        scopes: Scopes = (),
    ) -> Values:
        def work(walk: Walk, timer: CallTimer) -> Values:
            where = parsed(path), glob.strip(), after
            return searches.grep(walk, pattern, *where, timer, context, gitignore)

        return await self._read(self._scoped(scopes, work))

    async def diff(self, path: str, after: str, scopes: Scopes = (), loans: Loans = ()) -> Values:
        def work(walk: Walk, timer: CallTimer) -> Values:
            history = self._changes.files.history
            return loan_diff(self._tree, history, loans, walk, parsed(path), after, timer)

        return await self._read(self._scoped(scopes, work))

    async def write(
        self,
        path: str,
        text: str,
        hash_: str,
        scopes: Scopes = (),
        loans: Loans = (),
        entry: int = 0,
        exact: Values | None = None,
        source: str = "",
        branch: str = "",
    ) -> str:
        def work() -> str:
            name, by = parsed_for_a_file(path), Caller(loans, entry)
            if exact is None:
                return self._changes.write(name, text, hash_, by)
            return self._changes.write_exact(name, ExactWrite(**exact), source, text, hash_, by)

        return "" if branch else await self._change(scopes, work)

    async def edit(
        self,
        path: str,
        old: str,
        new: str,
        hash_: str,
        every: bool,
        scopes: Scopes = (),
        loans: Loans = (),
        entry: int = 0,
    ) -> str:
        by = Caller(loans, entry)
        return await self._change(
            scopes, lambda: self._changes.edit(parsed(path), old, new, hash_, by, every=every)
        )

    async def move(
        self, path: str, to: str, scopes: Scopes = (), loans: Loans = (), entry: int = 0
    ) -> None:
        by = Caller(loans, entry)
        await self._change(
            scopes, lambda: self._changes.move(parsed(path), parsed_for_a_file(to), by)
        )

    async def delete(
        self,
        path: str,
        scopes: Scopes = (),
        loans: Loans = (),
        entry: int = 0,
        exact: Values | None = None,
        branch: str = "",
    ) -> None:
        def work() -> None:
            name, by = parsed(path), Caller(loans, entry)
            if exact is None:
                return self._changes.delete(name, by)
            return self._changes.delete_exact(name, exact["hash"], exact["folders"], by)

        if not branch:
            await self._change(scopes, work)

    async def undo(self, loans: Loans, dry_run: bool) -> builtins.list[UndoStep]:
        """Not in the interface: only the maker calls it."""
        files = self._changes.files
        return await self._change((), lambda: files.history.undo(loans, files, dry_run=dry_run))

    async def jobs(self) -> builtins.list[Values]:
        if self._closed:
            raise Failed("no such thing")
        return self._jobs.listed()

    async def start(
        self,
        name: str,
        args: object = None,
        scopes: Scopes = (),
        loans: Sequence[str] = (),
        offline: bool = False,
    ) -> str:
        return await self._jobs.start(name, self._read, args, scopes, loans, offline)

    async def result(self, run: str, wait: int, scopes: Scopes = ()) -> Values:
        return await self._jobs.result(run, wait, scopes)

    def close(self) -> None:
        """Capabilities that are still live stop working."""
        self._closed = True
        self._jobs.remove()

    def _scoped(
        self, scopes: Scopes, work: Callable[[Walk, CallTimer], T]
    ) -> Callable[[CallTimer], T]:
        def with_hints(timer: CallTimer) -> T:
            with hinting(walk := self._walk(scopes, timer)):
                return work(walk, timer)

        return with_hints

    def _walk(self, scopes: Scopes, timer: CallTimer) -> Walk:
        try:
            told = [scope_of(tuple(each["patterns"]), tuple(each["excluded"])) for each in scopes]
        except ValueError as error:
            raise Failed(f"bad scope: {error}") from None
        return Walk(self._tree, told, timer)

    async def _read(self, work: Callable[[CallTimer], T]) -> T:
        return await self._in_order(work, reads=True)

    async def _change(self, scopes: Scopes, work: Callable[[], T]) -> T:
        return await self._in_order(self._scoped(scopes, lambda *_: work()), reads=False)

    async def _in_order(self, work: Callable[[CallTimer], T], *, reads: bool) -> T:
        timer = CallTimer()
        ahead = [call for call, only_reads in self._under_way.items() if not (reads and only_reads)]
        self._under_way[done := Latch()] = reads
        try:
            for call in reversed(ahead):
                await call.wait()
            return await self._on_thread(work, timer)
        finally:
            del self._under_way[done]
            done.open()

    async def _on_thread(self, work: Callable[[CallTimer], T], timer: CallTimer) -> T:
        def if_still_wanted() -> T:
            if self._closed:
                raise Failed("no such thing")
            timer.require_time()
            return work(timer)

        try:
            return await trio.to_thread.run_sync(if_still_wanted, limiter=self._threads)
        except OSError as error:
            raise Failed(f"the disk says: {error.strerror}") from None
