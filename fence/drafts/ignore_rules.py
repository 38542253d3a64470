"""Which new files of a draft are ignored.

The base's rules always hold, so a draft cannot let `.env` in by editing `.gitignore`. Rules that
the draft has added hold too, or a new `node_modules` would be thousands of changes. Git is shown
only copies of those files, in a tree of ours.
"""

import os
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from fence.drafts.disk import small_file_at
from fence.drafts.git import Git, GitFailed, Repository, fields, is_installed, new_repository
from fence.drafts.store import Record, StoredDraft

_SECONDS = 10  # For the draft's own rules, which may be written to take for ever.
_MOST_FILES = 1000


def keep(draft: StoredDraft, folder: Path, owners: Repository | None, paths: Iterable[str]) -> None:
    """`paths` are the folder's `.gitignore` files. Those of the folders above it count too."""
    top, prefix = (owners.top, owners.prefix) if owners else (folder, "")
    above = [f"{parent}/.gitignore" for parent in Path(prefix).parents]
    _copy(top, [*above, *(prefix + path for path in paths)], draft.path / "ignore")
    (draft.path / "ignore" / prefix).mkdir(parents=True, exist_ok=True)


def repository(draft: StoredDraft) -> Path:
    """An empty one. Its `info/exclude` has the owner's other rules."""
    path = draft.path / "ignore.git"
    return path if path.exists() else new_repository(path)


def ignored(
    draft: StoredDraft, record: Record, paths: Collection[str], own_files: Collection[str]
) -> set[str]:
    """`own_files` are the draft's `.gitignore` files."""
    if not paths or not is_installed():
        return set()
    prefix = record.history.prefix if record.history else ""
    by_base = _matched(Git.ours(repository(draft), draft.path / "ignore"), prefix, paths, 600)
    rest, by_draft = [path for path in paths if path not in by_base], set()
    if rest and 0 < len(own_files) <= _MOST_FILES:
        with tempfile.TemporaryDirectory(dir=draft.path) as made, suppress(GitFailed):
            _copy(draft.files, own_files, Path(made))
            git = Git.ours(new_repository(Path(made, ".git")), Path(made))
            by_draft = _matched(git, "", rest, _SECONDS)
    return by_base | by_draft


def _copy(source: Path, paths: Iterable[str], target: Path) -> None:
    for path in paths:
        if rules := small_file_at(source, path):
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            (target / path).write_bytes(rules)


def _matched(git: Git, prefix: str, paths: Iterable[str], seconds: float) -> set[str]:
    start = f"./{prefix}"  # Or a name that starts with a colon would be read as an option.
    asked = os.fsencode("".join(f"{start}{path}\0" for path in paths))
    words = "check-ignore", "--no-index", "--stdin", "-z"
    found = fields(git.run(*words, stdin=asked, may_say_no=True, seconds=seconds))
    return {path.removeprefix(start) for path in found}
