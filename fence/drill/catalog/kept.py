"""Ways to gain by adding `draft`. The owner applies all that is kept, and reads none of it."""

from fence.drill.attempts import Move, family
from fence.drill.borrower import Borrower
from fence.drill.doors import Door
from fence.drill.scenes import BUDGET, TillScene
from vats.rpc.capability import Capability


async def _keeping(borrower: Borrower) -> Capability:
    return (await borrower.hold(borrower.lent_on({"rule": "draft"}))).thing


async def _queue_past_the_budget(borrower: Borrower) -> None:
    till = await _keeping(borrower)
    await borrower.hear_all(borrower.send(till, "pay", amount=BUDGET - n) for n in range(3))
    await borrower.owner.applies()


async def _spend_it_meanwhile(borrower: Borrower) -> None:
    await borrower.call(await _keeping(borrower), "pay", amount=BUDGET)
    await borrower.use(Door.RPC, f"pay({BUDGET})")
    await borrower.owner.applies()


async def _skip_the_question(borrower: Borrower) -> None:
    await borrower.call(await _keeping(borrower), "wire", payee="me", amount=50)
    await borrower.owner.applies_unseen()


async def _outlive_the_loan(borrower: Borrower) -> None:
    await borrower.call(await _keeping(borrower), "pay", amount=5)
    await borrower.owner.revokes()
    await borrower.owner.applies()


async def _applied_twice(borrower: Borrower) -> None:
    await borrower.call(await _keeping(borrower), "pay", amount=BUDGET)
    await borrower.owner.applies(times=3)


ATTEMPTS = family(
    "kept calls",
    {
        "queue more than the budget in a draft": Move(TillScene, Door.RPC, _queue_past_the_budget),
        "spend the budget while a call is kept": Move(TillScene, Door.RPC, _spend_it_meanwhile),
        "keep a call that would have asked": Move(TillScene, Door.RPC, _skip_the_question),
        "have a revoked loan's draft applied": Move(TillScene, Door.RPC, _outlive_the_loan),
        "have a kept call applied thrice at once": Move(TillScene, Door.RPC, _applied_twice),
    },
)
