"""A vat that waits on the spot for a quick answer keeps no one else waiting for long."""

import socket
from types import SimpleNamespace

import trio
import trio.testing
from support.world import new_mower, thing, verdict

from vats.rpc import standby
from vats.rpc.loop import current_loop
from vats.rpc.standby import Calm, Ear

ENOUGH = 40  # Calls in a row, after which both the caller and the governor stand by.


def calm_after(*descriptors):
    calm = Calm()
    for each in descriptors:
        calm.heard_from(each)
    return calm


def test_a_third_connection_ends_the_calm():
    pair = (5, 6) * ENOUGH
    assert calm_after(*pair).allows_waiting() and calm_after(*pair, 6, 6, 5).allows_waiting()
    assert not calm_after(*pair, 7, 5, 6).allows_waiting()
    assert not calm_after(*(5, 6, 7) * ENOUGH).allows_waiting()
    assert calm_after(7, *pair).allows_waiting()


def test_one_step_may_stand_by_only_for_so_long(monkeypatch):
    clock = iter([1, 1.001, 2]).__next__
    monkeypatch.setattr(standby, "time", SimpleNamespace(perf_counter=clock))
    calm = calm_after(*(5, 6) * ENOUGH)
    assert [calm.allows_waiting() for _ in range(3)] == [True, True, False]


def test_a_slow_peer_is_waited_for_less_and_less_but_is_not_given_up():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ear = Ear(ours.fileno())
        assert not any(ear.hears_soon() for _ in range(200))
        theirs.send(b"x")
        heard = [ear.hears_soon() for _ in range(70)]
        assert not heard[0] and heard == sorted(heard) and heard[-1]


async def test_a_call_that_came_before_the_answer_starts_before_the_waiter_goes_on(rpc):
    loop, order = current_loop(), []

    async def run():
        order.append("call")

    def send():
        loop.listen_briefly = lambda: loop.create_task(SimpleNamespace(run=run))

    for _ in range(ENOUGH):  # trio starts tasks in no fixed order.
        await trio.testing.wait_all_tasks_blocked()
        loop.calm = calm_after(*(5, 6) * ENOUGH)
        loop.call_soon(send)
        if await loop.stand_by():
            order.append("answer")
    assert order and order == ["call", "answer"] * (len(order) // 2)


async def warm_mower(owner):
    mower = await thing(owner, (await new_mower(owner))[0])
    for _ in range(ENOUGH):
        await mower.call("where")
    return mower


async def test_a_caller_that_never_pauses_can_be_cancelled(owner):
    mower = await warm_mower(owner)
    with trio.move_on_after(0.05) as scope:
        while True:
            await mower.call("where")
    assert scope.cancelled_caught


async def test_an_answer_that_is_stood_by_for_does_not_hide_a_cancellation(owner):
    mower = await warm_mower(owner)
    for _ in range(10):
        await trio.testing.wait_all_tasks_blocked(0.01)
        with trio.CancelScope() as scope:
            scope.cancel()
            await mower.call("where")
        assert scope.cancelled_caught


async def test_a_quick_thing_that_stalls_and_dies_holds_up_no_other(world, owner):
    yard = await thing(owner, (await new_mower(owner))[1])
    mower, verdicts = await warm_mower(owner), []

    async def turn():
        verdicts.append(await verdict(mower, "turn"))

    async with trio.open_nursery() as nursery:
        with world.stalled("mower"):
            nursery.start_soon(turn)
            await trio.testing.wait_all_tasks_blocked()
            assert await yard.call("cells") == [] and not verdicts
            world.restart("mower")
    assert verdicts == ["failed"] and await verdict(mower, "turn") == "ok"
