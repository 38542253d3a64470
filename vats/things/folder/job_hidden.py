"""What a key's `path` rules hide of the files that a run reads in place, and not in its copy."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from vats.errors import Failed
from vats.rules.scopes import UNSPEAKABLE, Scope
from vats.things.folder.limits import MAX_HIDDEN_PATHS, CallTimer


def hidden_in_place(
    top: Path,
    listed: Sequence[Path],
    installed: Sequence[Path],
    scopes: Sequence[Scope],
    timer: CallTimer,
) -> list[Path]:
    """Files, and whole folders, under the `listed` paths. What is `installed` stays, since the
    job's program needs it. Links are not among them: the jail judges each by where it leads."""

    def hidden(start: Path) -> Iterator[Path]:
        waiting = [(start, start.is_dir())]
        while waiting:
            timer.require_time()
            path, is_folder = waiting.pop()
            if path in needed:
                continue
            if path not in ways and not _shows(scopes, str(path)[cut:], is_folder):
                yield path
            elif is_folder:
                try:
                    with os.scandir(path) as entries:
                        waiting += [(Path(e), e.is_dir()) for e in entries if not e.is_symlink()]
                except OSError:
                    yield path

    needed, cut = set(installed), len(os.path.join(top, ""))  # noqa: PTH118
    ways = {top, *(above for path in needed for above in path.parents)}
    starts = {top if top.is_relative_to(path) else path for path in listed} if scopes else ()
    inside = (start for start in starts if start.is_relative_to(top))
    inside = (start for start in inside if needed.isdisjoint(start.parents))
    found = list(islice((path for each in inside for path in hidden(each)), MAX_HIDDEN_PATHS + 1))
    if len(found) > MAX_HIDDEN_PATHS:
        raise Failed(
            f"this loan hides over {MAX_HIDDEN_PATHS:,} of the files that the job reads in place;"
            " the owner has to list less, or lend whole folders"
        )
    return found


def _shows(scopes: Sequence[Scope], path: str, is_folder: bool) -> bool:
    return not UNSPEAKABLE.search(path) and all(
        scope.leads_through(path) if is_folder else scope.has_file(path) for scope in scopes
    )
