"""A host that a run was not lent is a question, and `always` holds for the project's later runs."""

from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import trio
from support.proxied import Internet, proxied
from support.world import lend, waiting

from fence.execution.loans import NET_PETNAME
from fence.execution.other_hosts import ProjectHosts
from fence.owner.proxying import lent_hosts
from vats.proxy import admission, tunnels
from vats.tasks import background


@pytest.fixture
async def run(owner, tmp_path):
    """No server listens, so a tunnel that is admitted is a 502."""
    key = await lend(owner, await owner.new("net", NET_PETNAME), 'host("lent.test")')
    hosts = lent_hosts(owner, key, await owner.describe(key))

    @asynccontextmanager
    async def run(name, *, asks, project="/app"):
        await owner.set_task(name, is_open=True)
        others = ProjectHosts(owner, Path(project), name, asks, set())
        lent = replace(hosts, others=others)
        async with proxied(Internet(tmp_path, {}), hosts=lent, quiet=["quiet.test"]) as inside:
            yield inside

    return run


async def heard(inside, *hosts):
    answers = [await inside.refusal(f"{host}:443") for host in hosts]
    return ["admitted" if status == 502 else body.get("guard") for status, body in answers]


async def test_always_holds_for_later_runs_of_that_project_until_it_is_revoked(owner, run):
    async def answer():
        await owner.approve((await waiting(owner))[0].id, always=True)
        await owner.refuse((await waiting(owner))[0].id)

    async with run("one", asks=True) as inside, background() as nursery:
        nursery.start_soon(answer)
        assert await heard(inside, "lent.test", "a.test", "a.test") == ["admitted"] * 3
        assert await heard(inside, "b.test", "b.test") == ["ask", "ask"]
        assert await heard(inside, "quiet.test", "localhost") == ["proxy", "host"]
        assert "--host b.test" in {each.flag for each in inside.tally.refused}
    async with run("two", asks=False) as inside:
        assert await heard(inside, "a.test", "b.test") == ["admitted", "host"]
    assert [e.rule async for page in owner.ledger(only={"task": "two"}) for e in page] == [""]
    async with run("three", asks=False, project="/other") as inside:
        assert await heard(inside, "a.test") == ["host"]
    (petname,) = (name for name in owner.home.keyring.names() if name.endswith("-hosts"))
    await owner.revoke(owner.home.keyring.get(petname))
    async with run("four", asks=False) as inside:
        assert await heard(inside, "a.test") == ["host"]
    kinds = [each.kind async for page in owner.ledger(all_kinds=True) for each in page]
    assert kinds.count("ask") == 2


async def test_nobody_hangs_on_a_question_and_repeats_take_up_the_same_one(owner, run, monkeypatch):
    monkeypatch.setattr(tunnels, "_ASK_PATIENCE", 0)
    monkeypatch.setattr(admission, "_PAUSE_SECONDS", 0)
    with trio.fail_after(60):
        async with run("one", asks=True) as inside:
            assert await heard(inside, "a.test", "a.test", "a.test") == ["ask"] * 3
            (ask,) = await owner.asks()
            assert ask.always()[0].startswith('connect(host="a.test")')
            await owner.approve(ask.id)
            assert await heard(inside, "a.test", "a.test") == ["admitted", "ask"]
