"""One run of a job, from its start to its result. Its record outlives the vat, and it does not."""

import json
import subprocess
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Self

import trio

from vats.errors import FenceError
from vats.files import write_private
from vats.interfaces import Values
from vats.sandbox.programs import RunningProgram, shell_status
from vats.things.folder.limits import JOB_HEAD_BYTES, JOB_OUTPUT_BYTES, JOB_TAIL_BYTES
from vats.things.jailing import JailedRun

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

    async def carry_out(self, start: AbstractAsyncContextManager[JailedRun], seconds: int) -> None:
        status, why, refusals = None, "its folder was removed", ""
        try:
            with self._scope:
                async with start as jailed:
                    await self._follow(jailed.process, seconds)
                    why, refusals = jailed.process.stopped, jailed.refusals()
                    status = None if why else shell_status(await jailed.process.wait())
        except (FenceError, OSError) as error:
            why = str(error)
        last = [f"[{refusals}]"] if refusals and status != 0 else []
        last += [f"[stopped: {why}]"] if status is None else []
        output = (
            "\n".join([self._output().rstrip(), *last]).lstrip("\n") if last else self._output()
        )
        ended = {"state": "stopped"} if status is None else {"state": "exited", "status": status}
        self._result = ended | {"output": output}

    def clear_space(self) -> None:
        """Blocks. A job can leave folders that are locked, or too deep for `shutil`."""
        if self.space.exists():
            for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                subprocess.run([*command, self.space], stdin=subprocess.DEVNULL, check=False)

    async def _follow(self, process: RunningProgram, seconds: int) -> None:
        """Until it has ended, or has been stopped."""
        assert process.stdin is not None and process.stdout is not None
        await process.stdin.aclose()
        why = f"it ran for over {seconds} s"
        with trio.move_on_after(seconds):
            async for data in process.stdout:
                self.heard(bytes(data))
                if self._size > JOB_OUTPUT_BYTES:
                    why = f"it wrote over {JOB_OUTPUT_BYTES >> 20} MiB of output"
                    break
            else:
                await process.wait()
        process.stop(why)  # It is nothing to one that has ended.

    def _output(self) -> str:
        gap = self._size - len(self._head) - len(self._tail)
        data = self._head + (f"\n[{gap:,} bytes left out]\n".encode() if gap else b"") + self._tail
        return data.decode(errors="replace").replace("\0", "\ufffd")
