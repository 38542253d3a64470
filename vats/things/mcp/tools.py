"""A server's tools as methods, and its answers as their results."""

from collections.abc import Mapping
from typing import Any

from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.types import CallToolResult, ListToolsResult

from vats.errors import Failed
from vats.interfaces import Interface, Values, python_name
from vats.rpc.json_schema import interface_of
from vats.rpc.reflection import is_member_name
from vats.things.mcp.offers import Offers, meta_of, methods_for
from vats.things.mcp.transports import is_unknown_method

MAX_TOOLS = 1000
MAX_LISTING_CHARS = 2 << 20
LONGEST_ERROR = 4000
LONGEST_INSTRUCTIONS = 100_000
_PINNED = {"description", "title", "input_schema", "output_schema", "annotations"}

_TEXT = {"type": "string"}
_CONTENT = {
    "title": "Content",
    "type": "object",
    "required": ["type"],
    "properties": {
        "type": _TEXT,
        "text": _TEXT | {"x-embeds": True},
        "data": _TEXT,
        "mimeType": _TEXT,
    },
}
_RESULTS: Values = {
    "required": ["content"],
    "properties": {"content": {"type": "array", "items": _CONTENT}, "structuredContent": {}},
}
_WITH_META = _RESULTS | {"properties": {**_RESULTS["properties"], "_meta": {}}}


async def listed(client: Client) -> dict[str, Values]:
    """All that is pinned of each tool, from every page."""
    tools: dict[str, Values] = {}
    sizes: dict[str, int] = {}
    cursor, followed = None, set()
    for _ in range(MAX_TOOLS):
        known = len(tools)
        page = await _page(client, cursor)
        for tool in filter(lambda each: is_member_name(each.name), page.tools):
            pinned = tool.model_dump(mode="json", by_alias=True, exclude_none=True, include=_PINNED)
            tools[tool.name], sizes[tool.name] = pinned, len(str(pinned))
        if len(tools) > MAX_TOOLS or sum(sizes.values()) > MAX_LISTING_CHARS:
            break
        cursor = page.next_cursor
        if cursor is None or (hash(cursor) in followed and len(tools) == known):
            return dict(sorted(tools.items()))
        followed.add(hash(cursor))  # A cursor may be long.
    raise Failed(f"it lists over {MAX_TOOLS:,} tools or pages, or {MAX_LISTING_CHARS >> 20} MiB")


async def _page(client: Client, cursor: str | None) -> ListToolsResult:
    """An empty cursor is a cursor. But some servers end with one, and when it is sent back they
    refuse it, or start again."""
    try:
        return await client.list_tools(cursor=cursor)
    except MCPError as error:
        has_none = is_unknown_method(error) and client.server_capabilities.tools is None
        if not has_none and (cursor != "" or isinstance(error, ConnectionClosedError)):
            raise
        return ListToolsResult(tools=[])


def interface_for(
    title: str,
    tools: Mapping[str, Values],
    instructions: str = "",
    layout: int | None = None,
    offers: Offers | None = None,
) -> Interface:
    """One that was pinned with no `offers` has to keep its schema, which its governor has too."""
    methods = {
        name: {
            "doc": tool.get("description", ""),
            "reads": tool.get("annotations", {}).get("readOnlyHint") is True,
            "params": tool["inputSchema"],
            "results": _RESULTS,
            "tool": {k: v for k, v in tool.items() if k != "description"} | {"relayed": True},
        }
        for name, tool in tools.items()
    }
    if offers is not None:
        taken = set(map(python_name, tools))
        methods = {name: each | {"results": _WITH_META} for name, each in methods.items()}
        methods |= {name: each for name, each in methods_for(offers).items() if name not in taken}
        methods = {name: each | {"reports": True} for name, each in methods.items()}
    interface: Values = {"doc": instructions, "methods": methods}
    return interface_of({title: interface | ({"layout": layout} if layout else {})})


def as_sent(value: object) -> Any:
    """JSON has one kind of number, and a server that asks for one may not take 5.0 for 5."""
    match value:
        case float() if value.is_integer() and abs(value) < 1e21:
            return int(value)
        case list():
            return [as_sent(item) for item in value]
        case dict():
            return {name: as_sent(item) for name, item in value.items()}
    return value


def results_of(answer: CallToolResult) -> Values:
    content = [
        each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in answer.content
    ]
    results: Values = {"content": content}
    if answer.structured_content is not None:
        results["structuredContent"] = answer.structured_content
    return results | meta_of(answer)


def error_in(results: Values) -> str:
    said = "\n".join(block["text"] for block in results["content"] if "text" in block)
    return said.strip() or "the tool failed, and did not say why"
