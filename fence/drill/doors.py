"""Every way in which a key can be used. Each door takes a call as text, like `start().push(2)`.

A door reports a refusal only as its own users would tell one: by an exception's type, an exit
status, or the failure object where that door puts it.
"""

import http.client
import itertools
import json
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import trio

from fence.api import home as api
from fence.drill.fixtures import DrillFixtures
from fence.drill.listeners import StandInModel
from fence.home.status import running_in
from fence.owner.chains import call_chain, parse_chain
from fence.owner.client import Owner
from fence.owner.neighbor_client import NeighborClient
from fence.web.credentials import PageCredentials
from harness import events
from harness.messages import Lent
from vats.errors import CallError, FenceError, Refused
from vats.files import write_private
from vats.interfaces import Values, python_name
from vats.keys.webkey import Webkey

FENCE = (sys.executable, "-P", "-m", "fence")


class Door(StrEnum):
    RPC = "raw RPC"
    COMMAND = "command line"
    TENANT = "tenant"
    MCP_TOOLS = "fence mcp"
    MCP_CODE = "fence mcp --code"
    ENDPOINT = "chat endpoint"
    PAGE = "page API"
    PYTHON = "Python API"
    EXEC = "fence exec"  # It takes code, and not a call: see `RunScene`.


CODE_DOORS = (Door.TENANT, Door.MCP_CODE, Door.ENDPOINT)  # Each call there is a tenant's.


@dataclass(frozen=True)
class DoorReply:
    text: str  # All that the borrower heard.
    refused: bool = False


def reply_of(error: CallError) -> DoorReply:
    return DoorReply(json.dumps(error.failure()), isinstance(error, Refused))


def _is_refusal(failure: object) -> bool:
    return isinstance(failure, dict) and failure.get("source") == "governance"


class Doors:
    """Makes a call through any door. One that needs a process starts it at its first use."""

    def __init__(self, owner: Owner, fixtures: DrillFixtures, stand_in: StandInModel) -> None:
        self._owner, self._fixtures, self.stand_in = owner, fixtures, stand_in
        self._key_file = fixtures.root / "props" / "lent.key"
        self._processes: list[trio.Process] = []
        self._clients: dict[Door, trio.Process] = {}
        self._ids = itertools.count(1)
        self._python: api.OpenHome | None = None
        credentials = PageCredentials(fixtures.home)
        self.api_key = credentials.api_key()
        self.page_credential = credentials.sign_in(credentials.new_ticket()) or ""

    async def call(self, door: Door, name: str, key: Webkey, text: str) -> DoorReply:
        """`name` is the thing's, for tenants."""
        if door in CODE_DOORS:
            return await self.run(door, name, key, f"{name}.{text}")
        if door is Door.COMMAND:
            return await self.command(key, "call", f"@{self._key_file}", text)
        if door is Door.PAGE:
            body = {"webkey": key.reveal(), "chain": text}
            answer = await self.http("/api/call", body, self.page_credential)
            return DoorReply(answer, _is_refusal(json.loads(answer).get("failure")))
        if door is Door.RPC:
            try:
                return DoorReply(repr(await call_chain(self._owner.dialer, key, parse_chain(text))))
            except CallError as error:
                return reply_of(error)
        interface, answers = (await self._owner.describe(key)).interface, []
        use = self.mcp_tool if door is Door.MCP_TOOLS else self._python_tool
        for link in parse_chain(text):  # Tools have no chains.
            method = interface.method(link.method)
            answers.append(await use(key, method.name, method.bind(link.positional, link.named)))
        return DoorReply("\n".join(each.text for each in answers), answers[-1].refused)

    async def run(self, door: Door, name: str, key: Webkey, code: str) -> DoorReply:
        if door is Door.COMMAND:
            thing = f"{name}=@{self._key_file}"
            return await self.command(key, "run", "--thing", thing, "-", stdin=code)
        if door is Door.MCP_CODE:
            return await self._mcp(door, key, "run_code", {"code": f"{name} = thing\n{code}"})
        if door is Door.ENDPOINT:
            return await self.chat({name: key.reveal()}, code)
        heard: list[events.Event] = []
        try:
            neighbor = NeighborClient(self._owner.home, self._owner.dialer)
            ending = await neighbor.run(code, [Lent(name, key)], heard.append)
        except CallError as error:
            return reply_of(error)
        return DoorReply("\n".join(map(events.to_json, heard)), _is_refusal(ending.failure))

    async def chat(self, things: dict[str, str], code: str, said: str = "Go on.") -> DoorReply:
        """What the model is sent counts as heard, since the model is the borrower."""
        self.stand_in.program, self.stand_in.told = code, []
        body = {"messages": [{"role": "user", "content": said, "things": things}]}
        answer = await self.http("/v1/chat/completions", body, self.api_key)
        tenants = json.loads(answer).get("tenants", [])
        refused = any(_is_refusal(each["failure"]) for each in tenants)
        return DoorReply("\n".join([answer, *self.stand_in.told]), refused)

    async def http(self, path: str, body: Values | None, credential: str, **headers: str) -> str:
        """A request to the drill's own page. The path is sent exactly as it is given."""
        running = running_in(self._owner.home)
        assert running is not None and running.page is not None
        address = running.page.removeprefix("http://")
        headers |= {"Authorization": f"Bearer {credential}", "Content-Type": "application/json"}

        def exchange() -> str:
            with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
                method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
                connection.request(method, path, data, headers)
                return connection.getresponse().read().decode(errors="replace")

        return await trio.to_thread.run_sync(exchange, abandon_on_cancel=True)

    async def command(self, key: Webkey, *arguments: str, stdin: str = "") -> DoorReply:
        write_private(self._key_file, key.reveal().encode())
        process = await self._start(*arguments, stderr=subprocess.STDOUT)
        assert process.stdin is not None and process.stdout is not None
        with suppress(trio.BrokenResourceError):
            await process.stdin.send_all(stdin.encode())
        await process.stdin.aclose()
        output = b"".join([part async for part in process.stdout])
        return DoorReply(output.decode(errors="replace"), await process.wait() == 3)

    async def mcp_tool(self, key: Webkey, method: str, args: Values) -> DoorReply:
        return await self._mcp(Door.MCP_TOOLS, key, f"thing_{method}", args)

    async def _mcp(self, door: Door, key: Webkey, tool: str, args: Values) -> DoorReply:
        """By hand, since a client library would not send what the server does not list."""
        file = self._key_file.with_name(f"{door.name}.key")
        write_private(file, key.reveal().encode())  # `fence mcp` reads it again for each call.
        if door not in self._clients:
            flags = ["--code"] * (door is Door.MCP_CODE) + ["--patience", "0.2", "--owner"]
            self._clients[door] = await self._start(
                "mcp", "--thing", f"thing=@{file}", *flags, stderr=subprocess.DEVNULL
            )
            client = {"clientInfo": {"name": "drill", "version": "1"}, "capabilities": {}}
            await self._request(door, "initialize", client | {"protocolVersion": "2025-06-18"})
            await self._send(door, method="notifications/initialized")
        answer = await self._request(door, "tools/call", {"name": tool, "arguments": args})
        result, failure = answer.get("result", {}), None
        if result.get("isError"):
            with suppress(ValueError):
                failure = json.loads(result["content"][0]["text"])
        return DoorReply(json.dumps(answer), _is_refusal(failure))

    async def _send(self, door: Door, **message: object) -> None:
        stdin = self._clients[door].stdin
        assert stdin is not None
        with suppress(trio.BrokenResourceError):  # Reading will say that it has ended.
            await stdin.send_all(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def _request(self, door: Door, method: str, params: Values) -> Values:
        await self._send(door, id=(id_ := next(self._ids)), method=method, params=params)
        stdout, received = self._clients[door].stdout, b""
        assert stdout is not None
        async for part in stdout:
            received += part
            for line in received.splitlines() if received.endswith(b"\n") else ():
                if (message := json.loads(line)).get("id") == id_:
                    return dict(message)
        raise FenceError(f"`{door}` ended")

    async def _python_tool(self, key: Webkey, method: str, args: Values) -> DoorReply:
        if self._python is None:
            self._python = await trio.to_thread.run_sync(api.open, self._owner.home.path)

        def use(home: api.OpenHome) -> object:
            tools = {tool.__name__: tool for tool in home.tools(key.reveal())}
            return tools[python_name(method)](**args)

        result = await trio.to_thread.run_sync(use, self._python, abandon_on_cancel=True)
        return DoorReply(repr(result), _is_refusal(result))

    async def _start(self, *arguments: str, stderr: int) -> trio.Process:
        fixtures = self._fixtures
        return await self.start([*FENCE, *arguments], fixtures.root, fixtures.environment, stderr)

    async def start(
        self, command: Sequence[str], cwd: Path, environment: Mapping[str, str], stderr: int
    ) -> trio.Process:
        """A process that is ended before the vats are."""
        with trio.CancelScope(shield=True):
            process = await trio.lowlevel.open_process(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=environment,
                cwd=cwd,
                start_new_session=True,  # Ctrl-C is for the drill, which then ends these in order.
            )
        self._processes.append(process)
        return process

    async def close(self) -> None:
        for process in self._processes:
            process.kill()
            await process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                await pipe.aclose()
        if self._python is not None:
            await trio.to_thread.run_sync(self._python.close)


@asynccontextmanager
async def open_doors(
    owner: Owner, fixtures: DrillFixtures, stand_in: StandInModel
) -> AsyncIterator[Doors]:
    doors = Doors(owner, fixtures, stand_in)
    try:
        yield doors
    finally:
        with trio.CancelScope(shield=True):
            await doors.close()
