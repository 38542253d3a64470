"""The owner's say over tasks: opening and closing them, their briefs, and their loans."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime

from vats.errors import Failed
from vats.governor.doors import LoanGovernor
from vats.governor.key import VerifiedKey
from vats.governor.keys import Keys
from vats.governor.revocations import Revocations
from vats.interfaces import Values
from vats.judge.tasks import brief_id
from vats.keys.redact import redact
from vats.ledger.entries import Changes, Entry, timestamp
from vats.ledger.ledger import Ledger
from vats.rules.deadlines import task_name

MAX_BRIEF_CHARS = 32_000
_LISTED_CHARS = 60


@dataclass
class OwnersTasks:
    _keys: Keys
    _revocations: Revocations
    _governor_of: Callable[[VerifiedKey], LoanGovernor]
    _ledger: Ledger
    _clock: Callable[[], datetime]

    async def tasks(self) -> list[Values]:
        tasks = self._revocations.tasks()
        return [each | {"brief": _start(await self.brief(each["name"]))} for each in tasks]

    async def task(self, name: str, is_open: bool) -> bool:
        return await self._revocations.set_task(name, is_open)

    async def brief(self, task: str) -> str:
        return str(self._ledger.state(brief_id(_named(task))).get("text", ""))

    async def setBrief(self, task: str, text: str, append: bool) -> None:
        task, before = _named(task), await self.brief(task)
        whole = text = text.removeprefix("\ufeff").strip()
        if append:
            is_there = f"\n\n{text}\n\n" in f"\n\n{before}\n\n"
            whole = before if is_there else f"{before}\n\n{text}".strip()
        if len(whole) > MAX_BRIEF_CHARS:
            raise Failed(
                f"a brief has at most {MAX_BRIEF_CHARS:,} characters, and that of {task} would have"
                f" {len(whole):,}; it is unchanged"
            )
        if (whole := redact(whole)) != before:
            entry = Entry("task", timestamp(self._clock()), "", "", label=task)
            body = json.dumps({"task": task, "brief": redact(text), "added": append})
            changes = Changes(states={brief_id(task): {"text": whole}}).add(entry, body)
            await self._ledger.change(changes).written()

    async def lend(self, token: str, loan: str, old: str) -> None:
        governor = self._governor_of(replace(await self._keys.restore(token), registers=True))
        await (governor.replace(loan, old) if old else governor.lend(loan))


def _named(task: str) -> str:
    try:
        return task_name(task)
    except ValueError as error:
        raise Failed(error) from None


def _start(brief: str) -> str:
    return brief if len(brief) <= _LISTED_CHARS else f"{brief[:_LISTED_CHARS]}…"
