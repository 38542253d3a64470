"""The owner's doors make calls under a borrower's loans: `Owner.actFor`."""

import json
from datetime import UTC, datetime, timedelta

import trio
from support.world import failure, lend, thing, verdict

from vats.rpc.dispatch import export_handler


async def calls_of(owner, key):
    loan = (await owner.describe(key)).loans[-1].id
    return [entry async for page in owner.ledger(loan=loan) for entry in page]


async def test_a_server_hears_only_what_is_admitted_and_on_record(owner, shed_key):
    key, heard = await lend(owner, shed_key, "max_calls(1, on=[note])"), []

    async def serve(method, args):
        heard.append((args, [each.verdict for each in await calls_of(owner, key)]))
        return {}

    server = export_handler((await owner.describe(key)).interface, serve)
    held = await owner.act_for(key, server=server)
    assert await verdict(held.thing, "note", number=1) == "ok"
    assert await verdict(held.thing, "note", number=2) == "max_calls"
    assert heard == [({"number": 1}, ["allowed"])]
    assert await verdict(await thing(owner, key), "note", number=3) == "max_calls"
    assert await (await thing(owner, shed_key)).call("notes") == []


async def test_time_and_tasks_are_judged_as_of_then_and_revoking_bars_all(owner, shed_key):
    long_ago = datetime.now(UTC) - timedelta(days=2)
    await owner.set_task("T", is_open=True)
    key = await lend(owner, shed_key, "task(T)", f'until("{long_ago + timedelta(days=1)}")')
    await owner.set_task("T", is_open=False)

    async def judged(key, as_of):
        return await verdict((await owner.act_for(key, as_of=as_of)).thing, "note", number=1)

    assert await judged(key, long_ago) == "ok"
    assert json.loads((await calls_of(owner, key))[0].args) == {"number": 1}
    assert await judged(key, None) == await judged(key, datetime.now(UTC)) == "task"
    await owner.set_task("T", is_open=True)
    assert await judged(key, datetime.now(UTC)) == "until"
    later = await lend(owner, shed_key, 'not_before("2999-01-01")')
    assert await judged(later, datetime(3000, 1, 1, tzinfo=UTC)) == "not_before"
    held = await owner.act_for(key, as_of=long_ago)
    await owner.revoke(key)
    assert (await failure(held.thing.call("note", number=1)))["guard"] == "key"


async def test_what_the_owner_has_approved_is_not_asked_again(owner, shed_key):
    key = await lend(owner, shed_key, "ask(note)", "arg(number, max=5)")
    assert await verdict(await (await owner.act_for(key)).rehearsal(), "note", number=1) == "ask"
    held = await owner.act_for(key, approved=True)
    with trio.fail_after(20):
        assert await verdict(await held.rehearsal(), "note", number=1) == "ok"
        assert await verdict(held.thing, "note", number=1) == "ok"
        assert await verdict(held.thing, "note", number=6) == "arg"
