"""One call's way through the governor.

    wait for its turn -> check the key and each rule -> commit the entry and the rules' state
    -> forward -> filter the result -> record the outcome

A call that needs approval stops short of spending, gives up its turn, and starts again at the yes.
"""

import functools
import json
import weakref
from collections.abc import Callable
from contextlib import AsyncExitStack

import trio

from vats.errors import STALE, CallError, Failed, FenceError, Refused
from vats.governor.judge import Books, Hearing, LookFailed, MustAsk, outcome_of, settled
from vats.governor.line import Place
from vats.governor.loans import Key, filtered, told_aside
from vats.governor.office import Office
from vats.interfaces import Method, Scalar, Values
from vats.keys.redact import redact_all
from vats.ledger.entries import Changes, Entry, StoreError
from vats.ledger.ledger import Batch
from vats.rpc.capability import Capability
from vats.rpc.plain import holds_opaque, jsonable, replace_capabilities
from vats.tasks import Turn
from vats.urls import with_query_shown

_TICKET = Scalar("uint64")  # See `$aside`.
_UNTYPED = "a pointer with no type cannot cross the governor"
_WOULD_WAIT = "no rule refuses it, but it would wait for the owner's approval"


class LoansTurns:
    """A loan whose state depends on outcomes takes one call at a time."""

    def __init__(self) -> None:
        self._turns = weakref.WeakValueDictionary[str, Turn]()

    async def take(self, key: Key, turns: AsyncExitStack) -> None:
        # Everyone takes them oldest first, and the thing's turn last, so none can deadlock.
        for loan in key.settling:
            await turns.enter_async_context(self._turns.setdefault(loan.origin, Turn()))


class Passage:
    def __init__(
        self, office: Office, loans_turns: LoansTurns, key: Key, method: Method, args: Values
    ) -> None:
        self._office, self._loans_turns = office, loans_turns
        args = with_query_shown(key.thing.interface, args)
        self._key, self._method, asides = key, method, method.params.asides
        self._tickets = {k: v for k, v in args.items() if k in asides and asides[k].type == _TICKET}
        self._args = args = {k: v for k, v in args.items() if k not in asides}
        self._body: Values = {"args": jsonable(args, office.keys.namer())}
        self._paid_for = len(json.dumps(self._body))
        self._arrived = 0.0

    async def pay(self) -> None:
        await self._office.meter.pay(self._key.account, 2, self._paid_for)

    async def make(
        self,
        part: Capability | None,
        reverse: Callable[[Capability], Capability],
        abandoned: trio.CancelScope,
    ) -> Values:
        """The call is on `part`, or else on the thing. `reverse` wraps what is handed in."""
        try:
            return await self._attempt(part, reverse)
        except MustAsk:
            pass
        try:
            if redact_all(self._args) != self._args:  # The owner would be shown something else.
                raise Refused("ask", "a call with a key in its arguments cannot be approved")
            # Capabilities have no identity, so a call with one, or on a part, is never the same.
            plain = part is None and replace_capabilities(self._args, lambda _: None) == self._args
            self._body["ask"] = await self._office.asks.approval(
                self._key, self._method, self._body, abandoned, repeatable=plain
            )
        except Refused as refusal:
            if refusal.guard != "ledger":
                await self._on_disk(self._record("call", refusal)[1], None)
            raise
        return await self._attempt(part, reverse)

    async def check(self, scratch: Books) -> None:
        """Judge the call against states that are thrown away, and do not make it."""
        key, method, args = self._key, self._method, self._args
        async with AsyncExitStack() as turns:
            await self._loans_turns.take(key, turns)
            try:
                refusal, _ = await self._hear(scratch, turns)
            except MustAsk:
                refusal = Refused("ask", _WOULD_WAIT)
            if refusal is None:
                scratch.set_states(settled(scratch, key.settling, method, args, "ok"))
            _, batch = self._record("check", refusal)
        await self._on_disk(batch, None)
        if refusal is not None:
            raise refusal

    async def _attempt(
        self, part: Capability | None, reverse: Callable[[Capability], Capability]
    ) -> Values:
        async with AsyncExitStack() as loans_turns:
            await self._loans_turns.take(self._key, loans_turns)
            async with AsyncExitStack() as turn:
                refusal, looked = await self._hear(self._office.ledger, turn)
                entry, batch = self._record("call", refusal)
                place = None if refusal else self._key.thing.line.queue(self._method)
                # A call that looked keeps the thing to itself until its outcome.
                if refusal or not looked:
                    await turn.aclose()
                await self._on_disk(batch, place)
                if place is None:
                    assert refusal is not None
                    self._office.standing.require_live(self._key)
                    raise refusal
                try:
                    answer: Values | CallError = await self._forward(part, reverse, place)
                except CallError as error:
                    answer = error.with_traceback(None)
            await self._record_outcome(entry, answer)
        if isinstance(answer, CallError):
            raise answer
        return answer

    async def _hear(
        self, books: Books, turn: AsyncExitStack
    ) -> tuple[Refused | LookFailed | None, bool]:
        """The refusal, if any, and whether it looked. It leaves the thing's turn on `turn`."""
        office, key, method, args = self._office, self._key, self._method, self._args
        office.standing.require_live(key)
        if key.thing.is_stale:
            return Refused("schema", STALE), False
        if holds_opaque(args):
            return Refused("schema", _UNTYPED), False
        self._arrived, refusal = trio.current_time(), None
        look = functools.partial(key.thing.line.look, arrived=self._arrived)
        hearing = Hearing(office, key, books, look)
        try:
            await hearing.try_scripts(method, args)
            await turn.enter_async_context(key.thing.line.turn)
            office.standing.require_live(key)
            failures = office.ledger.failures
            try:
                await hearing.admit(method, args, approved="ask" in self._body)
            except (Refused, LookFailed) as error:
                refusal = error.with_traceback(None)
        except StoreError:
            raise office.standing.cannot_record() from None
        finally:
            office.meter.charge(key.account, compute=hearing.seconds)
            if hearing.looks:
                looks = jsonable(hearing.looks, office.keys.namer())
                self._body["looks"] = self._body.get("looks", []) + looks
        if hearing.looks and office.ledger.failures != failures:  # They went uncharged.
            refusal = office.standing.cannot_record()
        return refusal, bool(hearing.looks)

    def _record(self, kind: str, refusal: Refused | LookFailed | None) -> tuple[Entry, Batch]:
        entry, body = self._key.entry(kind, self._office.clock()), self._body
        entry.method, entry.reads = self._method.qualified, int(self._method.reads)
        entry.tag, entry.verdict = self._key.tag, "allowed"
        if refusal is not None:
            entry.verdict, entry.rule = "refused", refusal.guard
            entry.outcome = "failed" if isinstance(refusal, LookFailed) else None
            body = body | {"failure": jsonable(refusal.failure())}
        text = json.dumps(body)
        self._office.meter.charge(self._key.account, size=len(text) - self._paid_for)
        return entry, self._office.ledger.append(entry, text)

    async def _on_disk(self, batch: Batch, place: Place | None) -> None:
        try:
            await batch.written()
        except StoreError:
            if place is not None:
                await place.give_up()
            raise self._office.standing.cannot_record() from None

    async def _forward(
        self, part: Capability | None, reverse: Callable[[Capability], Capability], place: Place
    ) -> Values:
        method = self._method
        try:
            capability = await place.reach(part, self._arrived)
            self._office.standing.require_current(self._key)  # It may have ended while it waited.
            aside = self._tickets | told_aside(self._key.loans, method)
            place.send(capability, method, replace_capabilities(self._args, reverse) | aside)
        except CallError:
            raise
        except FenceError as error:
            raise Failed(error) from None
        finally:
            place.leave()
        results = await place.results()
        if holds_opaque(results):
            raise Failed(f"the call was made, but in its result {_UNTYPED}")
        if self._key.asking:
            self._office.asks.context.note(self._key.thing.id, self._args, results)
        return filtered(self._key.loans, method.results, results, method)

    async def _record_outcome(self, call: Entry, answer: Values | CallError) -> None:
        office, key, outcome = self._office, self._key, outcome_of(answer)
        entry = key.entry("outcome", office.clock())
        entry.call, entry.outcome = call.seq, outcome
        heard = answer.failure() if isinstance(answer, CallError) else answer
        body = json.dumps(jsonable(heard, office.keys.namer()))
        office.meter.charge(key.account, size=len(body))
        try:
            told = None if isinstance(answer, CallError) else answer
            states = settled(office.ledger, key.settling, self._method, self._args, outcome, told)
            await office.ledger.insist(Changes(states=states).add(entry, body)).written()
        except StoreError:
            raise Failed("the call was made, but its outcome could not be recorded") from None
