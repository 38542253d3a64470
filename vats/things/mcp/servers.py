"""All the MCP servers of one vat. Each has a record, NAME.json, and a private home, NAME/."""

import json
import math
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import trio
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import ToolListChangedNotification

from vats.credentials import Credentials, Secrets
from vats.errors import MAY_HAVE_EFFECT, Failed, FenceError
from vats.files import write_private
from vats.interfaces import Interface, Method, Values
from vats.sandbox.programs import Program, hint, prepared, relocated
from vats.tasks import Turn, background
from vats.things.bare import Served
from vats.things.keeper import Keeper, LastWords, cause_of, not_accepted, records_in
from vats.things.mcp import tools
from vats.things.mcp.record import Server
from vats.things.mcp.transports import over_http, over_pipes

LISTING_SECONDS = 5  # A server need not say that its tools have changed, so we also ask.


class Servers:
    def __init__(
        self,
        folder: Path,
        secrets: Secrets,
        never: tuple[Path, ...],
        patience: float,
        nursery: trio.Nursery,
    ) -> None:
        """No jail ever shows what is in `never`."""
        self.folder, self.secrets, self.never = folder, secrets, never
        self.patience, self.nursery = patience, nursery
        records = records_in(folder, Server)
        self._things = {name: _Thing(self, name, server) for name, server in records.items()}

    async def make(self, name: str, needs: Sequence[str]) -> None:
        """`needs` are a `Server`, and the owner's `fetch_settings`, each as JSON."""
        thing = _Thing(self, name, Server.model_validate_json(needs[0]))
        try:
            if thing.server.command:
                await thing.fetch(json.loads(needs[1]))
            await thing.accept((await thing.offer()).id)
        except BaseException:
            self.nursery.start_soon(thing.remove)
            raise
        self._things[name] = thing

    def find(self, name: str) -> Served | None:
        thing = self._things.get(name)
        return None if thing is None else Served(thing.pinned(), thing.call, changing=thing)

    def remove(self, name: str) -> None:
        if (thing := self._things.pop(name, None)) is not None:
            thing.record.unlink(missing_ok=True)
            self.nursery.start_soon(thing.remove)


@dataclass
class _Session:
    client: Client = field(init=False)
    tools: dict[str, Values] | None = None  # Until a listing has succeeded.
    listed_at: float = -math.inf
    listing: Turn = field(default_factory=Turn)

    async def hear(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self.listed_at = -math.inf

    async def listen(self) -> None:
        """In newer versions of the protocol, changes are told only to those who ask."""
        with suppress(Exception):
            async with self.client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self.listed_at = -math.inf


class _Thing:
    def __init__(self, servers: Servers, name: str, server: Server) -> None:
        self._servers, self.server = servers, server
        self._credentials, self._home = Credentials(servers.secrets), servers.folder / name
        self._walls = server.walls(servers.never) if server.command else None
        self._pinned: Interface | None = None
        self._offered: dict[str, Values] = {}
        self._keeper = Keeper(self._connected, server.settings, self._credentials, servers.nursery)
        self.record = servers.folder / f"{name}.json"

    def pinned(self) -> Interface:
        self._pinned = self._pinned or tools.interface_for(self.server.title, self.server.tools)
        return self._pinned

    async def fetch(self, settings: dict[str, str]) -> None:
        self.server.command = (await prepared(self._program({}), settings)).command

    async def offer(self) -> Interface:
        """It starts the server again, which is how an upgrade takes effect."""
        await self._keeper.stopped()
        run = await self._keeper.get()
        self._offered = await run.call(self._listed, self._servers.patience)
        if not self._offered:
            raise Failed("the server lists no tools")
        return tools.interface_for(self.server.title, self._offered)

    async def accept(self, interface_id: int) -> None:
        if (interface := tools.interface_for(self.server.title, self._offered)).id != interface_id:
            raise Failed("it has changed again; review it once more")
        server = self.server.model_copy(update={"tools": self._offered})
        write_private(self.record, server.model_dump_json().encode())
        self.server, self._pinned = server, interface

    async def remove(self) -> None:
        self._keeper.close()
        await self._keeper.stopped()
        await trio.to_thread.run_sync(shutil.rmtree, self._home, True)

    async def call(self, method: Method, args: Values) -> Values:
        # A little after the governor has given up, so that one that hangs is started afresh.
        seconds = self._servers.patience + 1

        async def call_tool(session: _Session) -> Values:
            try:
                answer = await session.client.call_tool(method.name, tools.as_sent(args))
            except (ConnectionClosedError, SessionNotFoundError):
                await trio.sleep(1)  # For its transport to say why.
                run.stop("the server closed the connection")
                raise Failed(run.why + MAY_HAVE_EFFECT) from None
            except MCPError as error:
                raise self._failure(str(error)) from None
            except (ValueError, RuntimeError):
                raise Failed(f"the server's answer is not a tool's{MAY_HAVE_EFFECT}") from None
            results: Values = self._credentials.scrub(tools.results_of(answer))
            if answer.is_error:
                raise self._failure(tools.error_in(results))
            return results

        run = await self._keeper.get()
        try:
            current = await run.call(self._listed, seconds)
        except Failed:  # It may have died or forgotten us while idle, and nothing has been sent.
            run.stop("it did not list its tools")
            run = await self._keeper.get()
            current = await run.call(self._listed, seconds)
        if method.name not in current or current[method.name] != self.server.tools.get(method.name):
            change = "changed" if method.name in current else "gone"
            raise not_accepted(f"the tool {method.name}", change)
        return await run.call(call_tool, seconds, MAY_HAVE_EFFECT)

    def _failure(self, said: str) -> Failed:
        said = self._credentials.scrub(said)[: tools.LONGEST_ERROR]
        return Failed("; ".join(filter(None, [said, hint(said, self._walls)])))

    async def _listed(self, session: _Session) -> dict[str, Values]:
        async with session.listing:
            if session.tools is None or trio.current_time() > session.listed_at + LISTING_SECONDS:
                # Noted first, so that a change that is announced meanwhile is not lost.
                session.listed_at, session.tools = trio.current_time(), None
                try:
                    session.tools = self._credentials.scrub(await tools.listed(session.client))
                except (MCPError, ValueError, RuntimeError) as error:
                    raise self._failure(f"the server did not list its tools: {error}") from None
            return session.tools

    def _program(self, environment: dict[str, str]) -> Program:
        command = relocated(self.server.command, self._home)
        return Program(command, environment, self.server.cwd, self._home, self._walls)

    @asynccontextmanager
    async def _connected(self, filled: dict[str, str]) -> AsyncIterator[_Session]:
        session = _Session()
        if self.server.url:
            transport = over_http(self.server.url, filled)
        else:
            transport = over_pipes(self._program(filled), LastWords(self._credentials))
        # With no callbacks, a server that asks for a model, a person or our folders is refused.
        client = Client(
            transport, message_handler=session.hear, cache=None, validate_tool_results=False
        )
        try:
            async with client as session.client, background() as nursery:
                nursery.start_soon(session.listen)
                yield session
        except ExceptionGroup as group:
            if group.subgroup(FenceError) or not group.subgroup(MCPError):
                raise
            what = "URL" if self.server.url else "command"
            why = f"it does not answer as an MCP server ({cause_of(group)}); check its {what}"
            raise Failed(why) from None
