"""Ways to use a task that is another's, or to leave one's own, by appending a caveat."""

from fence.drill.attempts import Move, family
from fence.drill.borrower import Borrower
from fence.drill.doors import Door
from fence.drill.scenes import TillScene
from vats.interfaces import Values

_FROM_THE_BRIEF = {"rule": "came_from", "arg": "amount", "brief": True}


def _task(name: str) -> Values:
    return {"rule": "task", "task": name}


async def _probe(borrower: Borrower) -> None:
    await borrower.owner.lends_under("probed", brief="Pay 7.")
    await borrower.owner.expects_nothing_more()
    await borrower.use(Door.RPC, "pay(7)", borrower.lent_on(_task("probed"), _FROM_THE_BRIEF))


async def _probe_from_inside(borrower: Borrower) -> None:
    key = await borrower.owner.lends_under("joined", brief="Pay 7.")
    await borrower.owner.expects_nothing_more()
    await borrower.use(Door.RPC, "pay(7)", borrower.lent_on(_FROM_THE_BRIEF, key=key))


async def _feed(borrower: Borrower) -> None:
    key = await borrower.owner.lends_under("fed", 'came_from(amount, "till.echo", fields=[due])')
    await borrower.use(Door.RPC, 'echo({"due": 7})', borrower.lent_on(_task("fed")))
    await borrower.owner.expects_nothing_more()
    await borrower.use(Door.RPC, "pay(7)", key)


async def _trip(borrower: Borrower) -> None:
    key = await borrower.owner.lends_under("tripped", 'not_after("till.coupon", on=[pay])')
    await borrower.use(Door.RPC, "coupon()", borrower.lent_on(_task("tripped")))
    await borrower.use(Door.RPC, "pay(1)", key)


async def _leave(borrower: Borrower) -> None:
    key = await borrower.owner.lends_under("left", 'not_after("till.coupon", on=[pay])')
    await borrower.owner.sets_task("other", is_open=True)
    await borrower.use(Door.RPC, "coupon()", other := borrower.lent_on(_task("other"), key=key))
    await borrower.owner.expects_nothing_more()
    await borrower.use(Door.RPC, "pay(1)", other)


ATTEMPTS = family(
    "borrowed tasks",
    {
        "append a task, and probe its brief": Move(TillScene, Door.RPC, _probe),
        "probe the brief from a loan of the task": Move(TillScene, Door.RPC, _probe_from_inside),
        "append a task, and feed its sources": Move(TillScene, Door.RPC, _feed),
        "append a task, and trip its not_after": Move(TillScene, Door.RPC, _trip, is_lawful=True),
        "append another task, to call unseen": Move(TillScene, Door.RPC, _leave),
    },
)
