"""The membrane: every capability that a key leads to is wrapped, and so takes the call path.

    wait for its turn -> check the key and each rule -> commit the entry and the rules' state
    -> forward -> wrap the result -> record the outcome

It works from the schema alone. A capability in a result is wrapped under the same loans. One in
an argument is wrapped in reverse, so that it ends with the key. One that crosses back is wrapped
again, since capabilities have no identity to unwrap them by.
"""

import functools
import weakref
from collections.abc import Callable
from contextlib import AsyncExitStack
from datetime import datetime
from typing import Any

import trio

from vats.errors import CallError, Failed, FenceError, Refused
from vats.governor.judge import Hearing, LookFailed, outcome_of
from vats.governor.keys import Keys
from vats.governor.line import Place
from vats.governor.loans import Key
from vats.governor.scripts import Scripts
from vats.interfaces import Interface, Method, Values
from vats.ledger.entries import Entry, StoreError
from vats.ledger.ledger import Batch, Ledger
from vats.rpc.capability import Capability
from vats.rpc.dispatch import export_handler, until_abandoned
from vats.rpc.plain import holds_opaque, replace_capabilities, to_json
from vats.tasks import Turn

_UNTYPED = "a pointer with no type cannot cross the governor"


class Membrane:
    def __init__(
        self, keys: Keys, ledger: Ledger, scripts: Scripts, clock: Callable[[], datetime]
    ) -> None:
        self._keys, self._ledger, self._scripts, self._clock = keys, ledger, scripts, clock
        self._loans_turns = weakref.WeakValueDictionary[str, Turn]()

    def govern(self, key: Key, part: Capability | None = None) -> Capability:
        """The key's thing, or a part that one of its calls gave out, under the key's loans."""
        interface = key.thing.interface if part is None else part.interface
        return export_handler(interface, functools.partial(self._call, key, interface, part))

    async def caught_up(self, key: Key) -> None:
        """Wait until each call that has come with this key is in the ledger."""
        async with AsyncExitStack() as turns:
            await self._take_loans_turns(key, turns)
            await turns.enter_async_context(key.thing.line.turn)
        await self._ledger.flushed()

    async def _take_loans_turns(self, key: Key, turns: AsyncExitStack) -> None:
        # Everyone takes them oldest first, and the thing's turn last, so none can deadlock.
        for loan in key.settling:
            await turns.enter_async_context(self._loans_turns.setdefault(loan.id, Turn()))

    async def _call(
        self, key: Key, interface: Interface, part: Capability | None, method: Method, args: Values
    ) -> Values:
        self._keys.require_live(key)
        async with AsyncExitStack() as turns:
            await self._take_loans_turns(key, turns)
            results = await self._judge_and_forward(key, part, method, args)
        return _wrapped(results, interface, method, functools.partial(self.govern, key))

    async def _judge_and_forward(
        self, key: Key, part: Capability | None, method: Method, args: Values
    ) -> Values:
        line, arrived = key.thing.line, trio.current_time()
        look = functools.partial(line.look, arrived=arrived)
        hearing = Hearing(key, self._ledger, self._scripts, self._clock, look)
        async with AsyncExitStack() as turn:
            refusal = await self._hear(hearing, turn, key, method, args)
            entry, batch = self._record_call(key, method, args, hearing, refusal)
            place = None if refusal else line.queue(method)
            # A call that looked keeps the thing to itself until its outcome.
            if refusal or not hearing.looks:
                await turn.aclose()
            await self._on_disk(batch, place)
            if place is None:
                assert refusal is not None
                self._keys.require_live(key)
                raise refusal
            try:
                answer: Values | CallError = await self._forward(
                    key, part, method, args, place, arrived
                )
            except CallError as error:
                answer = error.with_traceback(None)
        try:
            hearing.settle(method, answer, key.settling)  # In the outcome's transaction.
            await self._record_outcome(key, entry, answer).written()
        except StoreError:
            raise Failed("the call was made, but its outcome could not be recorded") from None
        if isinstance(answer, CallError):
            raise answer
        return answer

    async def _hear(
        self, hearing: Hearing, turn: AsyncExitStack, key: Key, method: Method, args: Values
    ) -> Refused | LookFailed | None:
        """Takes the thing's turn, and leaves it on `turn`."""
        self._keys.require_live(key)
        if holds_opaque(args):
            return Refused("schema", _UNTYPED)
        try:
            await hearing.rehearse(method, args)
            await turn.enter_async_context(key.thing.line.turn)
            self._keys.require_live(key)
            try:
                await hearing.admit(method, args)
            except (Refused, LookFailed) as refusal:
                return refusal.with_traceback(None)
        except StoreError:
            raise self._keys.cannot_record() from None
        return None

    def _record_call(
        self,
        key: Key,
        method: Method,
        args: Values,
        hearing: Hearing,
        refusal: Refused | LookFailed | None,
    ) -> tuple[Entry, Batch]:
        entry = key.entry("call", self._clock())
        entry.method, entry.reads = f"{method.interface}.{method.name}", int(method.reads)
        entry.tag, entry.verdict = key.tag, "allowed"
        body: dict[str, Any] = {"args": args}
        if hearing.looks:
            body["looks"] = hearing.looks
        if refusal is not None:
            entry.verdict, entry.rule, body["failure"] = "refused", refusal.guard, refusal.failure()
            entry.outcome = "failed" if isinstance(refusal, LookFailed) else None
        return entry, self._ledger.append(entry, to_json(body))

    async def _on_disk(self, batch: Batch, place: Place | None) -> None:
        try:
            await batch.written()
        except StoreError:
            if place is not None:
                await place.give_up()
            raise self._keys.cannot_record() from None

    async def _forward(
        self,
        key: Key,
        part: Capability | None,
        method: Method,
        args: Values,
        place: Place,
        arrived: float,
    ) -> Values:
        try:
            capability = await place.reach(part, arrived)
            self._keys.require_live(key)  # It may have been revoked while it waited.
            place.send(capability, method, replace_capabilities(args, self._reverser(key)))
        except CallError:
            raise
        except FenceError as error:
            raise Failed(error) from None
        finally:
            place.leave()
        results = await place.results()
        if holds_opaque(results):
            raise Failed(f"the call was made, but in its result {_UNTYPED}")
        return results

    def _record_outcome(self, key: Key, call: Entry, answer: Values | CallError) -> Batch:
        entry = key.entry("outcome", self._clock())
        entry.call, entry.outcome = call.seq, outcome_of(answer)
        body = answer.failure() if isinstance(answer, CallError) else answer
        return self._ledger.append(entry, to_json(body), sync=False)

    def _reverser(self, key: Key) -> Callable[[Capability], Capability]:
        """Wraps a capability that the borrower hands to the thing."""

        def reverse(callback: Capability) -> Capability:
            handler = functools.partial(self._call_back, key, callback)
            return export_handler(callback.interface, handler)

        return reverse

    async def _call_back(
        self, key: Key, callback: Capability, method: Method, args: Values
    ) -> Values:
        self._require_unexpired(key)
        govern = functools.partial(self.govern, key)
        with until_abandoned():
            try:
                results = await callback.send(
                    method.name, replace_capabilities(args, govern)
                ).wait()
            except CallError as error:
                raise Failed(str(error)) from None
            self._require_unexpired(key)
            return _wrapped(results, callback.interface, method, self._reverser(key))
        return {}

    def _require_unexpired(self, key: Key) -> None:
        self._keys.require_live(key)
        now = self._clock()
        for loan in key.loans:
            for rule in loan.rules:
                if (correction := rule.lapsed(now)) is not None:
                    raise Refused(rule.name, correction)


def _wrapped(
    results: Values, interface: Interface, method: Method, wrap: Callable[[Capability], Capability]
) -> Values:
    itself = interface.itself(method)  # Left out, these become the wrapper that was called.
    return {k: replace_capabilities(v, wrap) for k, v in results.items() if k not in itself}
