"""The governor's line to one thing: whose turn it is, and which calls are still out."""

import trio

from vats.errors import MAY_HAVE_EFFECT, SUPERSEDED, CallError, Disconnected, Failed, Unreachable
from vats.interfaces import Method, Values
from vats.rpc.capability import Answer, Capability
from vats.rpc.dialer import Sturdy
from vats.tasks import Turn


class Unanswered(Failed):
    """The call was sent, and nobody knows what came of it."""


class Sent:
    """A call that is out. It is listened for even after its caller has given up."""

    def __init__(self) -> None:
        self.answered = trio.Event()
        self.results: Values = {}
        self.error: CallError | None = None


class Line:
    def __init__(self, root: Sturdy, nursery: trio.Nursery, patience: float) -> None:
        # Calls are judged one at a time, in the order in which they came.
        self.turn = Turn()
        self._root, self._nursery, self._patience = root, nursery, patience
        self._last_in_queue: trio.Event | None = None
        self._changes: set[trio.Event] = set()  # Admitted, and not yet answered.
        self._last_heard = 0.0

    def queue(self, method: Method) -> "Place":
        """Take the next place among the calls that are to be sent. Do so during the turn."""
        place = Place(self, self._last_in_queue)
        self._last_in_queue = place.left
        if not method.reads:
            self._changes.add(place.sent.answered)
        return place

    async def look(self, method: Method, args: Values, arrived: float) -> Values:
        """Ask the thing, once it has answered every call that may change it. Hold the turn."""
        for change in list(self._changes):
            with trio.CancelScope(deadline=self._deadline(arrived)):
                await change.wait()
            if not change.is_set():
                raise Failed("the thing has not answered an earlier call yet")
        place = self.queue(method)
        try:
            capability = await place.reach(None, arrived)
            place.send(capability, method, args)
        finally:
            place.leave()
        return await place.results(self._deadline(arrived))

    def _deadline(self, arrived: float) -> float:
        # A long queue before a healthy thing is no fault, and a stuck thing fails it all at once.
        return max(arrived, self._last_heard) + self._patience

    async def _listen(self, answer: Answer, sent: Sent) -> None:
        try:
            sent.results = await answer.wait()
        except Disconnected:
            self._root.forget()
            sent.error = Unanswered(f"the thing's vat went away{MAY_HAVE_EFFECT}")
        except CallError as error:
            if str(error) == SUPERSEDED:  # By a claim from before a crash, which came late.
                self._root.forget()
            # Whatever it claims, a thing speaks for the world.
            sent.error = (Unanswered if str(error).endswith(MAY_HAVE_EFFECT) else Failed)(
                str(error)
            )
        self._last_heard = trio.current_time()
        self._settle(sent)

    def _settle(self, sent: Sent) -> None:
        self._changes.discard(sent.answered)
        sent.answered.set()


class Place:
    """One call's place in the queue: `reach`, `send`, then always `leave`."""

    def __init__(self, line: Line, ahead: trio.Event | None) -> None:
        self._line, self._ahead = line, ahead
        self._is_out = False
        self.left = trio.Event()
        self.sent = Sent()

    async def reach(self, part: Capability | None, arrived: float) -> Capability:
        """Wait for the calls ahead to be sent. Gives `part`, or else the thing itself."""
        await self._wait_for_those_ahead()
        if part is not None:
            return part
        try:
            with trio.CancelScope(deadline=self._line._deadline(arrived)):
                return await self._line._root.get()
        except Unreachable as error:  # Where it is, is the owner's business.
            raise Failed(f"the thing's vat cannot be reached: {error.reason}") from None
        except Disconnected:
            raise Failed("the thing's vat is not running") from None
        except CallError as error:
            raise Failed(str(error)) from None
        raise Failed("the thing's vat does not answer")

    async def give_up(self) -> None:
        await self._wait_for_those_ahead()  # Or the call behind would overtake them.
        self.leave()

    async def _wait_for_those_ahead(self) -> None:
        if self._ahead is not None and not self._ahead.is_set():
            await self._ahead.wait()

    def send(self, capability: Capability, method: Method, args: Values) -> None:
        answer = capability.send(method.name, args)
        self._is_out = True
        self._line._nursery.start_soon(self._line._listen, answer, self.sent)

    def leave(self) -> None:
        self.left.set()
        if not self._is_out:
            self._line._settle(self.sent)

    async def results(self, deadline: float | None = None) -> Values:
        with trio.CancelScope(deadline=deadline or trio.current_time() + self._line._patience):
            await self.sent.answered.wait()
        if not self.sent.answered.is_set():
            raise Unanswered("the thing did not answer in time; the call may yet take effect")
        if self.sent.error is not None:
            raise type(self.sent.error)(str(self.sent.error))
        return self.sent.results
