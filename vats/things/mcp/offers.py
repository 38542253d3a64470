"""A server's resources and prompts, as methods beside its tools.

Its templates and prompts are pinned. Which resources it has just now is data, as a folder's files
are, and so is asked each time.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeAlias

from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.uri_template import UriTemplate
from pydantic import BaseModel

from vats.errors import Failed
from vats.interfaces import Values
from vats.things.lazy_program import not_accepted
from vats.things.mcp.transports import is_unknown_method

# `templates` by their text, `prompts` by name, and `completions`, which is empty. Each is there if
# the server has that capability.
Offers: TypeAlias = dict[str, dict[str, Values]]

LIST_RESOURCES, READ_RESOURCE = "mcp_list_resources", "mcp_read_resource"
LIST_PROMPTS, GET_PROMPT = "mcp_list_prompts", "mcp_get_prompt"
COMPLETE_TEMPLATE, COMPLETE_PROMPT = "mcp_complete_template", "mcp_complete_prompt"
PINNED_IN = {"templates": LIST_RESOURCES, "prompts": LIST_PROMPTS}

_MOST_ROWS, _MOST_PAGES, _MOST_CHARS = 10_000, 1000, 2 << 20
_TEXT, _ROWS = {"type": "string"}, {"type": "array", "items": {}}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
_COMPLETING = {"argument": _TEXT, "value": _TEXT, "arguments": _TEXTS}
_COMPLETED = {"values": _ROWS, "total": {}, "hasMore": {}}


def methods_for(offers: Offers) -> dict[str, Values]:
    """As a blueprint has them. What is pinned is in a listing's `tool`, for `fence accept`."""
    methods = {}

    def add(name: str, rule: str, doc: str, params: Values, results: Values, **pinned: Any) -> None:
        required = [each for each in params if each != "arguments"]
        methods[name] = {
            "doc": f"{doc} A lent key needs the rule {rule}(...) for it.",
            "reads": True,
            "lentBy": rule,
            "params": {"properties": params, "required": required},
            "results": {"properties": results | {"_meta": {}}},
            "tool": pinned,
        }

    if "templates" in offers:
        doc, rows = "Its resources, and templates for more.", ("resources", "templates")
        add(
            LIST_RESOURCES, "resources", doc, {}, dict.fromkeys(rows, _ROWS), **_of(offers, rows[1])
        )
        add(READ_RESOURCE, "resources", "Read a resource.", {"uri": _TEXT}, {"contents": _ROWS})
        if "completions" in offers:
            doc, params = "Values for a template's variable.", {"template": _TEXT} | _COMPLETING
            add(COMPLETE_TEMPLATE, "resources", doc, params, _COMPLETED)
    if "prompts" in offers:
        add(
            LIST_PROMPTS,
            "prompts",
            "Its prompts.",
            {},
            {"prompts": _ROWS},
            **_of(offers, "prompts"),
        )
        params, results = {"prompt": _TEXT, "arguments": _TEXTS}, {"messages": _ROWS}
        add(GET_PROMPT, "prompts", "Get a prompt.", params, results | {"description": {}})
        if "completions" in offers:
            doc, params = "Values for a prompt's argument.", {"prompt": _TEXT} | _COMPLETING
            add(COMPLETE_PROMPT, "prompts", doc, params, _COMPLETED)
    return methods


def _of(offers: Offers, part: str) -> Values:
    return {part: list(offers[part].values())}


async def listed(client: Client) -> Offers:
    able, offers = client.server_capabilities, Offers()
    if able.resources is not None:
        rows = await _rows(client.list_resource_templates, "resource_templates", may_fail=True)
        offers["templates"] = dict(sorted({row["uriTemplate"]: row for row in rows}.items()))
    if able.prompts is not None:
        rows = await _rows(client.list_prompts, "prompts", may_fail=True)
        offers["prompts"] = dict(sorted({row["name"]: row for row in rows}.items()))
    return offers | ({"completions": {}} if offers and able.completions is not None else {})


async def _rows(
    page_at: Callable[..., Awaitable[Any]], field: str, *, may_fail: bool = False
) -> list[Values]:
    """Many servers declare what they cannot list, which must not cost them their tools."""
    rows: list[Values] = []
    cursor, size = None, 0
    for _ in range(_MOST_PAGES):
        try:
            page = await page_at(cursor=cursor)
        except (MCPError, ValueError) as error:
            is_fatal = not may_fail or isinstance(error, ConnectionClosedError)
            if is_fatal and not is_unknown_method(error):
                raise
            return rows
        rows += (more := [_plain(row, exclude={"meta"}) for row in getattr(page, field)])
        if len(rows) > _MOST_ROWS or (size := size + len(str(more))) > _MOST_CHARS:
            break
        if not (cursor := page.next_cursor):
            return rows
    most = f"{_MOST_ROWS:,} rows, {_MOST_PAGES:,} pages or {_MOST_CHARS >> 20} MiB"
    raise Failed(f"its list of {field.replace('_', ' ')} has over {most}")


def require_pinned(args: Values, pinned: Offers, current: Offers) -> None:
    for part, word in (("prompts", "prompt"), ("templates", "template")):
        before, now = pinned.get(part, {}), current.get(part, {})
        names = [args[word]] if word in args else []
        if part == "templates" and "uri" in args:
            changed = (each for each in now if now[each] != before.get(each))
            names = [each for each in changed if _fits(each, args["uri"])]
        for name in names:
            if name not in before and name not in now:
                raise Failed(f"it has no {word} {name!r:.200}")
            if before.get(name) != now.get(name):
                raise not_accepted(f"that {word}", "changed" if name in now else "gone")


def _fits(template: str, uri: str) -> bool:
    with suppress(ValueError):
        return UriTemplate.parse(template).match(uri) is not None
    return uri.startswith(template.partition("{")[0])


async def answer(client: Client, name: str, args: Values, pinned: Offers) -> Values:
    texts = args.get("arguments") or {}
    if not isinstance(texts, dict) or not all(isinstance(each, str) for each in texts.values()):
        raise Failed("arguments is an object, whose values are text")
    if name == LIST_PROMPTS:
        return _of(pinned, "prompts")
    if name == LIST_RESOURCES:
        resources = await _rows(client.list_resources, "resources")
        return {"resources": resources} | _of(pinned, "templates")
    if name == READ_RESOURCE:
        read = await client.read_resource(args["uri"])
        return _plain(read, include={"contents"}) | meta_of(read)
    if name == GET_PROMPT:
        prompt = await client.get_prompt(args["prompt"], texts)
        return _plain(prompt, include={"description", "messages"}) | meta_of(prompt)
    of = (
        types.PromptReference(name=args["prompt"])
        if name == COMPLETE_PROMPT
        else types.ResourceTemplateReference(uri=args["template"])
    )
    found = await client.complete(of, {"name": args["argument"], "value": args["value"]}, texts)
    return _plain(found.completion, include={"values", "total", "has_more"}) | meta_of(found)


def meta_of(result: types.Result) -> Values:
    """Without the protocol's own members, which are about our connection and not the caller's."""
    members = (result.meta or {}).items()
    meta = {k: v for k, v in members if not k.startswith("io.modelcontextprotocol/")}
    return {"_meta": meta} if meta else {}


def _plain(model: BaseModel, **which: Any) -> Values:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True, **which)
