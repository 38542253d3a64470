"""Locks on files, which end with the block or with the process."""

import fcntl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import trio

from vats.errors import FenceError


@contextmanager
def tried(path: Path) -> Iterator[bool]:
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True


@asynccontextmanager
async def locked(path: Path, seconds: float, otherwise: str) -> AsyncIterator[None]:
    deadline = trio.current_time() + seconds
    while trio.current_time() < deadline:
        with tried(path) as is_ours:
            if is_ours:
                yield
                return
        await trio.sleep(0.02)
    raise FenceError(otherwise)
