"""The reference server, directly and through us. It makes the table in docs/reference/mcp.md."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import trio
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from support.runs import run
from support.world import FENCE, optional

from fence.actions import asks
from vats.credentials import Credentials
from vats.sandbox.programs import JailedProgram, relocated, why_no_isolation, why_no_jail
from vats.tasks import background
from vats.things.jailing import Jailer
from vats.things.lazy_program import OutputTail
from vats.things.mcp.record import McpRecord
from vats.things.mcp.transports import over_pipes

PACKAGE = "@modelcontextprotocol/server-everything@2026.8.31"
SDK = "@modelcontextprotocol/sdk@1.32.3"
TESTS = Path(__file__).parents[1]
PAGE = TESTS.parent / "docs/reference/mcp.md"
REASONS = {
    "its tools": "it offers two only to a client that lends it a model or roots",
    "other tools": "a long result comes in parts",
    "a resource's URI": "two things' URIs must not collide",
    "a link in a result": "so that the client can read it",
    "a prompt's name": "two things' names must not collide",
    "a request for input": "a borrower must not answer for you",
    "a request for a model": "it would spend the borrower's model, outside any rule",
    "a request for roots": "its jail says what it may see",
    "subscribing to a resource": "an update is no call, so no rule would judge it",
    "log messages": "they belong to no call, so one borrower would read of another's",
}


def python_client(client):
    """As sdk_client.mjs: a request gives its result, or None, and its progress."""

    async def ask(method, **params):
        progress = []

        async def hear(done, total, message):
            progress.append(done)

        if method == "callTool":
            params["progress_callback"] = hear
        if method == "complete":
            kind = (
                types.PromptReference
                if "name" in params["ref"]
                else types.ResourceTemplateReference
            )
            params["ref"] = kind(**params["ref"])
        with suppress(MCPError):
            result = await getattr(client, re.sub("[A-Z]", r"_\g<0>", method).lower())(**params)
            return result.model_dump(mode="json", by_alias=True, exclude_none=True), progress
        return None, progress

    return ask


@contextmanager
def typescript_client(world, packages, place):
    command = ["node", TESTS / "support/sdk_client.mjs", packages, json.dumps(place)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=world.env, text=True, **pipes) as node:

        async def ask(method, **params):
            print(json.dumps([method, params]), file=node.stdin, flush=True)
            return json.loads(await trio.to_thread.run_sync(node.stdout.readline))

        yield ask


async def survey(ask, asked, able, prefix=""):
    """Each row's cell. `asked` collects who has been asked for what."""

    async def rows(method, field, member):
        return sorted(each[member] for each in (await ask(method))[0][field])

    async def tool(name, **arguments):
        asked.clear()
        result, progress = await ask("callTool", name=prefix + name, arguments=arguments)
        return result or {"isError": True}, progress

    async def who(name, **arguments):
        if prefix + name not in tools:
            return "its tool is not offered"
        result, _ = await tool(name, **arguments)
        return (
            "refused" if result.get("isError") else f"goes to {asked[0] if asked else 'the client'}"
        )

    async def completed(ref, name, value):
        found = (await ask("complete", ref=ref, argument={"name": name, "value": value}))[0]
        return ", ".join(found["completion"]["values"])

    tools, uris = (
        await rows("listTools", "tools", "name"),
        await rows("listResources", "resources", "uri"),
    )
    templates = await rows("listResourceTemplates", "resourceTemplates", "uriTemplate")
    prompts = await rows("listPrompts", "prompts", "name")
    texts = [(await ask("readResource", uri=uri))[0]["contents"][0]["text"] for uri in uris]
    blob = (await ask("readResource", uri=templates[0].replace("{resourceId}", "1")))[0]
    said = (await ask("getPrompt", name=prompts[0], arguments={"city": "Oslo"}))[0]
    link = (await tool("get-resource-links", count=1))[0]["content"][1]["uri"]
    structured = (await tool("get-structured-content", location="Chicago"))[0]["structuredContent"]
    image = (await tool("get-tiny-image"))[0]["content"][1]
    progress = (await tool("trigger-long-running-operation", duration=0.2, steps=4))[1]
    task = (await tool("simulate-research-query", topic="a"))[0]
    return {
        "its tools": sum(each.startswith(prefix) for each in tools),
        "other tools": ", ".join(f"`{e}`" for e in tools if not e.startswith(prefix)) or "none",
        "structured content": ", ".join(structured),
        "an image": f"{image['mimeType']}, {len(image['data']):,} characters",
        "resources": f"{len(uris)}, of {sum(map(len, texts)):,} characters",
        "templates": f"{len(templates)}; one gives a {'blob' * ('blob' in blob['contents'][0])}",
        "a resource's URI": f"`{uris[0].rpartition('/resource')[0]}/…`",
        "a link in a result": f"`{link.rpartition('/resource')[0]}/…`",
        "reading that link": "works" if (await ask("readResource", uri=link))[0] else "fails",
        "prompts": len(prompts),
        "a prompt's name": f"`{prompts[0]}`",
        "that prompt": said["messages"][0]["content"]["text"],
        "completing a prompt": await completed(
            {"type": "ref/prompt", "name": prompts[1]}, "department", "S"
        ),
        "completing a template": await completed(
            {"type": "ref/resource", "uri": templates[0]}, "resourceId", "7"
        ),
        "progress": ", ".join(f"{each:g}" for each in progress),
        "a request for input": await who("trigger-elicitation-request"),
        "a request for a model": await who("trigger-sampling-request", prompt="a"),
        "a request for roots": await who("get-roots-list"),
        "a tool that runs only as a task, called plainly": "fails"
        if task.get("isError")
        else "works",
        "subscribing to a resource": "offered" if able.resources.subscribe else "not offered",
        "log messages": "not offered" if able.logging is None else "offered",
    }


async def directly(world, folder):
    """In the jail that it has as a thing."""
    record = McpRecord.model_validate_json(folder.with_suffix(".json").read_text())
    closed = (world.home.path, world.home.sockets)
    walls, command = record.walls(closed), relocated(record.command, folder)

    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"name": "a"})

    async def sample(context, params):
        return types.CreateMessageResult(
            role="assistant", content=types.TextContent(text="a"), model="m"
        )

    async def roots(context):
        return types.ListRootsResult(roots=[])

    async def note(values):
        pass

    started = Jailer(closed, {}).running(
        JailedProgram(command, {}, record.cwd, folder, walls), (), note
    )
    pipes = over_pipes(started, walls, OutputTail(Credentials(world.home.secrets)))
    hooks = {
        "elicitation_callback": elicit,
        "sampling_callback": sample,
        "list_roots_callback": roots,
    }
    async with Client(pipes, mode="legacy", cache=None, **hooks) as client:
        return await survey(python_client(client), [], client.server_capabilities)


async def test_the_table_is_what_both_sdks_get_over_both_transports(world, owner, tmp_path):
    optional(shutil.which("npx") and not why_no_jail(), "needs npx and a jail")
    world.fence("new", "mcp", "everything", "--patience=120", "--", "npx", "-y", PACKAGE)
    assert "--patience 120" in world.out("change", "everything")
    key = world.out("lend", "everything", "-r", 'resources("**")', "-r", 'prompts("*")')
    folder = next(world.home.path.glob("vats/mcp/*/packages")).parent
    # Not the server's copy, which the server could have changed.
    flags = ["--ignore-scripts", "--no-audit", "--prefer-offline", f"--prefix={tmp_path}"]
    await trio.run_process(["npm", "install", *flags, SDK], capture_stdout=True)
    args, asked, through = ["mcp", f"--thing=e={key}"], [], []

    async def answer_requests():
        while True:
            for ask in await owner.asks([]):
                asked.append("the owner")
                if through:
                    await asks.answer.at("python")(owner, ask.id, {"name": "a"})
                else:
                    await trio.to_thread.run_sync(world.fence, "answer", ask.id, "name=a")

    with world.started(*args, "--http") as server:
        direct = await directly(world, folder)
        place = json.loads(server.stdout.readline())
        async with background() as nursery, httpx2.AsyncClient(trust_env=False, timeout=60) as http:
            nursery.start_soon(answer_requests)
            http.headers.update(place["headers"])
            stdio = StdioServerParameters(command=FENCE, args=args, env=world.env)
            for transport in (stdio, streamable_http_client(place["url"], http_client=http)):
                async with Client(transport, cache=None) as client:
                    able = client.server_capabilities
                    through.append(await survey(python_client(client), asked, able, "e_"))
            for each in ({"command": str(FENCE), "args": args}, place):
                with typescript_client(world, tmp_path, each) as ask:
                    through.append(await survey(ask, asked, able, "e_"))
    assert through == [through[0]] * 4
    assert {row for row in direct if direct[row] != through[0][row]} == REASONS.keys()
    rows = [f"| {k} | {direct[k]} | {through[0][k]} | {REASONS.get(k, '')} |" for k in direct]
    table = "\n".join(["| | directly | through us | why they differ |", "|---|---|---|---|", *rows])
    page = re.sub(r"(?m)^\| \| directly.*(\n\|.*)*", lambda _: table, PAGE.read_text())
    if os.environ.get("WRITE_DOCS"):
        PAGE.write_text(page)
    assert page == PAGE.read_text() and PACKAGE in page, "WRITE_DOCS=1 writes the table afresh"

    done = world.fence("call", key, "trigger_long_running_operation(duration=0.1, steps=2)")
    assert "Progress 2 of 2" in done.stderr
    code = 'print(e.mcp_get_prompt("simple-prompt"), e.mcp_list_resources())'
    printed = world.out("run", f"--thing=e={key}", "-", stdin=code)
    assert "simple prompt" in printed and "architecture.md" in printed
    optional(not why_no_isolation(), "needs bubblewrap")
    inside = ["fence", "call", "e", 'mcp_get_prompt("simple-prompt")']
    assert (
        "simple prompt"
        in run(world, tmp_path, "--no-folder", "--thing=e=everything", *inside).stdout
    )
