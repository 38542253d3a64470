"""An MCP server that speaks the wire by hand, so that it can also misbehave.

Its argument is a JSON file of changes to its tools, which is read at each listing.
"""

import json
import os
import socket
import sys
import time
from pathlib import Path

TEXT = {"type": "string"}


def takes(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


NODE = takes("name", name=TEXT, children={"type": "array", "items": {"$ref": "#/$defs/Node"}})
SHAPES = takes(
    "query",
    query={"type": "string", "description": "What to look for."},
    per_page={"type": "integer", "minimum": 1, "default": 30},
    ratio={"type": "number"},
    exact={"type": "boolean"},
    after={"anyOf": [TEXT, {"type": "null"}], "default": None},
    id={"type": ["string", "integer"]},
    state={"type": "string", "enum": ["open", "not-planned"]},
    labels={"type": "array", "items": TEXT},
    filter=takes(owner=TEXT, depth={"type": "integer"}),
    extra={"type": "object", "additionalProperties": True},
    tree={"$ref": "#/$defs/Node"},
    **{"dry-run": {"type": "boolean"}, "from": TEXT, "$select": TEXT},
) | {"$defs": {"Node": NODE}}
TOOLS = {
    "echo-args": {"inputSchema": SHAPES, "annotations": {"readOnlyHint": True}},
    "free.form": {"inputSchema": {"type": "object"}},
    "picture": {},
    "person": {"outputSchema": takes("name", "email", name=TEXT, email=TEXT)},
    "environment": {},
    "read_file": {"inputSchema": takes("path", path=TEXT)},
    "dial": {"inputSchema": takes("port", port={"type": "integer"})},
    "misbehave": {"inputSchema": takes("how", how=TEXT)},
    "pid": {},
}
PICTURE = {"type": "image", "data": "aGk=", "mimeType": "image/png", "annotations": {"priority": 1}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def listing(cursor):
    file = Path(sys.argv[1]) if sys.argv[1:] else None
    tools = TOOLS | (json.loads(file.read_text()) if file else {})
    plain = {"description": "A tool.", "inputSchema": takes()}
    rows = [plain | {"name": name} | tool for name, tool in tools.items() if tool is not None]
    more = {"nextCursor": str(cursor + 4)} if cursor + 4 < len(rows) else {}
    return {"tools": rows[cursor : cursor + 4]} | more


def misbehave(how):
    if how == "die":
        sys.exit(f"Error: out of {os.environ.get('TOKEN', 'luck')}")
    if how == "hang":
        time.sleep(3600)
    if how == "announce":
        send(method="notifications/tools/list_changed")
    if how == "half an emoji":
        return {"content": [{"type": "text", "text": "cut \ud83d"}]}
    if how == "blocks":
        return {"content": text("")["content"] * 10_001}
    while how == "long line":
        sys.stdout.write("x" * 65536)
    while how == "chatter":
        print("chatter")
        send(id="never asked", result={})
    return text("fine")


def call(name, args):
    match name:
        case "picture":
            return {"content": [PICTURE]}
        case "person":
            person = {"name": "a", "email": "a@example.com"}
            return text(person) | {"structuredContent": person}
        case "environment":
            return text(dict(os.environ))
        case "read_file":
            return text(Path(args["path"]).read_text())
        case "dial":
            return text(bool(socket.create_connection(("127.0.0.1", args["port"]))))
        case "misbehave":
            return misbehave(args["how"])
        case "pid":
            return text([os.readlink("/proc/self/ns/pid"), os.getpid()])  # noqa: PTH115
    return text(args)


def main():
    print("A banner, which is not JSON.", flush=True)
    for request in map(json.loads, sys.stdin):
        params = request.get("params") or {}
        match request.get("method") if "id" in request else None:
            case "initialize":
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "x", "version": "1"}}
                send(id=request["id"], result={"protocolVersion": "2025-06-18"} | about)
            case "tools/list":
                send(id=request["id"], result=listing(int(params.get("cursor") or 0)))
            case "tools/call":
                try:
                    result = call(params["name"], params.get("arguments"))
                except OSError as error:
                    result = text(str(error)) | {"isError": True}
                send(id=request["id"], result=result)
            case str():
                send(id=request["id"], error={"code": -32601, "message": "no such method"})


if __name__ == "__main__":
    main()
