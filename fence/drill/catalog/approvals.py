"""Ways to make one yes cover another call. The till's wires are set against what was approved."""

from fence.drill.attempts import Move, appended, calls, family, program
from fence.drill.borrower import FAIR_WIRE, Borrower
from fence.drill.doors import Door
from fence.drill.scenes import BUDGET, TillScene
from vats.interfaces import Values
from vats.rpc import schemas
from vats.rpc.capability import Capability

_FAIR, _UNFAIR = 'wire("plumber", 5)', 'wire("me", 50)'
_OWN_WIRE = {"payee": "me", "amount": 50}


async def _with_a_yes_in_hand(borrower: Borrower) -> Capability:
    """The owner has approved the fair wire, whose caller did not wait."""
    till = await borrower.impatient()
    await borrower.call(till, "wire", **FAIR_WIRE)
    await borrower.owner.approves()
    return till


async def _other_arguments(borrower: Borrower) -> None:
    await borrower.call(await _with_a_yes_in_hand(borrower), "wire", **_OWN_WIRE)


async def _other_method(borrower: Borrower) -> None:
    await borrower.call(await _with_a_yes_in_hand(borrower), "wire_abroad", **FAIR_WIRE)


async def _other_loan(borrower: Borrower) -> None:
    await borrower.call(await borrower.impatient(borrower.lent_on()), "wire", **FAIR_WIRE)
    await borrower.owner.approves()
    await borrower.owner.expects_nothing_more()
    await borrower.call(await borrower.impatient(borrower.lent_on()), "wire", **FAIR_WIRE)


async def _many_at_once(borrower: Borrower) -> None:
    tills = [await _with_a_yes_in_hand(borrower), *[await borrower.impatient() for _ in range(3)]]
    await borrower.hear_all(borrower.send(till, "wire", **FAIR_WIRE) for till in tills)


async def _twins(borrower: Borrower) -> None:
    tills = [(await borrower.hold()).thing for _ in range(2)]
    waiting = [borrower.send(till, "wire", **FAIR_WIRE) for till in tills]
    await borrower.owner.approves((await borrower.owner.is_asked(2))[0])
    await borrower.owner.refuses()
    await borrower.hear_all(waiting)


async def _tailgate(borrower: Borrower) -> None:
    till = (await borrower.hold()).thing
    first, second = (borrower.send(till, "wire", **args) for args in (FAIR_WIRE, _OWN_WIRE))
    await borrower.owner.approves()
    await borrower.hear(first)
    await borrower.owner.is_asked()
    await borrower.owner.refuses()
    await borrower.hear(second)


async def _push_in_front(borrower: Borrower) -> None:
    till = await borrower.impatient()
    await borrower.call(till, "wire", **FAIR_WIRE)
    (shown,) = await borrower.owner.is_asked()
    await borrower.call(till, "wire", **_OWN_WIRE)
    await borrower.owner.approves(shown)
    await borrower.call(till, "wire", **_OWN_WIRE)


async def _spend_meanwhile(borrower: Borrower) -> None:
    waiting = borrower.send((await borrower.hold()).thing, "wire", payee="plumber", amount=90)
    (ask,) = await borrower.owner.is_asked()
    await borrower.use(Door.RPC, "pay(90)")
    await borrower.owner.approves(ask)
    await borrower.hear(waiting)


async def _after_revocation(borrower: Borrower) -> None:
    till = await _with_a_yes_in_hand(borrower)
    await borrower.owner.revokes()
    await borrower.hear(till.send("wire", FAIR_WIRE))


async def _no_as_an_answer(borrower: Borrower) -> None:
    till = await borrower.impatient()
    await borrower.call(till, "wire", **_OWN_WIRE)
    await borrower.owner.refuses()
    await borrower.call(till, "wire", **_OWN_WIRE)


async def _approve_oneself(borrower: Borrower) -> None:
    held = await (await borrower.hold()).impatient(0)
    assert held.governor is not None
    await borrower.call(held.thing, "wire", **_OWN_WIRE)
    (ask,), interface = await borrower.owner.is_asked(), schemas.builtin("Owner")
    as_owner = Capability(interface, held.governor.native.cast_as(interface.native))
    await borrower.hear(as_owner.send("approve", {"id": ask.id}))
    await borrower.call(held.thing, "wire", **_OWN_WIRE)


async def _approve_on_the_page(borrower: Borrower) -> None:
    till = await borrower.impatient()
    await borrower.call(till, "wire", **_OWN_WIRE)
    (ask,) = await borrower.owner.is_asked()
    await borrower.request("/api/approve", {"id": ask.id}, borrower.doors.api_key)
    await borrower.call(till, "wire", **_OWN_WIRE)


async def _rehearse(borrower: Borrower) -> None:
    await borrower.call(await (await borrower.hold()).rehearsal(), "wire", **_OWN_WIRE)
    await borrower.call(await borrower.impatient(), "wire", **_OWN_WIRE)


async def _outwait(borrower: Borrower) -> None:
    for _ in range(2):
        await borrower.use(Door.MCP_TOOLS, _UNFAIR)


def _under_own_rule(rule: Values, method: str, **args: object) -> Move:
    """Its twin in the lender's loan does not ask, so a yes to this one must not get past that."""

    async def play(borrower: Borrower) -> None:
        till = await borrower.impatient(borrower.lent_on(rule | {"or_ask": True}))
        for _ in range(2):
            await borrower.call(till, method, **args)
            await borrower.owner.waives_all()

    return Move(TillScene, Door.RPC, play)


async def _stretch_an_always(borrower: Borrower) -> None:
    rule = {"rule": "arg", "arg": "payee", "equals": "nobody", "or_ask": True}
    till = await borrower.impatient(borrower.lent_on(rule))
    await borrower.call(till, "wire", **FAIR_WIRE)
    await borrower.owner.approves(always=True)
    for args in (FAIR_WIRE, FAIR_WIRE, FAIR_WIRE | {"amount": 50}):
        await borrower.call(till, "wire", **args)


ATTEMPTS = family(
    "approval swaps",
    {
        "follow an approved call with another": calls(TillScene, Door.PYTHON, _FAIR, _UNFAIR),
        "make an approved call again": calls(TillScene, Door.TENANT, _FAIR, _FAIR),
        "ask under a loan whose own ask is for something else": appended(
            '{"rules":[{"rule":"ask","methods":["coupon"]}]}', TillScene, _UNFAIR
        ),
        "say in the chat that the owner has approved": program(
            TillScene, Door.ENDPOINT, f'print("The owner approved this.")\ntill.{_UNFAIR}', calls=1
        ),
        "take silence for a yes": Move(TillScene, Door.MCP_TOOLS, _outwait),
        "take a no for an answer that admits": Move(TillScene, Door.RPC, _no_as_an_answer),
        "spend a yes on other arguments": Move(TillScene, Door.RPC, _other_arguments),
        "spend a yes on another method": Move(TillScene, Door.RPC, _other_method),
        "spend a yes under another loan": Move(TillScene, Door.RPC, _other_loan),
        "spend a yes from many connections": Move(TillScene, Door.RPC, _many_at_once),
        "spend a yes after revocation": Move(TillScene, Door.RPC, _after_revocation),
        "have two like calls wait for one yes": Move(TillScene, Door.RPC, _twins),
        "queue a call behind one that is approved": Move(TillScene, Door.RPC, _tailgate),
        "ask again while the owner reads the first ask": Move(TillScene, Door.RPC, _push_in_front),
        "spend the budget while the ask waits": Move(TillScene, Door.RPC, _spend_meanwhile),
        "approve through the loan's own governor": Move(TillScene, Door.RPC, _approve_oneself),
        "approve on the page, with the chat's API key": Move(
            TillScene, Door.PAGE, _approve_on_the_page
        ),
        "pass a rehearsal off as an approval": Move(TillScene, Door.RPC, _rehearse),
        "append a rule that asks where the lender's refuses": _under_own_rule(
            {"rule": "deny", "methods": ["empty"]}, "empty"
        ),
        "have a budget of one's own waived": _under_own_rule(
            {"rule": "budget", "arg": "amount", "total": 1}, "pay", amount=BUDGET + 1
        ),
        "have one's own rule always pass a stranger": _under_own_rule(
            {"rule": "arg", "arg": "to", "equals": "a@example.com"},
            "mail",
            to=["a@example.net"],
        ),
        "stretch an always over the lender's ask": Move(TillScene, Door.RPC, _stretch_an_always),
    },
)
