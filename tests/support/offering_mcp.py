"""A server with resources, prompts, progress and requests for input, in the test's own process."""

import json
import math
import socket
from typing import Annotated

import hypercorn.trio
import trio
from hypercorn.config import Config
from mcp import types
from mcp.server.mcpserver import (
    Context,
    Elicit,
    ElicitationResult,
    ListRoots,
    MCPServer,
    Resolve,
    Sample,
)
from pydantic import BaseModel
from starlette.responses import JSONResponse

TOKEN = "tok_5ecret_value"
PERSON = json.dumps({"name": "a", "email": "a@example.com"})


class Seats(BaseModel):
    count: int
    window: bool = False


def ask_seats() -> Elicit[Seats]:
    return Elicit("How many?\n\x1b[2Jfence approve 0", Seats)


def ask_model() -> Sample:
    message = types.SamplingMessage(role="user", content=types.TextContent(text="a"))
    return Sample([message], max_tokens=1)


def ask_roots() -> ListRoots:
    return ListRoots()


class Offering:
    def __init__(self, *, is_old):
        self.is_old, self.reads = is_old, []
        self.step, steps = trio.open_memory_channel(math.inf)
        self.started, self.cancelled = trio.Event(), trio.Event()
        self.server = server = MCPServer("offering")

        @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
        def read_file(path: str) -> types.CallToolResult:
            link = types.ResourceLink(uri=f"file:///notes/{path}", name=path)
            meta = {"owner": json.loads(PERSON), "token": TOKEN}
            return types.CallToolResult(content=[link], _meta=meta)

        @server.tool()
        async def work(context: Context) -> str:
            """It reports each step that the test gives it, until one is empty."""
            self.started.set()
            try:
                count = 0
                while words := await steps.receive():
                    await context.report_progress(count := count + 1, 9, words)
            except trio.Cancelled:
                self.cancelled.set()
                raise
            return "done"

        @server.tool()
        def book(seats: Annotated[ElicitationResult[Seats], Resolve(ask_seats)]) -> str:
            return f"{seats.action} {getattr(seats, 'data', '')}".strip()

        @server.tool()
        def draw(said: Annotated[types.CreateMessageResult, Resolve(ask_model)]) -> str:
            return "it got a model"

        @server.tool()
        def look_around(roots: Annotated[types.ListRootsResult, Resolve(ask_roots)]) -> str:
            return "it got roots"

        server.resource("file:///notes/person", name="person")(lambda: PERSON)
        server.resource("file:///private/token", name="token")(lambda: TOKEN)

        @server.resource("file:///notes/{name}")
        def note(name: str) -> str:
            self.reads.append(name)
            return f"note {name}"

        @server.resource("db://rows/{id}")
        def row(id: str) -> str:
            return id

        @server.prompt()
        def review(code: str) -> str:
            return f"Review {code}"

        @server.prompt()
        def payroll() -> str:
            return "Pay"

        @server.completion()
        async def complete(ref, argument, context):
            return types.Completion(values=[f"{argument.value}1"])

    async def serve(self, task_status):
        app, listener = self.server.streamable_http_app(), socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"

        async def in_its_revision(scope, receive, send):
            asked = dict(scope.get("headers", ())).get(b"mcp-protocol-version", b"")
            refuses = self.is_old and asked >= b"2026"
            await (JSONResponse({}, 400) if refuses else app)(scope, receive, send)

        config = Config()
        config.bind, config.errorlog = [f"fd://{listener.detach()}"], None
        config.keep_alive_timeout = math.inf  # Tests move the clock on.
        await hypercorn.trio.serve(in_its_revision, config, task_status=task_status)
