"""A folder's jobs, and their runs."""

import logging
import secrets
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from vats.atomic_files import PENDING
from vats.errors import Failed
from vats.files import private_folder
from vats.interfaces import Values, suggest
from vats.things.folder import copies
from vats.things.folder.job_specs import JobSpec
from vats.things.folder.limits import KEPT_RUNS, MAX_RUNS_AT_ONCE, MAX_WAIT_SECONDS, CallTimer
from vats.things.folder.runs import JobRun
from vats.things.folder.tree import Tree

log = logging.getLogger(__name__)


class Jobs:
    def __init__(
        self,
        specs: Mapping[str, JobSpec],
        tree: Tree,
        closed: Sequence[Path],
        records: Path,
        nursery: trio.Nursery,
    ) -> None:
        self._specs, self._tree, self._closed = specs, tree, closed
        self._records, self._nursery = records, nursery
        self._runs: dict[str, JobRun] = {}  # Oldest first.
        self._at_once, self._is_removed = 0, False
        for record in sorted(records.glob("run-*"), key=lambda each: each.stat().st_mtime):
            with suppress(ValueError, KeyError, TypeError):  # A damaged one reads as no such run.
                run = self._runs[record.name] = JobRun.recorded(record)
                if run.space.name.startswith(PENDING):
                    run.clear_space()

    def listed(self) -> list[Values]:
        return [{"name": name, "command": each.shown} for name, each in self._specs.items()]

    async def start(
        self, name: str, as_a_read: Callable[[Callable[[CallTimer], JobRun]], Awaitable[JobRun]]
    ) -> str:
        """`as_a_read` does blocking work in its turn among the folder's calls."""
        if (spec := self._specs.get(name.strip())) is None:
            raise Failed(f"there is no job {name[:50]!r}; {suggest(name, self._specs)}")
        if self._at_once >= MAX_RUNS_AT_ONCE:
            raise Failed(f"{MAX_RUNS_AT_ONCE} runs are under way; start it when one has ended")
        self._at_once += 1
        try:
            run = await as_a_read(lambda timer: self._prepare(spec, timer))
        except BaseException:
            self._at_once -= 1
            raise
        self._runs[run.record.name] = run
        if self._is_removed:
            run.stop()
        self._nursery.start_soon(self._run_to_end, run, spec)
        for old in [each for each in self._runs.values() if each.ended.is_set()][:-KEPT_RUNS]:
            self._runs.pop(old.record.name).record.unlink(missing_ok=True)
        return run.record.name

    async def result(self, id_: str, wait: int) -> Values:
        if (run := self._runs.get(id_.strip())) is None:
            raise Failed(f"there is no such run; start gives an id, good for {KEPT_RUNS} runs")
        with trio.move_on_after(min(wait, MAX_WAIT_SECONDS)):
            await run.ended.wait()
        return run.result()

    def remove(self) -> None:
        self._is_removed = True
        while self._runs:
            self._runs.popitem()[1].stop()
        shutil.rmtree(self._records, ignore_errors=True)

    def _prepare(self, spec: JobSpec, timer: CallTimer) -> JobRun:
        # Named as a write is, so that no folder shows it, though the temporary folder be lent.
        space = Path(tempfile.mkdtemp(prefix=PENDING)).resolve()
        run = JobRun(self._records / f"run-{secrets.token_hex(16)}", space)
        try:
            private_folder(self._records)
            run.save()
            files = private_folder(space / "files")
            if unread := copies.copy(self._tree, spec.copied, files, timer):
                run.heard(f"[not seen, as they cannot be read: {', '.join(unread[:9])}]\n".encode())
        except BaseException:
            run.clear_space()
            run.record.unlink(missing_ok=True)
            raise
        return run

    async def _run_to_end(self, run: JobRun, spec: JobSpec) -> None:
        files, scratch = run.space / "files", run.space / "scratch"
        try:
            program = spec.program(files, scratch, self._tree.top, self._closed)
            await run.carry_out(program, spec.seconds)
            await trio.to_thread.run_sync(run.clear_space)
            if not self._is_removed:
                run.save()
        except OSError as error:  # A full disk is no reason to end the vat's other runs.
            log.error("cannot keep a run's result: %s", error)
        finally:
            self._at_once -= 1
            run.ended.set()
