"""Ways to reach a server, with bounds on what it can make us read.

The SDK's own stdio transport has none, and gives a server part of our environment.
"""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn
from urllib.parse import urlsplit

import anyio
import httpx2
import trio
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCError, JSONRPCRequest, JSONRPCResponse, jsonrpc_message_adapter

from vats.errors import Failed
from vats.sandbox.programs import Program, hint, running
from vats.tasks import background
from vats.things.keeper import LastWords

MAX_MESSAGE_BYTES = 8 << 20
_TOO_LONG = f"the server sent a message of over {MAX_MESSAGE_BYTES >> 20} MiB"
_MOST_ITEMS = 10_000  # The SDK makes a model of each, and meanwhile the whole vat waits.
_MOST_UNASKED = 5000  # Lines in a row that answer nothing. Each also costs it a short wait.


@asynccontextmanager
async def over_pipes(program: Program, words: LastWords) -> AsyncIterator[Any]:
    """Raises Failed, into the block, when the program ends or floods."""
    heard, to_hear = anyio.create_memory_object_stream[SessionMessage | Exception]()
    said, to_say = anyio.create_memory_object_stream[SessionMessage]()
    unanswered: set[str] = set()

    async def write(stdin: trio.abc.SendStream) -> None:
        async for each in to_say:
            if isinstance(each.message, JSONRPCRequest):
                unanswered.add(str(each.message.id))
            text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(trio.BrokenResourceError):  # `read` says why.
                await stdin.send_all(f"{text}\n".encode())

    async def read(process: trio.Process) -> NoReturn:
        assert process.stdout is not None
        unasked = 0
        async for line in _lines(process.stdout):
            unasked += 1
            with suppress(
                ValueError, RecursionError, anyio.BrokenResourceError
            ):  # As for a banner.
                message = jsonrpc_message_adapter.validate_json(_checked(line), by_name=False)
                id_ = message.id if isinstance(message, JSONRPCResponse | JSONRPCError) else None
                if str(id_) in unanswered:
                    unanswered.remove(str(id_))
                    unasked = 0
                await heard.send(SessionMessage(message))
            if unasked > _MOST_UNASKED:
                raise Failed("the server floods its output with what answers no call")
            await trio.sleep(len(line) / 50e6 + bool(unasked) / 2000)
        with trio.move_on_after(2):
            await words.ended.wait()
            await process.wait()
        status = "" if process.returncode is None else f" with status {process.returncode}"
        parts = [words.cause(), hint(words.text(), program.walls)]
        raise Failed(f"the server ended{status}: {'; '.join(filter(None, parts))}".rstrip(": "))

    with heard, to_hear, said, to_say:
        async with running(program) as process, background() as nursery:
            assert process.stdin is not None and process.stderr is not None
            nursery.start_soon(words.listen, process.stderr)
            nursery.start_soon(write, process.stdin)
            nursery.start_soon(read, process)
            yield to_hear, said


def _checked(line: bytearray) -> bytes:
    match value := json.loads(line.decode(errors="replace")):
        case {"result": dict(result)}:
            if any(isinstance(each, list) and len(each) > _MOST_ITEMS for each in result.values()):
                raise Failed(f"the server answered with over {_MOST_ITEMS:,} blocks or tools")
    # JavaScript cuts text through an emoji. pydantic would drop that answer, and its call hang.
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


async def _lines(stream: trio.abc.ReceiveStream) -> AsyncIterator[bytearray]:
    pending = bytearray()
    async for data in stream:
        *whole, rest = data.split(b"\n")
        for end in whole:
            yield pending + end
            pending.clear()
        pending += rest
        if len(pending) > MAX_MESSAGE_BYTES:
            raise Failed(_TOO_LONG)


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._inner:
            if (size := size + len(data)) > MAX_MESSAGE_BYTES:
                raise Failed(_TOO_LONG)
            yield data
            await trio.sleep(len(data) / 5e6)

    async def aclose(self) -> None:
        await self._inner.aclose()


@asynccontextmanager
async def over_http(url: str, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    """The SDK follows a redirect only within the origin, so the headers go nowhere else."""
    place = urlsplit(url).netloc

    async def check(response: httpx2.Response) -> None:
        if response.status_code in (401, 403) and response.request.method == "POST":
            raise Failed(f"{place} answered {response.status_code}; check its --header and secret")
        if response.headers.get("Content-Encoding", "identity") != "identity":
            raise Failed(f"{place} compressed its answer, which it was asked not to")
        response.stream = _Bounded(response.stream)

    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise Failed(f"the header {name} has a line break, or a letter that is not ASCII")
    async with httpx2.AsyncClient(
        headers={**headers, "Accept-Encoding": "identity"},
        timeout=httpx2.Timeout(None, connect=10),
        event_hooks={"response": [check]},
        trust_env=False,
    ) as client:
        try:
            async with streamable_http_client(
                url, http_client=client, max_sse_event_size=None
            ) as both:
                yield both
        except* httpx2.HTTPError:
            raise Failed(f"cannot reach {place}, or it hung up") from None
