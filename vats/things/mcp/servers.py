"""All the MCP servers of one vat. Each has a record, NAME.json, and a private home, NAME/."""

import json
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio
from mcp.client import Transport
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from vats.credentials import Credentials, Secrets
from vats.errors import Failed, FenceError
from vats.interfaces import Interface, Method, Values
from vats.oauth.bearer import bearer_for
from vats.oauth.stored import forget, without_sign_in
from vats.proxy import Refusal
from vats.rpc.capability import Capability
from vats.rpc.json_schema import LAYOUT
from vats.sandbox.programs import JailedProgram, hint, prepared, relocated
from vats.things.bare import Served
from vats.things.failures import failure
from vats.things.jailing import JailedRun, Jailer
from vats.things.lazy_program import LazyProgram, OutputTail, ProgramRun, not_accepted
from vats.things.mcp import tools
from vats.things.mcp.notes import ServerNotes
from vats.things.mcp.options import CommandOptions, UrlOptions
from vats.things.mcp.record import McpRecord
from vats.things.mcp.refetching import old_packages_kept
from vats.things.mcp.remote import open_remote
from vats.things.mcp.session import Session, open_session
from vats.things.mcp.transports import http_failure, over_pipes
from vats.things.options import Data, Details
from vats.things.records import Records

LISTING_SECONDS = 5  # A server need not say that its tools have changed, so we also ask.


class Servers:
    def __init__(
        self,
        folder: Path,
        secrets: Secrets,
        never: tuple[Path, ...],
        patience: float,
        nursery: trio.Nursery,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """No jail ever shows what is in `never`."""
        self.folder, self.secrets, self.never = folder, secrets, never
        self.patience, self.nursery = patience, nursery
        self.jailer = Jailer(never, environment or {})
        self.records = Records(folder, McpRecord)
        self._things = {name: _McpThing(self, name, r) for name, r in self.records.kept.items()}

    async def make(self, name: str, needs: Sequence[str]) -> None:
        """`needs` are a `McpRecord`, and the owner's `fetch_settings`, each as JSON."""
        thing = _McpThing(self, name, McpRecord.model_validate_json(needs[0]))
        try:
            if thing.server.command:
                await thing.fetch(json.loads(needs[1]))
            await thing.accept((await thing.offer()).id)
        except BaseException:
            self.nursery.start_soon(thing.remove)
            raise
        self._things[name] = thing

    def find(self, name: str) -> Served | None:
        if (thing := self._things.get(name)) is None:
            return None
        return Served(thing.pinned(), thing.call, thing.take_journal, changing=thing)

    def details(self, name: str) -> Details:
        files = (self.folder / name).glob("*")
        own = {file.name: file for file in files if file.name != "tmp"}
        return Details(self._things[name].server.options(), Data("its private home", dict(own)))

    async def change(
        self, name: str, options: CommandOptions | UrlOptions, needs: Sequence[str]
    ) -> None:
        """It has to start under the new options. Its tools stay as they were pinned."""
        old = self._things[name]
        host_variables = json.loads(needs[1]) if needs[1:] else {}
        new = _McpThing(self, name, old.server.with_options(options, host_variables))
        new.notes = old.notes
        await old.program.stopped()
        try:
            if new.server.command == old.server.command:
                await new.take_over()
            else:
                with old_packages_kept(self.folder / name) as copy_written:
                    await new.fetch(json.loads(needs[0]))
                    copy_written()
                    await new.take_over()
        except BaseException:
            new.program.close()
            raise
        old.program.close()
        self._things[name] = new
        self._forget_sign_in(old.server)

    def remove(self, name: str) -> None:
        if (thing := self._things.pop(name, None)) is not None:
            self.records.remove(name)
            self._forget_sign_in(thing.server)
            self.nursery.start_soon(thing.remove)

    def _forget_sign_in(self, old: McpRecord) -> None:
        forget(self.secrets, old.settings, *(each.settings for each in self.records.kept.values()))


class _NotRun(Failed):
    """The session was of no use, and the tool has not been run. A new session may do better."""


class _McpThing:
    def __init__(self, servers: Servers, name: str, server: McpRecord) -> None:
        self._servers, self._name, self.server = servers, name, server
        self._credentials, self._home = Credentials(servers.secrets), servers.folder / name
        self._grants = server.walls(servers.never) if server.command else None
        self._pinned: Interface | None = None
        self._offered: Values = {}  # What `accept` would change in the record.
        self._initialize_first = server.initialize_first
        self.notes = ServerNotes(servers.folder / f"{name}.notes")
        self._jailed: JailedRun | None = None  # Its latest.
        self._bearer = bearer_for(server.settings, server.url, servers.secrets, self._credentials)
        settings = without_sign_in(server.settings) if server.url else server.settings
        self.program = LazyProgram(self._connected, settings, self._credentials, servers.nursery)

    def pinned(self) -> Interface:
        self._pinned = self._pinned or _interface(self.server)
        return self._pinned

    def take_journal(self, journal: Capability) -> None:
        self.notes.journal = journal
        self._servers.nursery.start_soon(self.notes.write_waiting)

    async def fetch(self, settings: dict[str, str]) -> None:
        self.server.command = (await prepared(self._program({}), settings)).command

    async def offer(self) -> Interface:
        """It starts the server again, which is how an upgrade takes effect."""
        self._initialize_first = False
        await self.program.stopped()
        run = await self.program.get()
        self._offered = await run.call(self._offer, self._servers.patience)
        return _interface(self.server.model_copy(update=self._offered))

    async def _offer(self, session: Session) -> Values:
        self._initialize_first = session.began_with_initialize
        if not (listed := await self._listed(session)):
            raise Failed("the server lists no tools")
        instructions = self._credentials.scrub(session.client.instructions or "").strip()
        if len(instructions) > tools.LONGEST_INSTRUCTIONS:
            raise Failed(f"its instructions are over {tools.LONGEST_INSTRUCTIONS:,} characters")
        return {
            "tools": listed,
            "instructions": instructions,
            "layout": LAYOUT,
            "initialize_first": self._initialize_first,
        }

    async def accept(self, interface_id: int) -> None:
        server = self.server.model_copy(update=self._offered)
        if (interface := _interface(server)).id != interface_id:
            raise Failed("it has changed again; review it once more")
        self._servers.records.put(self._name, server)
        self.server, self._pinned = server, interface

    async def take_over(self) -> None:
        await self.offer()
        self.server.initialize_first = self._initialize_first
        self._servers.records.put(self._name, self.server)

    async def remove(self) -> None:
        self.program.close()
        await self.program.stopped()
        self.notes.remove()
        await trio.to_thread.run_sync(shutil.rmtree, self._home, True)

    async def call(self, method: Method, args: Values) -> Values:
        try:
            return await self._attempt(method, args)
        except _NotRun:
            return await self._attempt(method, args)

    async def _attempt(self, method: Method, args: Values) -> Values:
        # A little after the governor has given up, so that one that hangs is started afresh.
        seconds = self._servers.patience + 1
        run = await self.program.get()
        try:
            try:
                current = await run.call(self._listed, seconds)
            except Failed as error:  # It may have died or forgotten us while idle.
                raise _NotRun(error) from None
            if run.why:
                raise _NotRun(run.why)
            if current.get(method.name) != self.server.tools.get(method.name, {}):
                change = "changed" if method.name in current else "gone"
                raise not_accepted(f"the tool {method.name}", change)
            call_tool = partial(self._call_tool, run, method.name, tools.as_sent(args))
            return await run.call(call_tool, seconds, acts=True)
        except _NotRun:
            assert run.live is not None
            run.live.is_retired = True
            await run.drained()  # Each call under way still learns what became of it.
            run.stop("its session was renewed")
            raise

    async def _call_tool(
        self, run: ProgramRun[Session], name: str, args: Values, session: Session
    ) -> Values:
        if session.is_retired:
            raise _NotRun("the server's session has ended")
        before = self._jailed.refused.copy() if self._jailed else None
        try:
            answer = await session.client.call_tool(name, args)
        except MCPError as error:
            if self.server.url and (failed := http_failure(error, self.server.url)):
                if failed.is_session_lost:
                    raise _NotRun(self._explained(failed.why)) from None
                raise failure(
                    self._explained(failed.why), may_have_run=failed.may_have_run
                ) from None
            if not isinstance(error, ConnectionClosedError):
                raise Failed(self._explained(str(error), before)) from None
            await trio.sleep(1)  # For its transport to say why.
            run.stop("the server closed the connection")
            raise failure(run.why, may_have_run=True) from None
        except (ValueError, RuntimeError):
            raise failure("the server's answer is not a tool's", may_have_run=True) from None
        results: Values = self._credentials.scrub(tools.results_of(answer))
        if answer.is_error:
            raise Failed(self._explained(tools.error_in(results), before))
        return results

    def _explained(self, said: str, refused_before: Counter[Refusal] | None = None) -> str:
        said = self._credentials.scrub(said)[: tools.LONGEST_ERROR]
        refusals = self._jailed.refusals(refused_before) if self._jailed else ""
        why = self._credentials.scrub(refusals) or hint(said, self._grants)
        return "; ".join(filter(None, [said, why]))

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        failed = http_failure(error, self.server.url) if self.server.url else None
        return failed.why if failed else str(error)

    async def _listed(self, session: Session) -> dict[str, Values]:
        async with session.listing:
            if session.tools is None or trio.current_time() > session.listed_at + LISTING_SECONDS:
                # Noted first, so that a change that is announced meanwhile is not lost.
                session.listed_at, session.tools = trio.current_time(), None
                try:
                    session.tools = self._credentials.scrub(await tools.listed(session.client))
                except (MCPError, ValueError, RuntimeError) as error:
                    why = f"the server did not list its tools: {self._cause(error)}"
                    raise Failed(self._explained(why)) from None
            return session.tools

    def _program(self, environment: dict[str, str]) -> JailedProgram:
        command = relocated(self.server.command, self._home)
        return JailedProgram(command, environment, self.server.cwd, self._home, self._grants)

    @asynccontextmanager
    async def _started(self, filled: dict[str, str]) -> AsyncIterator[JailedRun]:
        async def note(values: Values) -> None:
            await self.notes.write(self._credentials.scrub(values))

        program = self._program(self.server.host_variables | filled)
        async with self._servers.jailer.running(program, self.server.hosts, note) as self._jailed:
            yield self._jailed

    @asynccontextmanager
    async def _connected(self, filled: dict[str, str]) -> AsyncIterator[Session]:
        def transport() -> Transport:
            return over_pipes(self._started(filled), self._grants, OutputTail(self._credentials))

        url, opened = (
            self.server.url,
            partial(open_session, initialize_first=self._initialize_first),
        )
        try:
            async with (
                open_remote(url, filled, self._bearer, opened) if url else opened(transport)
            ) as session:
                yield session
        except ExceptionGroup as group:
            if group.subgroup(FenceError) or not (errors := group.subgroup(MCPError)):
                raise
            what = "URL" if self.server.url else "command"
            why = f"it does not answer as an MCP server ({self._cause(errors)}); check its {what}"
            raise Failed(why) from None


def _interface(server: McpRecord) -> Interface:
    return tools.interface_for(server.title, server.tools, server.instructions, server.layout)
