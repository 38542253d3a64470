"""Calls of `$reports` methods, while they are out: their progress, their cancelling, and what
their thing asks of the owner meanwhile."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace

import trio

from vats.errors import CallError, Failed
from vats.expressions import exactly
from vats.governor.asks import Asks
from vats.governor.evaluation import filtered_in_time
from vats.governor.key import VerifiedKey
from vats.governor.revocations import Revocations
from vats.governor.thing_queue import QueueSlot, Send, ThingQueue
from vats.interfaces import Method, Struct, Values
from vats.judge.results import is_filtered
from vats.keys.redact import redact, redact_all
from vats.rpc.capability import Answer, Capability
from vats.rpc.dispatch import until_abandoned
from vats.rules.script import Script

_WATCHER_SECONDS = 5
_LONGEST_MESSAGE = 1000
_NOT_SENT = "its caller cancelled it before it was made"


@dataclass(frozen=True)
class CallOut:
    key: VerifiedKey
    method: Method
    queue: ThingQueue
    slot: QueueSlot

    @property
    def can_be_cancelled(self) -> bool:
        """Not under a script, whose loan would be of no more use after an unknown outcome."""
        scripts = (r for loan in self.key.loans for r in loan.rules if isinstance(r, Script))
        return self.key.is_watched and not any(each.covers(self.method) for each in scripts)


class Reports:
    def __init__(self, asks: Asks, revocations: Revocations) -> None:
        self._asks, self._revocations = asks, revocations
        self._out: dict[tuple[str, int], CallOut] = {}  # By its thing's id, and its entry.

    async def send(
        self, call: CallOut, entry: int, send: Send, arrived: float
    ) -> Values | CallError:
        """`ThingQueue.send`, for a call that can be reported on and cancelled."""
        gone, is_sent = until_abandoned() if call.can_be_cancelled else trio.CancelScope(), False

        def send_unless_gone(thing: Capability) -> Answer:
            nonlocal is_sent
            if gone.cancel_called:
                raise Failed(_NOT_SENT)
            answer, is_sent = send(thing), True
            return answer

        self._out[call.key.thing.id, entry] = call
        try:
            with gone:
                return await call.queue.send(call.slot, send_unless_gone, arrived)
        finally:
            del self._out[call.key.thing.id, entry]
        if not is_sent:
            return Failed(_NOT_SENT)
        call.queue.cancel(call.slot)
        await call.slot.is_answered.wait()
        return call.slot.answer

    async def progress(self, thing_id: str, entry: int, report: Values | None) -> None:
        if (call := self._out.get((thing_id, entry))) is None:
            return
        call.queue.renew(call.slot)
        if (watcher := call.key.watcher) is None:
            return
        with suppress(CallError), trio.move_on_after(_WATCHER_SECONDS):
            self._revocations.require_current(call.key)
            if report is not None and is_filtered(call.key.filtering, call.method):
                # No rule can find a field in prose, and one that blanks the text would miss this.
                shape = watcher.interface.methods["progress"].params.fields["report"].type
                assert isinstance(shape, Struct)
                report = filtered_in_time(
                    call.key.filtering, shape, report | {"message": ""}, call.method
                )
            elif report is not None:
                report |= {"message": redact(report["message"])[:_LONGEST_MESSAGE]}
            await watcher.call("progress", report=report)

    async def ask(self, thing_id: str, request: str) -> Values:
        """It is put under a key with no loans, so that no borrower's view or record has it."""
        calls = [call for (id_, _), call in self._out.items() if id_ == thing_id]
        if not calls:
            raise Failed("a thing can ask only while it answers a call")
        try:
            asked = redact_all(dict(json.loads(request).items()))
        except (ValueError, AttributeError, RecursionError):
            raise Failed("a request for input is a JSON object") from None
        key = replace(calls[0].key, loans=(), tag=None)
        during = "; ".join(dict.fromkeys(map(_spelt, calls[:20])))
        return await self._asks.input(key, calls[0].method, asked, during, until_abandoned())


def _spelt(call: CallOut) -> str:
    _, _, loan, label = call.key.in_entries
    whose = f"loan {loan[:12]}" if loan else "the owner's key"
    return f"{call.method.name}() of {whose}" + (f", labelled {exactly(label)}" if label else "")
