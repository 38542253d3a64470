"""A vat that waits on the spot for a quick answer keeps no one else waiting for long."""

import socket
import struct
from dataclasses import replace
from types import SimpleNamespace

import pytest
import trio
import trio.testing
from support.world import new_mower, thing, verdict

from fence.api.calls import Calls
from fence.api.own import OwnThings
from vats.keys.addresses import Address, Remote
from vats.rpc import frames, standby
from vats.rpc.loop import current_loop
from vats.rpc.seats import Seats
from vats.rpc.standby import Calm, Ear
from vats.rpc.transport import Transport
from vats.tasks import background
from vats.things.python.link import Link

ENOUGH = 40  # Calls in a row, after which both the caller and the governor stand by.
A_CALL = struct.pack("<IIiHHH6xiHH8x", 0, 4, 0, 1, 1, frames.CALL, 0, 1, 0)


@pytest.fixture(scope="module")
def up_flags():
    return ["--listen", "127.0.0.1:0"]


@pytest.fixture
def waits(monkeypatch):
    """An item for each time that this process would wait on the spot."""
    waits = []
    monkeypatch.setattr(Ear, "hears_soon", lambda ear: waits.append(ear))
    return waits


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


@pytest.mark.parametrize("peer", ["trusted", "borrower", "gone", "not said to be direct"])
async def test_only_a_trusted_peer_that_is_still_there_is_stood_by_for(rpc, waits, peer):
    loop, (ours, theirs) = current_loop(), trio.socket.socketpair()
    with ours, theirs, Seats().taken(is_local=True) as share:
        options = {"borrower": {"share": share, "is_direct": True}, "not said to be direct": {}}
        transport = Transport(loop, ours, **options.get(peer, {"is_direct": True}))
        await trio.testing.wait_all_tasks_blocked()
        transport.resume_reading()
        transport.write(A_CALL)
        loop.drain()
        if peer == "gone":
            transport.close()
        if loop.listen_briefly is not None:
            loop.listen_briefly()
    assert bool(waits) == (peer == "trusted")


async def test_each_step_has_its_own_time_to_stand_by(rpc):
    calm = current_loop().calm = calm_after(*(5, 6) * ENOUGH)
    calm.step_ends = -1
    assert not calm.allows_waiting()
    await trio.lowlevel.checkpoint()
    assert calm.allows_waiting()


async def test_nothing_is_stood_by_for_over_tls(world, owner, waits):
    listen = world.json("status", "--json")["listen"]
    key, remote = (
        (await new_mower(owner))[0],
        Remote(listen["pin"], Address.parse(listen["address"])),
    )
    near = await thing(owner, key)
    far = await thing(owner, replace(key, socket=str(remote)))
    waits.clear()
    await warm(far)
    assert not waits
    await warm(near)
    assert waits


async def test_a_steward_that_serves_its_programs_objects_does_not_stand_by(owner, waits, tmp_path):
    (schema := tmp_path / "bell.capnp").write_text(
        "@0xd8c1f2a3b4e59607; interface Bell { ring @0 (); }"
    )
    mower, (ours, theirs) = await warm_mower(owner), trio.socket.socketpair()
    assert waits
    with ours, theirs:
        async with background() as nursery:
            own = OwnThings(owner, Calls(owner), Link(trio.SocketStream(ours), "gone"), nursery)
            await own.serve("bell", 0, str(schema), one_at_a_time=False, again=False)
            waits.clear()
            await warm(mower)
    assert not waits


async def warm_mower(owner):
    return await warm(await thing(owner, (await new_mower(owner))[0]))


async def warm(mower):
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
