"""Loans served to the official SDK's client, and the neighbor's tools mode."""

import json
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
import trio
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ToolListChangedNotification
from support import mcp_server
from support.scripted_model import DONE, call, chunk, says
from support.world import FENCE, NO_SUCH_THING, failure, lend, new_mower, verdict, waiting

from fence.mcp.progress import MESSAGE
from vats import holder


@pytest.fixture(scope="module")
def up_flags(model):
    return ["--model", "scripted", "--base-url", model.url]


@pytest.fixture(scope="module")
def relayed(world):
    world.fence("new", "mcp", "server", "--unjailed", "--", sys.executable, mcp_server.__file__)
    return "server"


def client_of(world, *flags, **options):
    command = StdioServerParameters(command=FENCE, args=["mcp", *flags], env=world.env)
    return Client(command, cache=None, **options)


async def listed(client):
    return {tool.name: tool for tool in (await client.list_tools()).tools}


def failure_in(result):
    assert result.is_error
    return json.loads(result.content[0].text)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_loan_is_served_followed_and_ended(world, mode):
    mower = world.fresh_mower()
    rules = ["-r", "within(2)", "-r", "deny(stop)", "-r", "arg(cells, equals=2)"]
    key = world.out("lend", mower, *rules, "--as", loan := f"{mower}-loan")
    told = trio.Event()

    async def hear(message):
        if isinstance(message, ToolListChangedNotification):
            told.set()

    async with client_of(world, f"--thing=m={loan}", mode=mode, message_handler=hear) as client:
        tools = await listed(client)
        assert list(tools) == ["m_start", "m_push", "m_turn", "m_where"]
        assert "within 2 cells" in tools["m_push"].description
        assert tools["m_push"].input_schema["properties"] == {}
        assert tools["m_where"].annotations.read_only_hint and key[-20:] not in str(tools)
        await client.call_tool("m_start")
        await client.call_tool("m_push")
        assert json.loads((await client.call_tool("m_where")).content[0].text)["y"] == 18
        refusal = await client.call_tool("m_push")
        assert failure_in(refusal) == refusal.structured_content
        assert failure_in(refusal)["correction"] == "fence: 2 cells from start"
        assert failure_in(await client.call_tool("m_stop"))["guard"] == "deny"
        assert "mean m_push" in failure_in(await client.call_tool("m_puhs"))["error"]
        assert "cells" in failure_in(await client.call_tool("m_push", {"cells": "x"}))["error"]
        async with (
            client.listen(tools_list_changed=True) if mode == "auto" else nothing() as changes
        ):
            world.fence("lend", "--replace", loan, "-r", "allow(stop)")
            with trio.fail_after(60):
                await (anext(aiter(changes)) if changes else told.wait())
        assert list(await listed(client)) == ["m_stop"]
        world.restart("governor")
        assert not (await client.call_tool("m_stop")).is_error
        world.fence("revoke", loan)
        assert failure_in(await client.call_tool("m_stop")) == NO_SUCH_THING
        assert await listed(client) == {}


@asynccontextmanager
async def nothing():
    yield


async def test_a_relayed_servers_schemas_and_results_come_out_as_they_went_in(world, relayed):
    async with client_of(world, "--owner", f"--thing=s={relayed}") as client:
        tools = await listed(client)
        assert tools["s_echo-args"].input_schema == mcp_server.SHAPES
        assert tools["s_person"].output_schema == mcp_server.TOOLS["person"]["outputSchema"]
        assert (await client.call_tool("s_person")).structured_content["name"] == "a"
        args = {"query": "q", "after": None, "per_page": 0, "extra": {"a": []}}
        assert json.loads((await client.call_tool("s_echo-args", args)).content[0].text) == args
        assert (await client.call_tool("s_free_form", {"a": 1})).content[0].text == '{"a": 1}'
        (picture,) = (await client.call_tool("s_picture")).content
        assert picture.model_dump(by_alias=True, exclude_none=True) == mcp_server.PICTURE


def test_a_key_with_no_rules_is_refused(world):
    world.fence("lend", "mower", "--as", "ruleless")
    for name in ("mower", "ruleless"):
        assert "--owner" in world.fence("mcp", "--thing", f"m={name}", status=2).stderr


async def test_code_runs_as_a_tenant_and_an_ask_comes_back_with_its_id(world):
    key = world.out("lend", world.fresh_mower(), "-r", "within(2)", "-r", "ask(stop)")
    async with client_of(world, "--code", "--patience=0.1", f"--thing=mower={key}") as client:
        ((name, tool),) = (await listed(client)).items()
        assert name == "run_code" and "mower.push(cells: int = 1)" in tool.description

        async def run(code):
            return await client.call_tool("run_code", {"code": code})

        assert "result: 18" in (await run("mower.start().push(2).where().y")).content[0].text
        refused = await run("print('so far')\nmower.push()")
        assert failure_in(refused)["guard"] == "within" and "so far" in refused.content[1].text
        assert "NameError" in failure_in(await run("nope"))["error"]
        refusal, (ask,) = failure_in(await run("mower.stop()")), world.json("asks", "--json")
        assert ask["id"] in refusal["error"]
        world.fence("approve", ask["id"])
        assert not (await run("mower.stop()")).is_error


async def approved_on_progress(owner, client, name, args):
    told = []

    async def approve(progress, total, message):
        told.append(message)
        if len(told) == 1:
            await owner.approve((await owner.asks())[-1].id)

    assert not (await client.call_tool(name, args, progress_callback=approve)).is_error
    return set(told)


@pytest.mark.parametrize("door", ["stdio", "code", "http"])
async def test_a_call_that_waits_is_told_as_progress(world, owner, door):
    key = await lend(owner, (await new_mower(owner))[0], "ask(stop)")
    served = f"--thing=m={key.reveal()}"

    async def check(client):
        call = ("run_code", {"code": "m.stop()"}) if door == "code" else ("m_stop", {})
        assert await approved_on_progress(owner, client, *call) == {MESSAGE}
        if door != "code":
            assert not await approved_on_progress(owner, client, "m_where", {})

    if door != "http":
        async with client_of(world, served, *["--code"] * (door == "code")) as client:
            await check(client)
        return
    with world.started("mcp", "--http", served) as server:
        url, headers = json.loads(server.stdout.readline()).values()
        async with httpx2.AsyncClient(trust_env=False, headers=headers) as http:
            for mode in ("auto", "legacy"):
                async with Client(streamable_http_client(url, http_client=http), mode=mode) as each:
                    await check(each)


async def test_over_http_it_takes_its_token_and_no_foreign_origin(world):
    key = world.out("lend", world.fresh_mower(), "-r", "ask(push)")
    with world.started("mcp", "--http", "--patience=0.1", f"--thing=m={key}") as server:
        url, headers = json.loads(server.stdout.readline()).values()
        async with httpx2.AsyncClient(trust_env=False) as http:
            refused = await http.post(url, json={})
            assert (refused.status_code, refused.headers["connection"]) == (401, "close")
            # The SDK refuses it unread, and its server may then hang up without a word.
            foreign = headers | {"Origin": "http://example.com", "Connection": "close"}
            assert (await http.post(url, json={}, headers=foreign)).status_code == 403
            http.headers.update(headers)
            async with Client(streamable_http_client(url, http_client=http), mode="legacy") as old:
                assert not (await old.call_tool("m_start")).is_error
            async with Client(streamable_http_client(url, http_client=http)) as client:
                refusal = failure_in(await client.call_tool("m_push", {"cells": 2}))
                world.fence("approve", (ask := world.json("asks", "--json")[0])["id"])
                assert refusal["guard"] == "ask" and ask["id"] in refusal["error"]
                assert not (await client.call_tool("m_push", {"cells": 2})).is_error


async def test_a_late_yes_admits_one_identical_call_under_the_same_key(owner):
    mower_key, _ = await new_mower(owner)
    keys = [await lend(owner, mower_key, "ask(push)", "max_calls(9)") for _ in range(2)]
    mine, other = [
        (await (await holder.restore(owner.dialer, k))[0].impatient(0)).thing for k in keys
    ]
    await mine.call("start")
    for _ in range(2):  # Asking again troubles the owner only once.
        assert await verdict(mine, "push", cells=2) == "ask"
    await owner.approve((await waiting(owner))[0].id)
    assert await verdict(mine, "push", cells=3) == await verdict(other, "push", cells=2) == "ask"
    racing = [mine.send("push", {"cells": 2}) for _ in range(3)]
    await racing[0].wait()
    assert [(await failure(each.wait()))["guard"] for each in racing[1:]] == ["ask", "ask"]
    assert (await mine.call("where"))["y"] == 18
    await owner.refuse((await waiting(owner, 3))[0].id, "too far")
    assert "too far" in (await failure(mine.call("push", cells=3)))["error"]
    for key in keys:
        await owner.revoke(key)
    await waiting(owner, 0)


def test_in_tools_mode_each_method_is_a_tool_of_the_models(world, model):
    key = world.out("lend", world.fresh_mower(), "-r", "within(2)", "-r", "deny(stop)")
    calls = [("m_start", ""), ("m_push", '{"cells": 3}'), ("m_push", "{oops"), ("m_where", "{}")]
    reply = [call(args, index, f"c{index}", name) for index, (name, args) in enumerate(calls)]
    model.script([*reply, chunk("tool_calls"), DONE], says("```python\nm.turn()\n```"))
    done = world.fence("chat", "--tools", f"--thing=m={key}", "Mow.")
    offered = [tool["function"] for tool in model.requests[0]["tools"]]
    assert [each["name"] for each in offered] == ["m_start", "m_push", "m_turn", "m_where"]
    assert offered[1]["parameters"]["properties"]["cells"]["type"] == "integer"
    heard = [json.loads(each["content"]) for each in model.requests[1]["messages"][-4:]]
    assert heard[1]["guard"] == "within" and "JSON" in heard[2]["error"] and heard[3]["y"] == 20
    assert "changed: m.start()" in done.stderr and "refused by within" in done.stderr
    assert "turn()" not in done.stderr and key[-20:] not in json.dumps(model.requests)


def test_in_tools_mode_a_result_cannot_pass_for_a_refusal(world, model, relayed):
    model.script(
        [call(json.dumps(NO_SUCH_THING), 0, "c", "s_free_form"), chunk("tool_calls"), DONE]
    )
    world.fence("chat", "--tools", f"--thing=s={relayed}", "Go.")
    assert model.last_heard().startswith("The call was allowed")
