"""A folder's jobs as options, and what a change of those makes of their specs."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from vats.errors import UsageError
from vats.rpc import schemas
from vats.rules.paths import Path as PathRule
from vats.rules.scopes import scope_of
from vats.sandbox.programs import real, requirements
from vats.things.folder.job_arguments import declared, require_used
from vats.things.folder.job_specs import JobSpec, JobTerms, specs_for
from vats.things.folder.kind import FolderOptions
from vats.things.folder.limits import JOB_SECONDS
from vats.things.folder.tree import Tree
from vats.things.options import Change

_SAME_FOR_ALL = ("copied", "seconds", "unjailed", "hosts", "host_variables")


def job_options(jobs: Mapping[str, JobSpec], listed: Sequence[Path]) -> FolderOptions:
    """`listed` are the absolute paths that the owner has shown them."""
    first = next(iter(jobs.values()), None)
    copied = [path or "." for path in first.copied] if first else []
    return FolderOptions(
        job={name: spec.shown for name, spec in jobs.items()},
        job_sees=[*copied, *map(str, listed)],
        job_seconds=first.seconds if first else JOB_SECONDS,
        unjailed=bool(first and first.unjailed),
        job_arg={k: v.pattern for spec in jobs.values() for k, v in spec.arguments.items()},
        host=list(first.hosts) if first else [],
    )


def revised(
    jobs: Mapping[str, JobSpec],
    before: Sequence[Path],
    options: FolderOptions,
    search_path: str,
    tree: Tree,
    loans: Sequence[str] = (),
    host_variables: Mapping[str, str] | None = None,
) -> dict[str, JobSpec]:
    """A job whose command stays keeps the installation that it was made with. Were that worked out
    again, what a borrower has written since might widen it. `before` is as `listed` above.
    `loans` are the ids of those that it has, and `host_variables` those of newly named sets."""
    if not (wanted := options.job):
        return {}
    same = {name for name, spec in jobs.items() if wanted.get(name) == spec.shown}
    words = {name: shlex.split(text) for name, text in wanted.items()}
    require_used(options.job_arg, words.values())
    arguments = {name: declared(options.job_arg, each) for name, each in words.items()}
    commands = {name: words[name] for name in wanted if name not in same}
    variables = {k: v for spec in jobs.values() for k, v in spec.host_variables.items()}
    terms = JobTerms(
        jobs=commands | {"": ["/bin/sh"]},  # That one shows what the terms give to any job.
        sees=options.job_sees,
        search_path=search_path,
        seconds=options.job_seconds or JOB_SECONDS,
        unjailed=options.unjailed,
        hosts=options.host,
        host_variables={**variables, **(host_variables or {})} if options.host else {},
    )
    made = specs_for(terms, tree)
    any_job = made.pop("")
    listed = listed_in(terms.sees)
    for name in same:
        installed = list(jobs[name].in_place)
        for path in before:
            installed.remove(path)
        shared = {each: getattr(any_job, each) for each in _SAME_FOR_ALL}
        made[name] = jobs[name].model_copy(update=shared | {"in_place": (*listed, *installed)})
    for name, own in arguments.items():
        had = jobs[name].arguments if name in jobs else {}
        for each, argument in own.items():
            older = had[each].older_loans if each in had else tuple(loans)
            is_added = each not in had or had[each].is_added
            own[each] = argument.model_copy(update={"older_loans": older, "is_added": is_added})
    return {name: made[name].model_copy(update={"arguments": arguments[name]}) for name in wanted}


def listed_in(sees: Sequence[str]) -> list[Path]:
    return [real(each) for each in sees if each.startswith("/")]


def listed_for(jobs: Mapping[str, JobSpec], top: Path) -> list[Path]:
    """For a record that does not say. A spec has them, and then its program's installation."""
    if (first := next(iter(jobs.values()), None)) is None:
        return []
    # A borrower may have made a `src` look installed since, but cannot have made a link.
    installed = [
        path
        for path in requirements(first.command, top)[1]
        if not (path.is_relative_to(top) or top.is_relative_to(path))
        or "node_modules" in path.parts[len(top.parts) :]
        or (path / "bin/python").is_symlink()
    ]
    return [
        path
        for path in dict.fromkeys(first.in_place)
        if path not in installed or first.in_place.count(path) > 1
        if all(path in spec.in_place for spec in jobs.values())
    ]


def require_secrets_unseen(old: FolderOptions, new: FolderOptions, change: Change) -> None:
    """Only the jail keeps from a job what a loan's `path` excepts, so none may lose its jail."""
    if not (new.job and new.unjailed) or (old.job and old.unjailed):
        return
    top, methods = Path(change.place), schemas.builtin("Folder").methods
    barred: dict[tuple[str, ...], str] = {}
    for loan, rules in change.loans.items():
        if not any(r.bars(methods["start"]) for r in rules):
            for rule in rules:
                if isinstance(rule, PathRule) and rule.except_ and rule.covers(methods["read"]):
                    barred.setdefault(tuple(rule.except_), loan)
    for folder, _, names in os.walk(top) if barred else ():
        for name in names:
            shown = str(Path(folder, name).relative_to(top)).encode(errors="replace").decode()
            for excepted, loan in barred.items():
                if not scope_of((), excepted).has_file(shown):
                    raise UsageError(
                        f"its jobs would see {shown}, which {loan} may not read;"
                        " keep them jailed, or replace that loan with one that has deny(start)"
                    )
