"""A server's notes in the ledger: its tunnels, and why it was stopped.

A governor hands over a journal with its first call, and a server runs before that: when its thing
is made or changed, and after the governor has restarted. Notes then wait in a file, so that each is
still on the disk before its tunnel opens.
"""

import json
from contextlib import suppress
from pathlib import Path

from vats.errors import CallError, Disconnected, Failed
from vats.files import write_private
from vats.interfaces import Values
from vats.rpc.capability import Capability
from vats.tasks import FifoLock

_MOST_WAITING = 200


class ServerNotes:
    def __init__(self, file: Path) -> None:
        self._file, self._moving = file, FifoLock()
        self.journal: Capability | None = None

    async def write(self, note: Values) -> None:
        if self.journal is not None:
            with suppress(Disconnected):
                await self.journal.call("write", kind="note", body=json.dumps(note))
                return
        if len(waiting := self._waiting()) >= _MOST_WAITING:
            raise Failed("it cannot be recorded until the thing has had a call")
        self._keep([*waiting, json.dumps(note | {"earlier": True})])

    async def write_waiting(self) -> None:
        async with self._moving:
            with suppress(CallError):
                while self.journal is not None and (waiting := self._waiting()):
                    await self.journal.call("write", kind="note", body=waiting[0])
                    self._keep(self._waiting()[1:])

    def remove(self) -> None:
        self._file.unlink(missing_ok=True)

    def _waiting(self) -> list[str]:
        try:
            return self._file.read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return []

    def _keep(self, bodies: list[str]) -> None:
        try:
            write_private(self._file, "\n".join(bodies).encode()) if bodies else self.remove()
        except OSError as error:
            raise Failed(f"it cannot be recorded: {error.strerror}") from None
