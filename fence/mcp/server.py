"""The MCP server itself: its tools, and telling clients when those change."""

import json
import secrets
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version

import trio
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp.types.version import (
    MODERN_PROTOCOL_VERSIONS,
    is_version_at_least,
)

from fence.mcp.lent import ServedLoans
from fence.mcp.listing import DESCRIBE, RUN_CODE, Listing, output_schema_of
from fence.mcp.progress import reporting
from fence.owner.neighbor_client import NeighborClient
from harness import prompt, results, tool_schemas, tools
from harness.events import Printed, Waiting
from harness.messages import Lent
from vats import holder
from vats.errors import FenceError, Stale, UsageError
from vats.interfaces import Values, suggest
from vats.keys.redact import redact, redact_all
from vats.rpc.plain import jsonable
from vats.tasks import background
from vats.things.mcp.repairs import with_object_or_text

_LOOK_SECONDS = 2
_MOST_SESSIONS = 1024
_BLOCKS_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


class LoansServer(Server[object]):
    """Offers each method of the served loans as a tool, or one tool that runs code."""

    def __init__(
        self, served: ServedLoans, neighbor: NeighborClient | None, kept: results.Results
    ) -> None:
        """With `neighbor`, the client writes code."""
        self._served, self._neighbor, self._bus = served, neighbor, InMemorySubscriptionBus()
        self._kept = kept
        self._sessions = OrderedDict[int, ServerSession]()
        super().__init__(
            "goodfences",
            version=version("goodfences"),
            instructions=redact(self._listing().instructions()),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._bus),
        )

    def create_initialization_options(self, *_: object, **__: object) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def announce_changes(self) -> None:
        told = self._listing().rows()
        while True:
            await trio.sleep(_LOOK_SECONDS)
            await self._served.refresh()
            self.instructions = redact(self._listing().instructions())
            if told != (told := self._listing().rows()):
                await self._bus.publish(ToolsListChanged())
                for session in list(self._sessions.values()):
                    with suppress(Exception), trio.move_on_after(1):  # Its client may have gone.
                        await session.send_tool_list_changed()

    def _note_session(self, context: ServerRequestContext[object]) -> None:
        """The SDK does not say when a session ends, so those heard from last are kept."""
        if not _is_modern(context):  # Those subscribe.
            self._sessions[key := id(context.session.client_params)] = context.session
            self._sessions.move_to_end(key)
            if len(self._sessions) > _MOST_SESSIONS:
                self._sessions.popitem(last=False)

    async def _list_tools(
        self, context: ServerRequestContext[object], page: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        if page is not None and page.cursor:
            raise MCPError(types.INVALID_PARAMS, "there is one page, and it takes no cursor")
        self._note_session(context)
        await self._served.refresh()
        rows = self._listing().rows(any_output=_is_modern(context))
        return types.ListToolsResult.model_validate({"tools": redact_all(rows)})

    def _listing(self) -> Listing:
        things = {name: each.description for name, each in self._served.live().items()}
        return Listing(things, self._served.tools if self._neighbor is None else None)

    def _loans(self) -> list[str]:
        return results.loans_of(each.held for each in self._served.live().values())

    async def _call_tool(
        self, context: ServerRequestContext[object], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        self._note_session(context)
        try:
            await self._served.caught_up()
            try:
                answer = await self._answer(context, call.name, call.arguments or {})
            except Stale:
                await self._served.refresh()
                answer = await self._answer(context, call.name, call.arguments or {})
        except FenceError as error:
            answer = _error(failure := tools.failure_of(error))
            # Some clients check even an error's structured content against the output schema.
            tool = self._served.by_any_name.get(call.name)
            answer |= {} if tool and tool.output_schema else {"structuredContent": failure}
        return types.CallToolResult.model_validate(answer)

    async def _answer(
        self, context: ServerRequestContext[object], name: str, given: Values
    ) -> Values:
        if name in (results.READ_RESULT, DESCRIBE):
            await self._served.refresh()  # No governor sees this call, so ask what is revoked.
            if name == results.READ_RESULT:
                return _texts(self._kept.part(given, self._loans()))
            text = redact(self._listing().described(str(given.get("name", ""))))
            return _texts(self._kept.shown(text, self._loans(), results.LONGEST, results.BY_TOOL))
        known = [RUN_CODE] if self._neighbor is not None else self._served.by_any_name
        if name not in known:
            listed = [each["name"] for each in self._listing().rows()]
            raise UsageError(f"there is no such tool; {suggest(name, listed)}")
        if self._neighbor is not None:
            return await self._run(context, self._neighbor, given)
        tool = self._served.by_any_name[name]
        held, answered = await self._send(context, tool, given)
        answer = in_revision(tools.contents(tool, jsonable(answered)), context.protocol_version)

        def fits(structured: object) -> bool:
            schema = output_schema_of(tool, _is_modern(context))
            return schema is None or tool_schemas.fits(schema, structured)

        return results.shortened(answer, self._kept, results.loans_of([held]), fits)

    async def _send(
        self, context: ServerRequestContext[object], tool: tools.Tool, given: Values
    ) -> tuple[holder.Held, Values]:
        """For a client that takes progress, the call is tagged, to tell its ask from others'."""
        tag = secrets.token_hex(8) if "progress_token" in (context.meta or {}) else ""
        held = await self._served.held(tool.thing, tag)
        answer = held.thing.send(tool.method.name, tool.arguments(given))
        if not tag:
            return held, await answer.wait()
        async with reporting(context.session) as waits, background() as nursery:
            nursery.start_soon(holder.watch_asks, [held], lambda asks: waits() if asks else None)
            return held, await answer.wait()

    async def _run(
        self, context: ServerRequestContext[object], neighbor: NeighborClient, given: Values
    ) -> Values:
        if not isinstance(code := given.get("code"), str):
            raise UsageError('it takes {"code": "..."}')
        things = [Lent(name, each.key) for name, each in self._served.live().items()]
        if not things:
            raise next(iter(self._served.ended.values())).with_traceback(None)
        shown = self._kept.of_tenant(self._loans(), results.LONGEST)
        async with reporting(context.session) as waits:
            printed = Printed(lambda event: waits() if isinstance(event, Waiting) else None)
            ending = await neighbor.run(code, things, printed, patience=self._served.patience)
        if not ending.error:
            return _texts(prompt.account(printed.text, ending, shown))
        failure = ending.failure or tools.failure_of(UsageError(ending.error))
        account = prompt.account(printed.text, replace(ending, failure=None), shown)
        # Many clients show a model only the structured content.
        return _error(failure, account) | {"structuredContent": failure | {"output": account}}


def in_revision(answer: Values, revision: str) -> Values:
    """What that revision of the protocol has no form for goes as text."""

    def is_known(block: Values) -> bool:
        since = _BLOCKS_SINCE.get(block["type"])
        return since is None or is_version_at_least(revision, since)

    content = [
        block if is_known(block) else {"type": "text", "text": tools.as_text([block])}
        for block in answer["content"]
    ]
    answer = answer | {"content": content}
    return answer if revision in MODERN_PROTOCOL_VERSIONS else with_object_or_text(answer)


def _is_modern(context: ServerRequestContext[object]) -> bool:
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


def _texts(*texts: str) -> Values:
    return {"content": [{"type": "text", "text": text} for text in texts]}


def _error(failure: Values, *more: str) -> Values:
    return _texts(json.dumps(failure), *more) | {"isError": True}
