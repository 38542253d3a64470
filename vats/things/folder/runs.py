"""One run of a job, from its start to its result. Its record outlives the vat, and it does not."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import trio

from vats.errors import FenceError
from vats.files import write_private
from vats.interfaces import Values
from vats.sandbox.programs import JailedProgram, RunningProgram, running
from vats.things.folder.limits import JOB_HEAD_BYTES, JOB_OUTPUT_BYTES, JOB_TAIL_BYTES

_RESTARTED = "[stopped: its vat restarted; start it again]"


class JobRun:
    def __init__(self, record: Path, space: Path, scopes: Sequence[Values] | None = None) -> None:
        """`space` is its temporary folder, and `scopes` its starter's. Older records have none."""
        self.record, self.space, self._scopes = record, space, scopes
        self.ended, self._scope = trio.Event(), trio.CancelScope()
        self._head, self._tail, self._size = b"", b"", 0
        self._result: Values | None = None

    @classmethod
    def recorded(cls, record: Path) -> Self:
        kept = json.loads(record.read_bytes())
        run = cls(record, Path(kept["space"]), kept.get("scopes"))
        run._result = kept["result"]
        run.ended.set()
        return run

    def is_bound_by(self, scopes: Sequence[Values]) -> bool:
        """If not, its output may have what those hide."""
        return self._scopes is None or all(each in self._scopes for each in scopes)

    def result(self) -> Values:
        if self._result is None or not self.ended.is_set():
            return {"state": "running", "output": self._output()}
        return self._result

    def save(self) -> None:
        """Until it ends, the record has what a restart would make true."""
        result = self._result or {"state": "stopped", "output": _RESTARTED}
        kept = {"space": str(self.space), "scopes": self._scopes, "result": result}
        write_private(self.record, json.dumps(kept).encode())

    def heard(self, data: bytes) -> None:
        room = JOB_HEAD_BYTES - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-JOB_TAIL_BYTES:]
        self._size += len(data)

    def stop(self) -> None:
        self._scope.cancel()

    async def carry_out(self, program: JailedProgram, seconds: int) -> None:
        status, why = None, "its folder was removed"

        try:
            with self._scope:
                async with running(program) as process:
                    status, why = await self._follow(process, seconds)
        except (FenceError, OSError) as error:
            why = str(error)
        if status is None:
            output = f"{self._output().rstrip()}\n[stopped: {why}]".lstrip("\n")
            self._result = {"state": "stopped", "output": output}
        else:  # A signal reads as it does in a shell.
            status = status if status >= 0 else 128 - status
            self._result = {"state": "exited", "status": status, "output": self._output()}

    def clear_space(self) -> None:
        """Blocks. A job can leave folders that are locked, or too deep for `shutil`."""
        if self.space.exists():
            for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                subprocess.run([*command, self.space], stdin=subprocess.DEVNULL, check=False)

    async def _follow(self, process: RunningProgram, seconds: int) -> tuple[int | None, str]:
        assert process.stdin is not None and process.stdout is not None
        await process.stdin.aclose()
        with trio.move_on_after(seconds):
            async for data in process.stdout:
                self.heard(bytes(data))
                if self._size > JOB_OUTPUT_BYTES:
                    return None, f"it wrote over {JOB_OUTPUT_BYTES >> 20} MiB of output"
            status = await process.wait()
            return None if process.stopped else status, process.stopped
        return None, f"it ran for over {seconds} s"

    def _output(self) -> str:
        gap = self._size - len(self._head) - len(self._tail)
        data = self._head + (f"\n[{gap:,} bytes left out]\n".encode() if gap else b"") + self._tail
        return data.decode(errors="replace").replace("\0", "\ufffd")
