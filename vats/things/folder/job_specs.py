"""What each job runs and may read. It is settled once, when the folder is made.

The jail would work out a program's installation at each start, from `#!` lines and `.pth` files.
A borrower may be able to write those, so we ask before there is a borrower, and keep the answer.
"""

import os
import shlex
import stat
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from vats.errors import Failed
from vats.interfaces import Values
from vats.sandbox.programs import (
    JailedProgram,
    JailGrants,
    ProcessLimits,
    code_folders,
    real,
    requirements,
    resolved,
    within,
)
from vats.things.folder.job_arguments import JobArgument, declared, require_used, settings_of
from vats.things.folder.limits import (
    JOB_FILE_BYTES,
    JOB_MEMORY_BYTES,
    JOB_PROCESSES,
    JOB_SECONDS,
    JOB_THREADS,
    CallTimer,
)
from vats.things.folder.spellings import hinting
from vats.things.folder.tree import Missing, Tree, parsed
from vats.things.folder.walks import Walk
from vats.things.jailing import why_unjailable

# It joins the two streams, and the jail takes nothing after `-c` for a program to look into.
_LAUNCHER = ("/bin/sh", "-c", 'exec "$@" 2>&1', "job")


class JobTerms(BaseModel):
    """As the owner gave them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    jobs: dict[str, list[str]] = {}
    sees: list[str] = []
    search_path: str = os.defpath
    seconds: int = JOB_SECONDS
    unjailed: bool = False
    write_git: bool = False
    arguments: dict[str, str] = {}  # Their patterns.
    hosts: list[str] = []
    host_variables: dict[str, str] = {}  # See `ChosenHosts`.


class JobSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    shown: str
    command: tuple[str, ...]
    environment: dict[str, str]
    copied: tuple[str, ...]  # Paths in the folder.
    in_place: tuple[Path, ...]
    seconds: int
    unjailed: bool
    code: tuple[Path, ...] = ()  # Of its program's own project, which is not this folder.
    arguments: dict[str, JobArgument] = {}
    hosts: tuple[str, ...] = ()
    host_variables: dict[str, str] = {}

    def described_arguments(self) -> list[Values]:
        return [
            {"name": name, "pattern": each.pattern, "optional": each.optional}
            for name, each in self.arguments.items()
        ]

    def program(
        self, files: Path, scratch: Path, top: Path, closed: Sequence[Path]
    ) -> JailedProgram:
        """`files` holds the copies. Nothing in `closed` is seen, though it lie in what is."""
        readable = [path for path in self.in_place if real(path) == path and path.exists()]
        readable = [path for path in readable if not within(path, closed)]
        # The folder may lie in one of the system's, which every jailed program can read.
        grants = JailGrants(
            tuple(readable), (files,), never=tuple(closed), withheld=(top,), code=self.code
        )
        return JailedProgram(
            (*_LAUNCHER, *self.command),
            self.host_variables | self.environment,
            files,
            scratch,
            None if self.unjailed else grants,
            ProcessLimits(JOB_MEMORY_BYTES, JOB_FILE_BYTES, None, JOB_PROCESSES, JOB_THREADS),
        )


def specs_for(terms: JobTerms, tree: Tree) -> dict[str, JobSpec]:
    if terms.jobs and not terms.unjailed and (why := why_unjailable(hosts=terms.hosts)):
        anyway = f"jobs run in a jail, and {why}; --unjailed runs them with all your powers"
        raise Failed(why if terms.hosts else anyway)
    require_used(terms.arguments, terms.jobs.values())
    copied = tuple(_to_copy(each, tree) for each in terms.sees if not each.startswith("/"))
    in_place = [_to_read(Path(each), tree) for each in terms.sees if each.startswith("/")]
    return {name: _spec(words, terms, tree, copied, in_place) for name, words in terms.jobs.items()}


def _to_copy(given: str, tree: Tree) -> str:
    try:
        if not given:
            raise Failed("it is empty; write . for the whole folder")
        if path := parsed(given):
            with hinting(Walk(tree, (), CallTimer())), tree.spot(path) as spot:
                if (found := spot.status()) is None or tree.is_closed(found):
                    raise Missing(path)
                if stat.S_ISLNK(found.st_mode):
                    raise tree.not_followed(spot)
    except Failed as error:
        problem = error.problem if isinstance(error, Missing) else error  # Its owner has no `list`.
        raise Failed(f"--job-sees {given}: {problem}") from None
    return path


def _to_read(given: Path, tree: Tree) -> Path:
    if not (path := real(given)).exists():
        raise Failed(f"--job-sees {given}: it does not exist")
    if tree.encloses(path):
        raise Failed(f"--job-sees {given}: the fence's own home cannot be shown")
    return path


def _spec(
    words: list[str], terms: JobTerms, tree: Tree, copied: tuple[str, ...], in_place: list[Path]
) -> JobSpec:
    arguments, settings = declared(terms.arguments, words), settings_of(words)
    given, top = words[len(settings) :], tree.top
    command = list(resolved(given, terms.search_path, top))
    environment, installation = requirements(command, top)
    code = code_folders(command, top)
    program = Path(command[-len(given)])
    if within(program, [top]) and not _is_installed(program, top):
        if not within(program, [*in_place, *(top / each for each in copied)]):
            raise Failed(f"a job cannot see its program; add --job-sees {program.relative_to(top)}")
        if not within(program, in_place):
            command[-len(given)] = f"./{program.relative_to(top)}"
    # Of the folder, it gets what the owner lists, and not what an editable install points at.
    installed = [
        path
        for path in installation
        if path.exists() and not tree.encloses(path) and not within(top, [path])
        if not within(path, [top]) or _is_installed(path, top)
    ]
    return JobSpec(
        shown=shlex.join([*(f"{each.partition('=')[0]}=..." for each in settings), *given]),
        command=tuple(command),
        environment=environment | dict(each.split("=", 1) for each in settings),
        copied=copied,
        in_place=(*in_place, *(path for path in installed if path not in code)),
        code=tuple(path for path in installed if path in code),
        seconds=terms.seconds,
        unjailed=terms.unjailed,
        arguments=arguments,
        hosts=tuple(terms.hosts),
        host_variables=terms.host_variables,
    )


def _is_installed(path: Path, top: Path) -> bool:
    """Whether it lies in a virtual environment or a node_modules that the folder holds."""
    inner = [each for each in (path, *path.parents) if top in each.parents]
    return any(each.name == "node_modules" or (each / "pyvenv.cfg").exists() for each in inner)
