"""What a program takes of the whole machine, which limits on each process and file do not bound.

Memory and disk are judged by what is left too, since it has many ways to hide what it holds.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from vats.sandbox.program_spec import ProcessLimits

if TYPE_CHECKING:
    import psutil

SPARE_DISK_BYTES, SPARE_FILES, SPARE_MEMORY_BYTES = 1 << 30, 10_000, 512 << 20
_LOOK_SECONDS = 0.2
_LOOKS_A_SEARCH = 25  # At most, since one of its processes may take the id of another's that ended.
_NO_MEMORY = "the machine is nearly out of memory"
_SPARE = {
    "a disk that it writes to is nearly full": SPARE_DISK_BYTES,
    "a disk that it writes to can take few more files": SPARE_FILES,
}


class ResourceWatch:
    def __init__(self, *written: Path, limits: ProcessLimits | None = None) -> None:
        """Just before the run starts. It may take half of what is left, however little that is."""
        self._written, self._limits = written, limits or ProcessLimits()
        self._least = {
            (why, where): min(_SPARE.get(why, SPARE_MEMORY_BYTES), left // 2)
            for (why, where), left in self._left().items()
        }

    async def too_much(self, monitor: int, inside: Sequence[int] = ()) -> str:
        """Waits until the program has to stop, and says why.

        `inside` is an isolated one's /proc, and then its file systems that are in memory.
        """
        use = partial(_use_inside, *inside) if inside else _Descendants(monitor).use
        while True:
            await trio.sleep(_LOOK_SECONDS)
            if why := await trio.to_thread.run_sync(self._look, use):
                return why

    def _left(self) -> dict[tuple[str, Path | None], int]:
        left: dict[tuple[str, Path | None], int] = {}
        for folder in self._written:
            with suppress(OSError):
                disk = os.statvfs(folder)
                amounts = disk.f_bavail * disk.f_frsize, disk.f_favail
                left |= {(why, folder): each for why, each in zip(_SPARE, amounts, strict=True)}
        return left | {(_NO_MEMORY, None): _available_memory()}

    def _look(self, use: Callable[[], tuple[int, int, int]]) -> str:
        for what, left in self._left().items():
            if left < self._least.get(what, 0):
                return what[0]
        limits = self._limits
        processes, threads, memory = use()
        if processes > limits.processes:
            return f"it had over {limits.processes:,} processes"
        if threads > limits.threads:
            return f"it had over {limits.threads:,} threads"
        if limits.total_memory is not None and memory > limits.total_memory:
            return f"it used over {limits.total_memory >> 20:,} MiB of memory"
        return ""


def _available_memory() -> int:
    with suppress(OSError):  # Without the time that psutil takes to import.
        return _field(Path("/proc/meminfo").read_bytes(), b"MemAvailable") << 10
    import psutil

    return psutil.virtual_memory().available


def _field(status: bytes, name: bytes) -> int:
    found = re.search(rb"(?m)^%s:\s*(\d+)" % name, status)
    return int(found[1]) if found else 0


def _use_inside(proc: int, *in_memory: int) -> tuple[int, int, int]:
    processes = [name for name in os.listdir(proc) if name.isdigit()]
    threads = 0
    memory = sum((s.f_blocks - s.f_bfree) * s.f_frsize for s in map(os.fstatvfs, in_memory))
    for process in processes:
        with suppress(OSError):  # Any of them may have just ended.
            status = Path(f"/proc/self/fd/{proc}/{process}/status").read_bytes()
            threads += _field(status, b"Threads")
            memory += (_field(status, b"RssAnon") + _field(status, b"VmSwap")) << 10
    return len(processes) - 1, threads - 1, memory  # The first is ours.


class _Descendants:
    """A search for them looks at every process on the machine, so it waits for a sign of more."""

    def __init__(self, monitor: int) -> None:
        self._monitor, self._looks = monitor, count()
        self._found: list[psutil.Process] = []
        self._others: set[int] = set()

    def use(self) -> tuple[int, int, int]:
        import psutil

        everyone = set(psutil.pids())
        if next(self._looks) % _LOOKS_A_SEARCH == 0 or not self._are_others(everyone):
            self._found = []
            with suppress(psutil.Error):
                self._found = psutil.Process(self._monitor).children(recursive=True)
        else:
            self._found = [each for each in self._found if each.pid in everyone]
        self._others = everyone - {self._monitor, *(each.pid for each in self._found)}
        threads = memory = 0
        for process in self._found:
            with suppress(psutil.Error):
                threads += process.num_threads()
                memory += process.memory_info().rss
        return len(self._found), threads, memory

    def _are_others(self, everyone: set[int]) -> bool:
        """Whether each new process descends from one that is known not to be the program's."""
        import psutil

        new = everyone - self._others - {self._monitor, *(each.pid for each in self._found)}
        with suppress(psutil.Error):
            return {psutil.Process(pid).ppid() for pid in new} <= self._others | new
        return False
