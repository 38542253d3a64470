"""What a run takes of the whole machine, which limits on each process and file do not bound.

Memory and disk are judged by what is left, since a run has many ways to hide what it holds.
"""

import shutil
from pathlib import Path

import psutil
import trio

from vats.things.folder.limits import JOB_PROCESSES, SPARE_DISK_BYTES, SPARE_MEMORY_BYTES

_LOOK_SECONDS = 0.2


class Strain:
    def __init__(self, space: Path) -> None:
        """Just before the run starts. It may take half of what is left, however little that is."""
        self._space = space
        self._least_disk = min(SPARE_DISK_BYTES, shutil.disk_usage(space).free // 2)
        self._least_memory = min(SPARE_MEMORY_BYTES, psutil.virtual_memory().available // 2)

    async def too_much(self, warden: int) -> str:
        """Waits until the run has to stop, and says why."""
        while not (why := await trio.to_thread.run_sync(self._look, warden)):
            await trio.sleep(_LOOK_SECONDS)
        return why

    def _look(self, warden: int) -> str:
        try:
            if shutil.disk_usage(self._space).free < self._least_disk:
                return "the disk of its temporary folder is nearly full"
            if psutil.virtual_memory().available < self._least_memory:
                return "the machine is nearly out of memory"
            if len(psutil.Process(warden).children(recursive=True)) > JOB_PROCESSES:
                return f"it had over {JOB_PROCESSES} processes"
        except psutil.NoSuchProcess:
            pass  # It has just ended.
        return ""
