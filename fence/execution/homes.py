"""The folder that a program has as its HOME."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fence.drafts.disk import remove_tree
from fence.execution.loans import Grant, mark
from fence.execution.request import Request
from fence.home import Home
from vats.files import private_folder

INSIDE = Path("/home/tenant")


def lasting_home(home: Home, profile: str, request: Request, grants: Sequence[Grant]) -> Path:
    """Only runs that can reach the same share one. Or a run could leave there what it had read, for
    one with a way out to send; or settings that run code, for one that holds more."""
    lent = [f"{each.role} {each.key.token} {json.dumps(each.rules)}" for each in grants]
    paths = [f"read {path}" for path in request.read] + [f"write {path}" for path in request.write]
    return home.path / "homes" / f"{profile}-{mark(*sorted([*lent, *paths]))}"


@contextmanager
def throwaway_home(home: Home, run: str) -> Iterator[Path]:
    remove_throwaway(home, run)
    try:
        yield private_folder(home.path / "homes" / f".{run}")
    finally:
        remove_throwaway(home, run)


def remove_throwaway(home: Home, run: str) -> None:
    if (path := home.path / "homes" / f".{run}").exists():
        remove_tree(path)
