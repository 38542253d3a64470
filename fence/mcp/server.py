"""The MCP server itself: its tools, and telling clients when those change."""

import json
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import trio
from mcp import types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from fence.mcp.lent import Lendings
from fence.talk import Talk
from harness import prompt, results, tools
from harness.events import Printed
from harness.messages import Lent
from vats.errors import STALE, FenceError, Refused, UsageError
from vats.interfaces import Values, suggest
from vats.keys.redact import redact_all
from vats.rpc.plain import jsonable

RUN_CODE = "run_code"
_LOOK_SECONDS = 2
_MOST_SESSIONS = 64
_INSTRUCTIONS = (
    "These things are lent to you under rules, which a governor enforces. A refusal says which rule"
    " it was and what to do instead; no other way of making the same call will pass."
)


class LoansServer(Server[Any]):
    def __init__(self, lendings: Lendings, talk: Talk | None, kept: results.Results) -> None:
        """With `talk`, the one tool runs code."""
        self._lendings, self._talk, self._bus = lendings, talk, InMemorySubscriptionBus()
        self._kept = kept
        self._sessions = OrderedDict[int, Any]()
        super().__init__(
            "goodfences",
            version=version("goodfences"),
            instructions=_INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._bus),
        )

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def announce_changes(self) -> None:
        told = list(self._listing())
        while True:
            await trio.sleep(_LOOK_SECONDS)
            await self._lendings.refresh()
            if told != (told := list(self._listing())):
                await self._bus.publish(ToolsListChanged())
                for session in list(self._sessions.values()):
                    with suppress(Exception), trio.move_on_after(1):  # Its client may have gone.
                        await session.send_tool_list_changed()

    async def _list_tools(
        self, context: ServerRequestContext[Any], _: Any
    ) -> types.ListToolsResult:
        if context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:  # Later ones subscribe.
            self._sessions[id(context.session.client_params)] = context.session
            if len(self._sessions) > _MOST_SESSIONS:
                self._sessions.popitem(last=False)
        await self._lendings.refresh()
        return types.ListToolsResult.model_validate({"tools": redact_all(list(self._listing()))})

    def _listing(self) -> Iterator[Values]:
        live = self._lendings.live()
        if self._talk is not None:
            run_code: Any = prompt.RUN_CODE_TOOL["function"]
            things = (prompt.described(n, prompt.Shown(e.description, "")) for n, e in live.items())
            words = "\n\n".join([run_code["description"], prompt.PROGRAMS, *things])
            yield {"name": RUN_CODE, "description": words, "inputSchema": run_code["parameters"]}
            return
        for name, tool in self._lendings.tools.items():
            if tool.can_pass and tool.thing in live:
                hints = tool.declared.get("annotations", {}) | {"readOnlyHint": tool.method.reads}
                yield {
                    "name": name,
                    "title": tool.declared.get("title"),
                    "description": tool.description,
                    "inputSchema": tool.input_schema,
                    "outputSchema": tool.output_schema,
                    "annotations": hints,
                }
        if any(
            t.can_pass and t.may_be_long and t.thing in live for t in self._lendings.tools.values()
        ):
            yield {
                "name": results.READ_RESULT,
                "description": results.READ_RESULT_DOC,
                "inputSchema": results.READ_RESULT_SCHEMA,
                "annotations": {"readOnlyHint": True},
            }

    def _loans(self) -> list[str]:
        return results.loans_of(each.held for each in self._lendings.live().values())

    async def _call_tool(self, _: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            await self._lendings.caught_up()
            try:
                answer = await self._answer(call.name, call.arguments or {})
            except Refused as refusal:
                if str(refusal) != STALE:
                    raise
                await self._lendings.refresh()
                answer = await self._answer(call.name, call.arguments or {})
        except FenceError as error:
            answer = self._error(call.name, tools.failure_of(error))
        return types.CallToolResult.model_validate(answer)

    def _error(self, name: str, failure: Values, *more: str) -> Values:
        texts = [json.dumps(failure), *more]
        answer = {"content": [{"type": "text", "text": text} for text in texts], "isError": True}
        # Some clients check even an error's structured content against the tool's output schema.
        tool = self._lendings.tools.get(name)
        return answer if tool and tool.output_schema else answer | {"structuredContent": failure}

    async def _answer(self, name: str, given: Values) -> Values:
        if name == results.READ_RESULT:
            await self._lendings.refresh()  # No governor sees this call, so ask what is revoked.
            return {"content": [{"type": "text", "text": self._kept.part(given, self._loans())}]}
        known = [RUN_CODE] if self._talk is not None else self._lendings.tools
        if name not in known:
            listed = [each["name"] for each in self._listing()]
            raise UsageError(f"there is no such tool; {suggest(name, listed)}")
        if self._talk is not None:
            return await self._run(self._talk, given)
        tool = self._lendings.tools[name]
        held = await self._lendings.held(tool.thing)
        answered = await held.thing.send(tool.method.name, tool.arguments(given)).wait()
        answer = tools.contents(tool, jsonable(answered))
        return results.shortened(answer, self._kept, results.loans_of([held]))

    async def _run(self, talk: Talk, given: Values) -> Values:
        if not isinstance(code := given.get("code"), str):
            raise UsageError('it takes {"code": "..."}')
        things = [Lent(name, each.key) for name, each in self._lendings.live().items()]
        if not things:
            raise next(iter(self._lendings.ended.values())).with_traceback(None)
        printed = Printed()
        shown = self._kept.of_tenant(self._loans(), results.LONGEST)
        ending = await talk.run(code, things, printed, patience=self._lendings.patience)
        if not ending.error:
            return {
                "content": [{"type": "text", "text": prompt.account(printed.text, ending, shown)}]
            }
        failure = ending.failure or tools.failure_of(UsageError(ending.error))
        account = prompt.account(printed.text, replace(ending, failure=None), shown)
        return self._error(RUN_CODE, failure, account)
