"""Calls that wait for the owner.

A yes is not a token that a call presents. It wakes the one call that is waiting here, which still
holds the very arguments that the owner was shown. So it cannot be moved to another, or used twice.
"""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import trio

from vats.errors import Failed, Refused
from vats.governor.context import Context
from vats.governor.loans import Key
from vats.governor.meter import Meter
from vats.governor.standing import Standing
from vats.interfaces import Method, Values
from vats.keys.redact import redact
from vats.ledger.entries import Entry, StoreError, timestamp
from vats.ledger.ledger import Batch, Ledger
from vats.tasks import Pulse
from vats.views import AskView

MOST_WAITING = 64
MOST_WAITING_AN_ACCOUNT = 8
MAX_ARGS_CHARS = 32_000  # More than anyone would read, and all that wait fit in one message.
_MAX_REASON_CHARS = 500


@dataclass
class _Waiting:
    key: Key
    method: Method
    view: AskView
    unanswered: trio.CancelScope = field(default_factory=trio.CancelScope)
    recorded: Batch | None = None  # The owner's answer.
    refusal: str | None = None


class Asks:
    def __init__(
        self,
        ledger: Ledger,
        standing: Standing,
        meter: Meter,
        clock: Callable[[], datetime],
        seconds: float,
    ) -> None:
        self._ledger, self._standing, self._meter = ledger, standing, meter
        self._clock, self._seconds = clock, seconds
        self._waiting: dict[str, _Waiting] = {}
        self.changed, self.context = Pulse(), Context()

    def views(self, holder: Key | None = None) -> list[AskView]:
        """Oldest first. A holder sees those that it would later find in its record."""
        return [
            each.view if holder is None else replace(each.view, context="")
            for each in self._waiting.values()
            if each.recorded is None
            if holder is None or (holder.leads_to(each.key) and holder.tag in (None, each.key.tag))
        ]

    def answer(self, id_: str, refusal: str | None) -> tuple[AskView, Batch]:
        """Only a whole id will do: a borrower could ask again and again until a prefix fits."""
        if (waiting := self._waiting.get(id_)) is None or waiting.recorded is not None:
            raise Failed(f"no call {id_[:20]} is waiting; `fence asks` lists those that are")
        body = {"ask": id_, "approved": refusal is None, "args": json.loads(waiting.view.args)}
        if refusal is not None:
            reason = body["reason"] = " ".join(redact(refusal)[:_MAX_REASON_CHARS].split())
            waiting.refusal = "the owner refused this call" + (f": {reason}" if reason else "")
        entry = self._entry("approval", waiting)
        entry.outcome = "ok" if refusal is None else "failed"
        waiting.recorded = self._ledger.append(entry, json.dumps(body))
        waiting.unanswered.cancel()
        return waiting.view, waiting.recorded

    async def approval(
        self, key: Key, method: Method, body: Values, abandoned: trio.CancelScope
    ) -> str:
        """Wait for a yes, and give the ask's id. `body` has the call's `args`, and any `looks`."""
        args, now = json.dumps(body["args"]), self._clock()
        self._require_room(key, args)
        id_, expires = secrets.token_hex(4), now + timedelta(seconds=self._seconds)
        loan = key.loans[-1]
        view = AskView(
            id_, key.thing.name, method.name, args, loan.id, loan.to, timestamp(now),
            timestamp(expires), self.context.about(key.thing.id, body["args"]),
        )  # fmt: skip
        waiting = _Waiting(key, method, view)
        with abandoned:
            await trio.lowlevel.checkpoint_if_cancelled()  # Trouble nobody over a caller who left.
            self._waiting[id_] = waiting
            try:
                await self._wait(waiting, json.dumps({"ask": id_, "context": view.context} | body))
            except StoreError:
                raise self._standing.cannot_record() from None
            finally:
                del self._waiting[id_]
                self.changed.send()
        if waiting.recorded is None:
            late = f"the owner did not answer within {self._seconds:g} seconds"
            raise Refused("ask", "the caller stopped waiting" if abandoned.cancel_called else late)
        try:
            await waiting.recorded.written()
        except StoreError:
            raise self._standing.cannot_record() from None
        if waiting.refusal is not None:
            raise Refused("ask", waiting.refusal)
        return id_

    async def _wait(self, waiting: _Waiting, body: str) -> None:
        self._meter.charge(waiting.key.account, rows=2, size=2 * len(body))
        await self._ledger.append(self._entry("ask", waiting), body).written()
        self.changed.send()
        with trio.move_on_after(self._seconds), waiting.unanswered:
            await self._standing.until_ended(waiting.key)

    def _require_room(self, key: Key, args: str) -> None:
        if len(args) > MAX_ARGS_CHARS:
            too_long = (
                f"the arguments are too long to be approved: over {MAX_ARGS_CHARS:,} characters"
            )
            raise Refused("ask", too_long)
        mine = sum(each.key.account == key.account for each in self._waiting.values())
        if mine >= MOST_WAITING_AN_ACCOUNT or len(self._waiting) >= MOST_WAITING:
            raise Refused("ask", "too many calls are already waiting for the owner; try later")

    def _entry(self, kind: str, waiting: _Waiting) -> Entry:
        entry = waiting.key.entry(kind, self._clock())
        entry.method, entry.tag = waiting.method.qualified, waiting.key.tag
        return entry
