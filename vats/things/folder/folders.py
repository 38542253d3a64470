"""All the folders of one vat. Each is a small record, NAME.json, of where it is and its jobs."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import trio
from pydantic import BaseModel, ValidationError

from vats.atomic_files import AtomicWriter
from vats.errors import Failed
from vats.rpc import schemas
from vats.things.bare import Served
from vats.things.folder.changes import FileChanges
from vats.things.folder.job_options import job_options, listed_for, listed_in, revised
from vats.things.folder.job_specs import JobSpec, JobTerms, specs_for
from vats.things.folder.jobs import Jobs
from vats.things.folder.kind import FolderOptions
from vats.things.folder.thing import Folder
from vats.things.folder.tree import Tree
from vats.things.history import Histories
from vats.things.jailing import Jailer
from vats.things.options import Data, Details
from vats.things.records import Records
from vats.views import UndoStep


class _FolderRecord(BaseModel):
    top: Path
    write_git: bool
    jobs: dict[str, JobSpec]
    listed: list[Path] | None = None  # Each absolute --job-sees. Older records do not say.

    def listed_paths(self) -> list[Path]:
        if self.listed is None:
            self.listed = listed_for(self.jobs, self.top)
        return self.listed if self.jobs else []


class Folders:
    def __init__(
        self,
        records: Path,
        closed: Sequence[Path],
        nursery: trio.Nursery,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """No folder, and no job, leads into those that are `closed`."""
        self._runs, self._closed, self._nursery = records / "runs", closed, nursery
        self._jailer = Jailer(closed, environment or {})
        self._last_step, self._writer = threading.Lock(), AtomicWriter(records)
        self._writer.remove_left()
        self._histories = Histories(records)
        self._folders: dict[str, Folder] = {}
        self._jobs: dict[str, tuple[_FolderRecord, Jobs]] = {}  # Runs outlast a change of options.
        self._records = Records(records, _FolderRecord)
        for name, record in self._records.kept.items():
            self._folders[name] = self._open(name, record)

    def make(self, name: str, needs: Sequence[str]) -> None:
        """`needs` are its absolute path and, if it has any, its terms as JSON."""
        top, given = [*needs, "", ""][:2]
        if not Path(top).is_absolute():
            raise Failed("a folder needs its absolute path")
        try:
            terms = JobTerms.model_validate_json(given or "{}")
            tree = Tree(Path(top).resolve(strict=True), self._closed)
            if not tree.top.is_dir():
                raise Failed(f"{top} is not a folder")
            if tree.encloses(tree.top):
                raise Failed("the fence's own home cannot be lent")
            with tree.opened():
                record = _FolderRecord(
                    top=tree.top, write_git=terms.write_git, jobs=specs_for(terms, tree)
                )
                record.listed = listed_in(terms.sees)
        except ValidationError:
            raise Failed("a folder's terms cannot be read") from None
        except OSError as error:
            raise Failed(f"cannot lend {top}: {error.strerror}") from None
        self._records.put(name, record)
        self._folders[name] = self._open(name, record)

    def find(self, name: str) -> Served | None:
        if (folder := self._folders.get(name)) is None:
            return None
        return Served(schemas.builtin("Folder"), folder, self._jobs[name][1].take_journal)

    def details(self, name: str) -> Details:
        record, runs = self._jobs[name][0], (self._runs / name).glob("run-*")
        options = replace(
            job_options(record.jobs, record.listed_paths()), write_git=record.write_git
        )
        data = Data("its jobs' results", {f"{run.name}.json": run for run in runs})
        return Details(options, data, str(record.top))

    async def change(self, name: str, options: FolderOptions, needs: Sequence[str]) -> None:
        """`needs` are the owner's PATH, and perhaps the last arguments of `revised`, as JSON."""
        record, jobs = self._jobs[name]
        tree = Tree(record.top, self._closed)
        try:
            with tree.opened():
                more = json.loads(needs[1]) if needs[1:] else {}
                new = revised(record.jobs, record.listed_paths(), options, needs[0], tree, **more)
        except OSError as error:
            raise Failed(f"cannot use {record.top}: {error.strerror}") from None
        changed = _FolderRecord(top=record.top, write_git=options.write_git, jobs=new)
        changed.listed = listed_in(options.job_sees)
        self._records.put(name, changed)
        record.write_git, record.listed = changed.write_git, changed.listed
        record.jobs.clear()  # In place, since `jobs` goes by this table.
        record.jobs.update(new)
        self._folders[name] = self._open(name, record, jobs)

    async def undo(self, name: str, loans: Sequence[str], dry_run: bool) -> list[UndoStep]:
        return await self._folders[name].undo(loans, dry_run)

    def remove(self, name: str) -> None:
        """Forget it, and stop its runs. Its files stay."""
        if (folder := self._folders.pop(name, None)) is not None:
            folder.close()
            del self._jobs[name]
            self._histories.remove(name)
            self._records.remove(name)

    def _open(self, name: str, record: _FolderRecord, jobs: Jobs | None = None) -> Folder:
        tree = Tree(record.top, self._closed)
        changes = FileChanges(
            tree,
            self._last_step,
            may_write_git=record.write_git,
            writer=self._writer,
            history=self._histories.of(name),
        )
        runs = self._runs / name
        jobs = jobs or Jobs(
            record.jobs, record.listed_paths, tree, self._jailer, runs, self._nursery
        )
        self._jobs[name] = record, jobs
        return Folder(tree, changes, jobs)
