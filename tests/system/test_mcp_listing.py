"""What clients of each revision are told by `fence mcp`, and how much of it they can keep."""

import json
import re
import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError
from support.world import FENCE

from fence.mcp.revisions import in_revision
from harness import results, tool_schemas

LONG_NAME = "list_the_comments_on_a_pull_request_review_thread"
TEXT = "".join(f"line {number:06}\n" for number in range(4000))
SERVER = f"""
import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

TEXT = "".join(f"line {{number:06}}\\n" for number in range(4000))
FILE = {{"type": "object", "properties": {{"content": {{"type": "string"}}}}}}
TOOLS = {{
    "read": ({{"outputSchema": FILE | {{"additionalProperties": False}}}}, {{"content": TEXT}}),
    "users": ({{"outputSchema": {{"type": "array"}}}}, ["a", "b"]),
    "think": ({{"description": "Think hard. " * 300}}, None),
    "{LONG_NAME}": ({{}}, {{"comments": 0}}),
}}

async def tools(*_):
    rows = [{{"name": n, "inputSchema": {{"type": "object"}}}} | t for n, (t, _) in TOOLS.items()]
    return types.ListToolsResult.model_validate({{"tools": rows}})

async def call(_, call):
    return types.CallToolResult(content=[], structured_content=TOOLS[call.name][1])

async def main():
    server = Server("s", instructions="Read first.", on_list_tools=tools, on_call_tool=call)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

anyio.run(main)
"""


@pytest.fixture(scope="module")
def client_of(world, tmp_path_factory):
    (file := tmp_path_factory.mktemp("server") / "server.py").write_text(SERVER)
    world.fence("new", "mcp", "server", "--unjailed", "--", sys.executable, file)
    world.fence("lend", "server", "-r", "max_calls(99)", "--as", "loan")

    def client_of(*flags, **options):
        args = ["mcp", "--thing=s=loan", *flags]
        return Client(StdioServerParameters(command=FENCE, args=args, env=world.env), **options)

    return client_of


async def text_of(client, tool, /, **args):
    answer = await client.call_tool(tool, args)
    assert not answer.is_error, answer
    return answer.content[0].text


def way_to_the_rest(text):
    handle, start = re.search(r'handle="(\w+)", start=(\d+)', text).groups()
    return {"handle": handle, "start": int(start)}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_each_revision_gets_tools_and_results_that_it_can_use(client_of, mode):
    async with client_of(mode=mode) as client:
        assert "whose tools are s_*:\nRead first." in client.instructions
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        with pytest.raises(MCPError, match="no cursor"):
            await client.list_tools(cursor="2")

        users = await client.call_tool("s_users")
        if mode == "auto":
            assert tools["s_users"].output_schema == {"type": "array"}
            assert users.structured_content == ["a", "b"]
        else:
            assert tools["s_users"].output_schema is users.structured_content is None
            assert users.content[0].text == '["a", "b"]'

        assert max(len(f"mcp__goodfences__{name}") for name in tools) == 64
        (short,) = [name for name in tools if name.startswith("s_list_the")]
        for name in (short, f"s_{LONG_NAME}"):
            assert (await client.call_tool(name)).structured_content == {"comments": 0}

        assert re.search(r'describe\("s_think"\).*99', tools["s_think"].description[:2048], re.S)
        assert "Think hard. " * 299 in await text_of(client, "describe", name="s_think")

        shown = (await client.call_tool("s_read")).structured_content["content"]
        way = way_to_the_rest(shown)
        rest = await text_of(client, "read_result", **way)
        assert len(shown) < 20_200 and shown[: way["start"]] + rest == TEXT[: way["start"] + 20_000]


async def test_a_client_that_writes_code_can_read_all_that_it_is_lent(client_of):
    async with client_of("--code") as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert list(tools) == ["run_code", "describe", "read_result"]
        description = tools["run_code"].description
        assert len(description) <= 2048 and "describe" in description and "think" in description
        whole = await text_of(client, "describe", name="s")
        assert all(each in whole for each in ("Read first.", "s.users(", "Think hard.", "Rule: "))
        assert (await client.call_tool("describe", {"name": "z"})).is_error

        failed = await client.call_tool("run_code", {"code": "print('so far')\nnope"})
        assert failed.is_error and "NameError" in failed.structured_content["error"]
        assert "so far" in failed.structured_content["output"]


def test_a_block_that_a_revision_does_not_know_goes_as_text():
    link = {"type": "resource_link", "uri": "file:///a", "name": "a"}
    answer = {"content": [link, {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"}]}

    def kinds(revision):
        return [block["type"] for block in in_revision(answer, revision)["content"]]

    assert kinds("2025-06-18") == ["resource_link", "audio"]
    assert kinds("2025-03-26") == ["text", "audio"] and kinds("2024-11-05") == ["text", "text"]
    assert json.loads(in_revision(answer, "2024-11-05")["content"][0]["text"]) == link


ROWS = [{"a": "b"}] * 9000


@pytest.mark.parametrize(
    ("structured", "schema", "is_cut"),
    [
        ({"text": TEXT}, {"additionalProperties": {"type": "string"}}, True),
        ({"texts": [TEXT] * 5}, {"properties": {"texts": {"minItems": 5}}}, True),
        ({"texts": [TEXT[:900]] * 99}, {}, True),
        ({"rows": ROWS}, {}, True),
        (ROWS, {}, True),
        (TEXT, {}, True),
        (ROWS, {"type": "array"}, False),
        ({"rows": ROWS}, {"properties": {"rows": {}}, "additionalProperties": False}, False),
        ({"rows": ROWS}, {"properties": {"rows": {"minItems": 9000}}}, False),
        ({"text": TEXT}, {"properties": {"text": {"pattern": "^[a-z0-9 \n]*$"}}}, False),
        ({"text": TEXT}, {"properties": {"text": {"format": "uri"}}}, False),
    ],
    ids=lambda each: type(each).__name__,
)
def test_structured_content_says_where_it_is_cut_or_is_whole(tmp_path, structured, schema, is_cut):
    kept, answer = results.Results(tmp_path), {"content": [], "structuredContent": structured}
    cut = results.shortened(answer, kept, [], lambda value: tool_schemas.fits(schema, value))
    if not is_cut:
        assert cut == answer
        return
    shown = json.dumps(cut["structuredContent"])
    whole = kept.whole(way_to_the_rest(shown.replace('\\"', '"'))["handle"], [])
    assert len(shown) < 25_000 and whole in (TEXT, json.dumps(structured))
