"""Lent servers' resources and prompts, served again. Each request is a governed call.

A URI gets its thing's name in front, and so does a prompt's name, so that two things' never meet.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

from mcp import types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel, ValidationError

from fence.mcp.lent import ServedLoans
from fence.mcp.revisions import in_revision
from harness.tools import Tool, failure_of
from vats.errors import FenceError, Refused, Stale
from vats.interfaces import Values
from vats.rpc.plain import jsonable
from vats.things.mcp import offers

Context = ServerRequestContext[object]
Model = TypeVar("Model", bound=BaseModel)
_REQUIRED = ("name", "uri", "uriTemplate", "text", "blob", "data")  # `hide` may have blanked one.


class ServedOffers:
    def __init__(
        self, served: ServedLoans, send: Callable[[Context, Tool, Values], Awaitable[Values]]
    ) -> None:
        self._served, self._send = served, send

    def having(self, method: str) -> dict[str, Tool]:
        """By thing, for those whose rules may let it be called."""
        return {
            tool.thing: tool
            for tool in self._served.tools.values()
            if tool.method.lent_by and tool.method.name == method and tool.can_pass
            if tool.thing not in self._served.ended
        }

    def linked(self, thing: str, block: Values) -> Values:
        """A block of content, with any URI in it as a client has to give it back."""
        link = block.get("resource", block)
        if not isinstance(link, dict) or not isinstance(uri := link.get("uri"), str):
            return block
        # A client fetches a web address by itself.
        if uri.startswith(("http:", "https:")) or thing not in self.having(offers.READ_RESOURCE):
            return block
        link = link | {"uri": _uri_start(thing) + uri}
        return block | {"resource": link} if "resource" in block else link

    async def list_resources(self, context: Context, _: object) -> types.ListResourcesResult:
        rows = await self._rows(context, "resources", "uri", types.Resource)
        return types.ListResourcesResult(resources=rows)

    async def list_templates(
        self, context: Context, _: object
    ) -> types.ListResourceTemplatesResult:
        rows = await self._rows(context, "templates", "uriTemplate", types.ResourceTemplate)
        return types.ListResourceTemplatesResult(resource_templates=rows)

    async def list_prompts(self, context: Context, _: object) -> types.ListPromptsResult:
        rows = await self._rows(context, "prompts", "name", types.Prompt)
        return types.ListPromptsResult(prompts=rows)

    async def read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        thing, uri = self._split(params.uri, _uri_start, offers.READ_RESOURCE)
        found = await self._call(context, thing, offers.READ_RESOURCE, {"uri": uri})
        rows = [row | {"uri": _uri_start(thing) + row["uri"]} for row in found.get("contents", [])]
        return _as(types.ReadResourceResult, found | {"contents": rows})

    async def get_prompt(
        self, context: Context, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        thing, name = self._split(params.name, _name_start, offers.GET_PROMPT)
        args = {"prompt": name, "arguments": params.arguments or {}}
        found = await self._call(context, thing, offers.GET_PROMPT, args)
        for message in found.setdefault("messages", []):
            if "type" in message.get("content", {}):
                blocks = {"content": [self.linked(thing, message["content"])]}
                message["content"] = in_revision(blocks, context.protocol_version)["content"][0]
        return _as(types.GetPromptResult, found)

    async def complete(
        self, context: Context, params: types.CompleteRequestParams
    ) -> types.CompleteResult:
        args: Values = {"argument": params.argument.name, "value": params.argument.value}
        args["arguments"] = (params.context and params.context.arguments) or {}
        if isinstance(params.ref, types.PromptReference):
            method = offers.COMPLETE_PROMPT
            thing, args["prompt"] = self._split(params.ref.name, _name_start, method)
        else:
            method = offers.COMPLETE_TEMPLATE
            thing, args["template"] = self._split(params.ref.uri, _uri_start, method)
        is_offered = thing in self.having(method)
        found = await self._call(context, thing, method, args) if is_offered else {}
        meta = found.pop("_meta", None)
        return _as(types.CompleteResult, {"completion": {"values": []} | found, "_meta": meta})

    async def _rows(
        self, context: Context, part: str, member: str, model: type[Model]
    ) -> list[Model]:
        """One thing that fails does not cost the client the others'."""
        await self._served.refresh()
        lister, getter, start = (offers.LIST_RESOURCES, offers.READ_RESOURCE, _uri_start)
        if part == "prompts":
            lister, getter, start = offers.LIST_PROMPTS, offers.GET_PROMPT, _name_start
        rows: list[Model] = []
        for thing in (each for each in self.having(lister) if each in self.having(getter)):
            with suppress(MCPError):
                found = (await self._call(context, thing, lister, {})).get(part, [])
                rows += [_as(model, row | {member: start(thing) + row[member]}) for row in found]
        return rows

    def _split(self, given: str, start: Callable[[str], str], method: str) -> tuple[str, str]:
        """The server's own spelling will do, if only one thing could be meant."""
        for thing in [*self._served.live(), *self._served.ended]:
            if given.startswith(start(thing)):
                return thing, given.removeprefix(start(thing))
        if len(things := list(self.having(method))) == 1:
            return things[0], given
        raise MCPError(types.INVALID_PARAMS, f"that does not start with {start('THING')}")

    async def _call(self, context: Context, thing: str, method: str, args: Values) -> Values:
        async def attempt() -> Values:
            for tool in self._served.tools.values():
                if (tool.thing, tool.method.name) == (thing, method) and tool.method.lent_by:
                    return await self._send(context, tool, args)
            raise MCPError(types.INVALID_PARAMS, f"{thing} offers none of those")

        try:
            await self._served.caught_up()
            try:
                found = await attempt()
            except Stale:
                await self._served.refresh()
                found = await attempt()
        except FenceError as error:
            code = types.INVALID_PARAMS if isinstance(error, Refused) else types.INTERNAL_ERROR
            raise MCPError(code, json.dumps(failure := failure_of(error)), failure) from None
        return {k: v if k == "_meta" else _unblanked(v) for k, v in jsonable(found).items() if v}


def _uri_start(thing: str) -> str:
    return f"fence://{quote(thing, safe='')}/"


def _name_start(thing: str) -> str:
    return f"{quote(thing, safe='').replace('.', '%2E')}."


def _unblanked(value: Any) -> Any:
    """`hide` leaves null, which the protocol has no place for."""
    if isinstance(value, list):
        return list(map(_unblanked, value))
    if not isinstance(value, dict):
        return value
    kept = {k: v for k, v in value.items() if v is not None or k in _REQUIRED}
    return {k: v if k == "_meta" else "" if v is None else _unblanked(v) for k, v in kept.items()}


def _as(model: type[Model], values: Values) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError:
        why = "the rules hide a part of this answer that MCP cannot do without"
        raise MCPError(types.INTERNAL_ERROR, why) from None
