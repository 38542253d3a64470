"""A run's name and its task: taking them, giving them up, and the record of both.

Each run that there has been has an empty file in the home, which its process keeps locked. So a
run whose task is open, and whose file is not locked, has crashed.
"""

import json
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from fence.execution.homes import remove_throwaway
from fence.execution.locks import locked, tried
from fence.home import Home
from fence.home.keyring import is_petname
from fence.owner.client import Owner
from vats import holder
from vats.errors import Refused, UsageError
from vats.files import is_locked, private_folder
from vats.interfaces import Values
from vats.keys import identifiers
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.rpc import schemas

_LOCK_SECONDS = 1  # Others hold a run's lock for a moment, to see whether it has crashed.


async def require_name(
    owner: Owner, name: str, tasks: Sequence[Values], keys: Iterable[Webkey]
) -> None:
    """Opening and closing an owner's task starts and ends loans that are not the run's. So a run
    takes one over only if it is given a key that was lent under it."""
    home = owner.home
    if not is_petname(name):
        raise UsageError("a run's name is up to 50 letters, digits, dots, dashes and underscores")
    if home.has_run(name):
        return
    if name in home.keyring:
        raise UsageError(f"--as {name}: you have a key of that name; choose another")
    if any(task["name"] == name for task in tasks):
        for key in filter(owner.governs, keys):
            with suppress(Refused):  # Lending says so.
                if any(name in loan.tasks for loan in (await owner.describe(key)).loans):
                    return
        raise UsageError(
            f"--as {name}: you have a task of that name, and none of the run's keys was lent"
            " under it; choose another"
        )


def new_name(home: Home, program: str, tasks: Sequence[Values]) -> str:
    """The program's name and a number, such as claude-3. It is ours once this returns."""
    stem = re.sub(r"\W+", "-", Path(program).name, flags=re.ASCII).strip("-")[:30] or "run"
    taken = {task["name"] for task in tasks}
    number = 0
    while True:
        if (name := f"{stem}-{(number := number + 1)}") not in taken and name not in home.keyring:
            try:
                (private_folder(home.runs) / name).touch(0o600, exist_ok=False)
            except FileExistsError:
                continue
            return name


@asynccontextmanager
async def holding(home: Home, name: str) -> AsyncIterator[None]:
    busy = f"the run {name} is still going; `fence task close {name}` ends it"
    async with locked(private_folder(home.runs) / name, _LOCK_SECONDS, busy):
        yield


def going(home: Home, tasks: Sequence[Values]) -> list[str]:
    return [name for name in _open(home, tasks) if is_locked(home.runs / name)]


def _open(home: Home, tasks: Sequence[Values]) -> list[str]:
    return [task["name"] for task in tasks if task["open"] and home.has_run(task["name"])]


async def close_crashed(owner: Owner, tasks: Sequence[Values]) -> list[str]:
    """Gives a line to tell the owner of each."""
    lines = []
    for name in _open(owner.home, tasks):
        with tried(owner.home.runs / name) as is_ours:
            if is_ours and name in _open(owner.home, await owner.tasks()):  # Or it has just ended.
                loans = [loan.id for loan in await owner.loans() if loan.to == name]
                await record_ending(owner, name, None, "fence exec crashed", loans)
                await owner.set_task(name, is_open=False)
                remove_throwaway(owner.home, name)
                lines.append(
                    f"The run {name} had crashed. Its task is closed now, and any draft is kept."
                )
    return lines


async def record_ending(
    owner: Owner, name: str, status: int | None, why: str, loans: Sequence[str]
) -> None:
    body = {"run": name, "status": status, "stopped": why or None}
    await record(owner, "ending", json.dumps(body), loans)


async def record(owner: Owner, kind: str, text: str, loans: Sequence[str]) -> int:
    """As for any tenant: `tenant` before it runs, and `ending` after. Gives the entry's number."""
    home = owner.home
    token = Macaroon.mint(home.secret("governor"), identifiers.JOURNAL + b"exec").token()
    vat = (await owner.dialer.connect(str(home.socket("governor")))).vat
    journal = vat.send("restore", {"token": token})
    text = text.encode(errors="backslashreplace").decode()
    writer = journal.pipelined_as(schemas.builtin("Journal"))
    return int((await holder.ask(writer, "write", kind=kind, body=text, loans=loans))["seq"])
