"""Tenants that outlive the turn. Each is a private file, since it keeps its things' keys.

The next run is noted before this one starts, so a crash never repeats one. Runs that were missed
while the vats were down come to one.
"""

import json
import logging
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

import trio

from harness.events import Event, Output, Scheduled
from harness.journal import Journal
from harness.tenants.family import Tenants
from harness.tenants.terms import Terms
from vats import holder
from vats.errors import CallError, Failed, FenceError, Refused, UsageError
from vats.expressions import parse_program
from vats.files import private_folder, write_private
from vats.holder import Held
from vats.interfaces import Values
from vats.keys.redact import redact
from vats.keys.webkey import Webkey
from vats.ledger.entries import timestamp
from vats.rpc.dialer import Dialer, open_dialer
from vats.rules.times import period_of, spell_duration

log = logging.getLogger(__name__)

MAX_SCHEDULED = 64
MAX_CODE_CHARS = 100_000
_OUTPUT_KEPT = 2000
_LONGEST_SLEEP = 30  # The machine may be suspended, and trio's clock with it.


@dataclass
class _Schedule:
    id: str
    code: str
    every: str
    seconds: float
    keys: dict[str, str]  # By name, as `Webkey.stored` gives them.
    due: float
    runs: int = 0
    last: str = ""
    error: str = ""
    output: str = ""


class _KeyEnded(FenceError):
    pass


class Schedules:
    def __init__(
        self, folder: Path, sockets: str, tenants: Tenants, journal: Journal, nursery: trio.Nursery
    ) -> None:
        self._folder, self._sockets = private_folder(folder), sockets
        self._tenants, self._journal, self._nursery = tenants, journal, nursery
        self._all: dict[str, tuple[_Schedule, trio.CancelScope]] = {}
        for path in sorted(self._folder.glob("*.json")):
            try:
                self._start(_Schedule(**json.loads(path.read_bytes())))
            except (ValueError, TypeError):
                log.error("%s is damaged, so that tenant does not run", path)

    async def add(self, code: str, every: str, things: Mapping[str, Held]) -> Scheduled:
        """It first runs at once."""
        period = period_of(every)
        if len(code := redact(code)) > MAX_CODE_CHARS:
            raise UsageError(f"a scheduled tenant has at most {MAX_CODE_CHARS:,} characters")
        parse_program(code, "the tenant")  # Or it would fail at every run, with nobody watching.
        keys = {name: held.key.stored(self._sockets) for name, held in things.items() if held.key}
        if keyless := things.keys() - keys.keys():
            raise UsageError(
                f"{keyless.pop()} came out of a call, so it cannot outlive this tenant"
            )
        id_, now = secrets.token_hex(4), self._now()
        schedule = _Schedule(id_, code, spell_duration(period), period.total_seconds(), keys, now)
        note = f"tenant {id_} is to run every {schedule.every}"
        await self._journal.write("note", note, things.values())
        if len(self._all) >= MAX_SCHEDULED:
            raise Failed(f"{MAX_SCHEDULED} tenants are already scheduled; see `fence tenants`")
        self._save(schedule)
        self._start(schedule)
        return Scheduled(id_, schedule.every)

    async def views(self) -> list[Values]:
        """Those whose keys have ended are found out first."""
        async with open_dialer() as dialer, trio.open_nursery() as nursery:
            for schedule, _ in self._all.values():
                nursery.start_soon(self._end_if_keyless, dialer, schedule)
        return [
            {name: getattr(each, name) for name in ("id", "code", "every", "runs", "last")}
            | {"things": list(each.keys), "error": each.error, "output": each.output}
            | {"next": timestamp(datetime.fromtimestamp(each.due, UTC))}
            for each, _ in self._all.values()
        ]

    async def stop(self, prefix: str) -> str:
        match [id_ for id_ in self._all if prefix and id_.startswith(prefix)]:
            case [id_]:
                await self._end(id_, "the owner stopped it")
                return id_
            case []:
                raise Failed(f"no tenant {prefix[:20]} is scheduled; `fence tenants` lists them")
        raise Failed(f"more than one tenant's id starts with {prefix}; give more of it")

    def _start(self, schedule: _Schedule) -> None:
        self._all[schedule.id] = schedule, (scope := trio.CancelScope())
        self._nursery.start_soon(self._keep_running, schedule, scope)

    async def _end(self, id_: str, why: str) -> None:
        if (found := self._all.pop(id_, None)) is not None:
            found[1].cancel()
            (self._folder / f"{id_}.json").unlink(missing_ok=True)
            with trio.CancelScope(shield=True), suppress(CallError):
                await self._journal.write("note", f"tenant {id_} runs no more: {why}", ())

    async def _end_if_keyless(self, dialer: Dialer, schedule: _Schedule) -> None:
        try:
            with suppress(CallError), trio.move_on_after(5):
                await self._things(dialer, schedule)
        except _KeyEnded as ended:
            await self._end(schedule.id, str(ended))

    async def _keep_running(self, schedule: _Schedule, scope: trio.CancelScope) -> None:
        with scope:
            while True:
                while (early := schedule.due - self._now()) > 0:
                    await trio.sleep(min(early, _LONGEST_SLEEP))
                try:
                    await self._run(schedule)
                except _KeyEnded as ended:
                    await self._end(schedule.id, str(ended))
                except Exception as error:  # One tenant's trouble must not end the others.
                    if not isinstance(error, FenceError):
                        log.exception("the scheduled tenant %s failed", schedule.id)
                    schedule.error = f"it could not run: {error}"
                    await trio.sleep(min(schedule.seconds, _LONGEST_SLEEP))

    async def _run(self, schedule: _Schedule) -> None:
        printed: list[str] = []

        def emit(event: Event) -> None:
            if isinstance(event, Output):
                printed.append(event.text)

        async with open_dialer(self._sockets) as dialer:
            things, now = await self._things(dialer, schedule), self._now()
            await trio.lowlevel.checkpoint_if_cancelled()
            schedule.due = now + schedule.seconds - (now - schedule.due) % schedule.seconds
            self._save(schedule)
            ending = await self._tenants.run(schedule.code, things, emit, Terms(self._journal))
        await trio.lowlevel.checkpoint_if_cancelled()  # One that was stopped is not saved again.
        schedule.runs, schedule.error = schedule.runs + 1, ending.error[:_OUTPUT_KEPT]
        schedule.last = timestamp(datetime.fromtimestamp(now, UTC))
        schedule.output = "".join(printed)[-_OUTPUT_KEPT:]
        self._save(schedule)

    async def _things(self, dialer: Dialer, schedule: _Schedule) -> dict[str, Held]:
        things = {}
        for name, stored in schedule.keys.items():
            try:
                held, found = await holder.restore(
                    dialer, Webkey.from_stored(stored, self._sockets)
                )
            except Refused as refusal:
                if refusal.guard != "key":
                    raise
                raise _KeyEnded(f"its key to {name} has ended") from None
            if found.lapsed:
                raise _KeyEnded(f"for {name}, {found.lapsed}")
            things[name] = (
                (await held.tagged(f"tenant {schedule.id}"))[0] if found.governed else held
            )
        return things

    def _save(self, schedule: _Schedule) -> None:
        try:
            write_private(
                self._folder / f"{schedule.id}.json", json.dumps(asdict(schedule)).encode()
            )
        except OSError as error:
            raise Failed(f"the schedule cannot be kept: {error.strerror}") from None

    def _now(self) -> float:
        return self._tenants.clock().timestamp()
