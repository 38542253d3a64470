"""Has each request judged and recorded, as a call whose far end is the proxy itself.

The call goes to the governor, which sends it back here if it is admitted. Only then is the work
done, and what came of it is the call's answer. So the bytes need not pass through the governor.
"""

import hashlib
import math
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

import trio

from vats import holder
from vats.errors import CallError, Failed, FenceError, Refused, UsageError
from vats.interfaces import Method, Values
from vats.proxy.routes import ActFor
from vats.rpc import schemas
from vats.rpc.capability import Answer, Capability
from vats.rpc.dispatch import export_handler
from vats.tasks import FifoLock, background
from vats.views import Concerns

_PLACE = ("host", "port", "path")
_ABOUT_PLACE = ("host", "url", "allow", "deny", "read_only")  # They never change their verdict.
_ASK_SECONDS = 600  # Before the owner is asked again what they did not approve.
_FREE_REPEATS, _PAUSE_SECONDS = 3, 5  # For any other refusal, which a later call may not meet.
_MOST_REMEMBERED = 4096
_LAST_SECONDS = 2  # For an outcome to be recorded, when nobody waits for it any more.


class Work(Protocol):
    """What an admitted call does."""

    async def run(self) -> None: ...

    def results(self, cut: str) -> Values:
        """The call's answer. `cut` says why `run` did not finish, if it did not."""


@dataclass(eq=False)
class _Call:
    is_admitted: bool = False
    judged: trio.Event = field(default_factory=trio.Event)
    working: trio.CancelScope = field(default_factory=trio.CancelScope)
    cut: str = "the program hung up, or ended"
    results: Values | CallError = field(default_factory=dict)  # Ours, for the governor.
    done: trio.Event = field(default_factory=trio.Event)
    listening: trio.CancelScope = field(default_factory=trio.CancelScope)
    heard: trio.Event = field(default_factory=trio.Event)
    answer: Values | CallError = field(default_factory=lambda: Failed("the governor is silent"))

    def stop(self, why: str) -> None:
        self.cut = why
        self.working.cancel()

    async def listen(self, answer: Answer) -> None:
        with self.listening:
            try:
                self.answer = await answer.wait()
            except CallError as error:
                self.answer = error
        self.judged.set()
        self.heard.set()
        self.stop("the governor was lost")

    async def do(self, work: Work) -> None:
        self.listening.shield, cut, patience = True, None, _LAST_SECONDS
        try:
            with self.working:
                await trio.lowlevel.checkpoint_if_cancelled()
                await work.run()
                cut, patience = "", holder.PATIENCE
        except CallError as error:
            self.results = error
        finally:
            try:
                self.results = self.results or work.results(self.cut if cut is None else cut)
            except CallError as error:
                self.results = error
            self.done.set()
            self.listening.deadline = trio.current_time() + patience


class _Slot:
    """Serves one call at a time, so it knows whose has come back. And since calls on one
    capability wait behind one that needs approval, each slot has a capability of its own."""

    call: _Call | None = None

    async def __call__(self, method: Method, args: Values) -> Values:
        call, self.call = self.call, None
        if call is None:
            raise Failed("the program hung up before anything was sent")
        call.is_admitted = True
        call.judged.set()
        await call.done.wait()
        if isinstance(call.results, CallError):
            raise call.results
        return call.results


@dataclass
class _Session:
    """Lasts until the key ends or the governor is lost."""

    governor: Capability
    idle: list[tuple[_Slot, Capability]]
    calls: set[_Call] = field(default_factory=set)
    concerns: dict[str, Concerns] = field(default_factory=dict)
    ended: str = ""


class GovernedCalls:
    """Under one key."""

    def __init__(
        self, interface: str, act_for: ActFor, nursery: trio.Nursery, patience: float = math.inf
    ) -> None:
        """`patience` is how long a request waits for the owner's approval."""
        self._patience = patience
        self._interface, self._act_for, self._nursery = interface, act_for, nursery
        self._session: _Session | None = None
        self._opening = FifoLock()
        self._judging = weakref.WeakValueDictionary[bytes, FifoLock]()
        self._refused: dict[bytes, tuple[Refused, int, float]] = {}  # How often, and until when.

    async def concerns(self, method: str) -> Concerns:
        session = await self._current()
        if method not in session.concerns:
            found = await holder.ask(session.governor, "concerns", method=method)
            session.concerns[method] = Concerns(**found["concerns"])
        return session.concerns[method]

    async def make(self, method: str, args: Values, work: Work) -> Values:
        """Gives the results as the rules have left them, once the outcome is recorded."""
        place = _digest(method, [args.get(name) for name in _PLACE])
        whole, call = _digest(method, args), _Call()
        async with background() as nursery:
            # Twins are judged in turn, so that one refusal does for all of them.
            async with self._judging.setdefault(whole, FifoLock()):
                self._recall(place, whole)
                session = await self._current()
                slot, thing = session.idle.pop() if session.idle else (await self._slot())[1]
                impatient_at = trio.current_time() + self._patience
                try:
                    nursery.start_soon(call.listen, thing.send(method, args))
                    slot.call = call
                    await call.judged.wait()
                except UsageError as error:
                    raise Refused("proxy", f"the request cannot be judged: {error}") from None
                except BaseException:
                    slot.call, call.results = None, Failed("the program hung up; nothing was sent")
                    call.done.set()
                    raise
                if not call.is_admitted and isinstance(call.answer, Refused):
                    concerns = session.concerns.get(method)
                    if call.answer.guard == "url" and concerns and concerns.body:
                        place = whole  # It may be about a link in the body.
                    self._remember(place, whole, call.answer, trio.current_time() >= impatient_at)
            if call.is_admitted:
                self._refused.pop(whole, None)
                await self._carry_out(session, call, work)
                await call.heard.wait()
        session.idle.append((slot, thing))
        for each in (call.results, call.answer):
            if isinstance(each, CallError):
                raise each
        assert not isinstance(call.answer, CallError)
        return call.answer

    async def _carry_out(self, session: _Session, call: _Call, work: Work) -> None:
        if session.ended:
            call.stop(session.ended)
        session.calls.add(call)
        try:
            await call.do(work)
        finally:
            session.calls.remove(call)

    def _recall(self, *digests: bytes) -> None:
        for refusal, _, until in filter(None, map(self._refused.get, digests)):
            if trio.current_time() < until:
                raise Refused(refusal.guard, str(refusal))

    def _remember(self, place: bytes, whole: bytes, refusal: Refused, is_unanswered: bool) -> None:
        times = self._refused.pop(whole, (refusal, 0, 0))[1] + 1
        seconds = _PAUSE_SECONDS if times >= _FREE_REPEATS else 0
        if refusal.guard == "ask":  # One that is still open is taken up by a later try.
            seconds = _PAUSE_SECONDS if is_unanswered else _ASK_SECONDS
        if refusal.guard in _ABOUT_PLACE:
            self._refused[place] = refusal, times, math.inf
        else:
            self._refused[whole] = refusal, times, trio.current_time() + seconds
        if len(self._refused) > _MOST_REMEMBERED:
            del self._refused[next(iter(self._refused))]

    async def _current(self) -> _Session:
        async with self._opening:
            if self._session is None or self._session.ended:
                governor, slot = await self._slot()
                self._session = _Session(governor, [slot])
                self._nursery.start_soon(self._watch, self._session)
            return self._session

    async def _slot(self) -> tuple[Capability, tuple[_Slot, Capability]]:
        server = export_handler(schemas.builtin(self._interface), slot := _Slot())
        try:
            held = await self._act_for(server=server)
        except FenceError as error:
            raise error if isinstance(error, CallError) else Failed(error) from None
        # So an ask outlasts a program that times out, and its next try takes that one up.
        held = await held.impatient(self._patience)
        assert held.governor is not None
        return held.governor, (slot, held.thing)

    async def _watch(self, session: _Session) -> None:
        why = "the governor was lost"
        with suppress(CallError):
            why = f"the loan ended: {await session.governor.call('ended')}"
        session.ended = why
        for call in session.calls:
            call.stop(why)


async def noted(note: Callable[[Values], Awaitable[object]], args: Values, work: Work) -> Values:
    """In place of a governed call, for a program that works for a thing and holds no loan."""
    await note(args)
    cut = "the program hung up, or ended"
    try:
        await work.run()
        cut = ""
    except CallError as error:
        cut = str(error)
        raise
    finally:
        with trio.move_on_after(_LAST_SECONDS, shield=True), suppress(CallError):
            await note(args | work.results(cut))
    return {}


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()
