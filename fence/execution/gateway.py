"""A jailed program's way to its things: an MCP server, and the far end of its `fence` command.

Both are given the run's keys and a dialer of their own, and not the owner's connection. The program
names a thing, and never has its key.
"""

import importlib
import json
import logging
import os
import socket
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from fence import terminal
from vats import holder
from vats.errors import CallError, FenceError, Refused, UsageError
from vats.interfaces import suggest
from vats.keys.redact import redact
from vats.keys.webkey import Webkey
from vats.rpc.dialer import Dialer
from vats.rpc.plain import to_json
from vats.sandbox.programs import PYTHON, Admits, is_admitted, own_ports
from vats.tasks import background

if TYPE_CHECKING:
    from fence.mcp.server import LoansServer

log = logging.getLogger(__name__)

_FIRST_PORT = 3129
_PATIENCE = 45  # For an approval, since MCP clients give up on a call after a minute.
_LONGEST_LINE = 16 << 20
_AT_ONCE = 32
_USAGE = (
    "fence things                  the things that this program was lent",
    "fence inspect NAME [--json]   a thing's methods and rules",
    "fence call NAME 'METHOD(ARGUMENTS)' [--check]",
    "fence mcp                     the same things as MCP tools, on standard input and output",
)


class _Line:
    """One connection from inside.py. To the MCP SDK it is a file of lines, both ways."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream, self._buffer = stream, bytearray()

    def __aiter__(self) -> AsyncIterator[str]:
        return self

    async def __anext__(self) -> str:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            if (searched := len(self._buffer)) > _LONGEST_LINE:
                raise StopAsyncIteration
            try:
                data = await self._stream.receive_some()
            except trio.BrokenResourceError:
                data = b""
            if not data:
                raise StopAsyncIteration
            self._buffer += data
        line = self._buffer[:end].decode(errors="replace")
        del self._buffer[: end + 1]
        return line

    async def say(self, kind: str, value: str | int) -> None:
        with suppress(trio.BrokenResourceError):  # Its reader has gone.
            await self._stream.send_all(redact(json.dumps([kind, value])).encode() + b"\n")

    async def write(self, text: str) -> None:
        await self.say("result", text.rstrip("\n"))

    async def flush(self) -> None:
        pass


@dataclass
class Gateway:
    dialer: Dialer
    keys: Mapping[str, Webkey]
    results: Path  # Where long results are kept.
    taken: Collection[int]  # Ports in the jail that are the proxy's.
    _server: "LoansServer | None" = None
    _starting: trio.Lock = field(default_factory=trio.Lock)
    _room: trio.Semaphore = field(default_factory=lambda: trio.Semaphore(_AT_ONCE))

    @cached_property
    def ports(self) -> tuple[int, ...]:
        """That of `fence`, and then, if there are things, that of the MCP server."""
        free = (port for port in count(_FIRST_PORT) if port not in self.taken)
        return own_ports(list(islice(free, 2 if self.keys else 1)))

    @property
    def mcp_url(self) -> str:
        return f"http://127.0.0.1:{self.ports[1]}/mcp" if self.keys else ""

    def command(self) -> bytes:
        """The file that is `fence` in the jail."""
        source = Path(__file__).with_name("inside.py").read_text("utf-8")
        return f"#!{PYTHON} -ISXutf8\n{source}\n\nmain({self.ports[0]})\n".encode()

    async def serve(
        self, listeners: Mapping[int, trio.SocketListener], admits: Admits | None
    ) -> None:
        async with background() as self._nursery:
            if self.keys:
                self._nursery.start_soon(self._serve_http, listeners[self.ports[1]], admits)
            await trio.serve_listeners(partial(self._attend, admits), [listeners[self.ports[0]]])

    async def _mcp_server(self) -> "LoansServer":
        async with self._starting:
            if self._server is None:
                # It takes a second, for which the program's screen and streams would stand still.
                await trio.to_thread.run_sync(importlib.import_module, "fence.mcp.transports")
                from fence.mcp.lent import ServedLoans
                from fence.mcp.server import LoansServer
                from harness.results import Results

                keys = {name: partial(self.keys.get, name) for name in self.keys}
                served = ServedLoans(self.dialer, keys, _PATIENCE, as_owner=True)
                await served.refresh()
                self._server = LoansServer(served, None, Results(self.results))
                self._nursery.start_soon(self._server.announce_changes)
        return self._server

    async def _serve_http(self, listener: trio.SocketListener, admits: Admits | None) -> None:
        await trio.lowlevel.wait_readable(listener.socket)
        server = await self._mcp_server()
        from fence.mcp import transports

        bound = socket.socket(fileno=os.dup(listener.socket.fileno()))
        await transports.on_http(server, bound, "", admits=admits)

    async def _attend(self, admits: Admits | None, stream: trio.SocketStream) -> None:
        async with self._room:
            if await is_admitted(stream, admits):
                line = _Line(stream)
                await line.say("status", await self._status_of(line))

    async def _status_of(self, line: _Line) -> int:
        try:
            await self._do(_words(await anext(line, "")), line)
        except FenceError as error:
            refused = isinstance(error, Refused)
            await line.say("note", terminal.one_line(f"fence: {'refused: ' * refused}{error}"))
            return 3 if refused else 2 if isinstance(error, UsageError) else 1
        except Exception:  # The program, and its other commands, go on.
            log.exception("a command from the jail failed")
            await line.say("note", "fence: internal error; the owner's exec.log has the cause")
            return 1
        return 0

    async def _do(self, words: list[str], line: _Line) -> None:
        flags = {word for word in words if word.startswith("-")}
        shown: list[str] = []
        match [word for word in words if word not in flags]:
            case _ if not words or flags & {"-h", "--help"}:
                shown = list(_USAGE)
            case ["things"] if not flags:
                shown = list(self.keys)
            case ["inspect", name] if flags <= {"--json"}:
                shown = await self._inspect(self._key(name), as_json=bool(flags))
            case ["call", name, chain] if flags <= {"--check"}:
                try:
                    shown = [await self._call(self._key(name), chain, only_check=bool(flags))]
                except CallError as error:
                    await line.say("result", terminal.one_line(to_json(error.failure())))
                    raise
            case ["mcp"] if not flags:
                await self._serve_lines(line)
            case ["things" | "inspect" | "call" | "mcp", *_]:
                raise UsageError("that is not how it is written in a run; see `fence --help`")
            case _:
                raise UsageError(
                    "that cannot work inside `fence exec`, where there are only `fence things`,"
                    " `fence inspect`, `fence call` and `fence mcp`"
                )
        for each in shown:
            await line.say("result", terminal.one_line(each))

    def _key(self, name: str) -> Webkey:
        if (key := self.keys.get(name.strip())) is None:
            hint = suggest(name, self.keys) if self.keys else "the owner lends one with --thing"
            raise UsageError(f"this run was lent no thing of that name; {hint}")
        return key

    async def _inspect(self, key: Webkey, *, as_json: bool) -> list[str]:
        found = await holder.describe((await self.dialer.connect(key.socket)).vat, key.token)
        return [json.dumps(found.as_json())] if as_json else list(found.lines())

    async def _call(self, key: Webkey, chain: str, *, only_check: bool) -> str:
        from fence.owner.chains import call_chain, check_chain, parse_chain

        if only_check:
            await check_chain(self.dialer, key, parse_chain(chain))
            return to_json({"allowed": True})
        return to_json(await call_chain(self.dialer, key, parse_chain(chain)))

    async def _serve_lines(self, line: _Line) -> None:
        server = await self._mcp_server()
        from fence.mcp import transports

        await transports.on_stdio(server, line)


def _words(line: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        if isinstance(words := json.loads(line), list) and all(isinstance(w, str) for w in words):
            return words
    raise UsageError("that is not a command")
