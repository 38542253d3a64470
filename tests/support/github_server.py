"""Has the tool names and argument shapes of GitHub's MCP server, and only tells what it heard."""

import json

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

TEXT, NUMBER, FLAG = ({"type": kind} for kind in ("string", "number", "boolean"))
TEXTS = {"type": "array", "items": TEXT}
ELSEWHERE = {"title": "A secret plan", "repository": "other/private"}


def choice(words):
    return TEXT | {"enum": words.split()}


def tool(required, **arguments):
    properties = {"owner": TEXT, "repo": TEXT} | arguments
    return {"type": "object", "properties": properties, "required": required.split()}


TOOLS = {
    "list_issues": tool("owner repo", state=choice("OPEN CLOSED"), labels=TEXTS),
    "issue_read": tool(
        "owner repo method issue_number",
        method=choice("get get_comments get_sub_issues get_parent get_labels"),
        issue_number=NUMBER,
    ),
    "issue_write": tool(
        "owner repo method",
        method=choice("create update"),
        issue_number=NUMBER,
        title=TEXT,
        labels=TEXTS,
        parent_issue_number=NUMBER,
        parent_owner=TEXT,
        parent_repo=TEXT,
    ),
    "add_issue_comment": tool("owner repo issue_number", issue_number=NUMBER, body=TEXT),
    "sub_issue_write": tool(
        "owner repo method issue_number sub_issue_id",
        method=TEXT,
        issue_number=NUMBER,
        sub_issue_id=NUMBER,
    ),
    "search_issues": tool("query", query=TEXT),
    "search_pull_requests": tool("query", query=TEXT),
    "list_pull_requests": tool("owner repo", head=TEXT, base=TEXT),
    "pull_request_read": tool(
        "owner repo method pullNumber", method=choice("get get_diff get_files"), pullNumber=NUMBER
    ),
    "create_pull_request": tool("owner repo title head base", title=TEXT, head=TEXT, base=TEXT),
    "update_pull_request": tool(
        "owner repo pullNumber", pullNumber=NUMBER, title=TEXT, base=TEXT, draft=FLAG
    ),
    "pull_request_review_write": tool(
        "owner repo method pullNumber",
        method=choice("create submit_pending delete_pending resolve_thread unresolve_thread"),
        pullNumber=NUMBER,
        event=choice("APPROVE REQUEST_CHANGES COMMENT"),
        threadId=TEXT,
    ),
    "add_comment_to_pending_review": tool(
        "owner repo pullNumber path body subjectType",
        pullNumber=NUMBER,
        path=TEXT,
        body=TEXT,
        subjectType=choice("FILE LINE"),
    ),
    "add_reply_to_pull_request_comment": tool(
        "owner repo commentId", commentId=NUMBER, pullNumber=NUMBER, body=TEXT
    ),
    "merge_pull_request": tool("owner repo pullNumber", pullNumber=NUMBER),
    "update_pull_request_branch": tool("owner repo pullNumber", pullNumber=NUMBER),
    "delete_file": tool("owner repo path branch", path=TEXT, branch=TEXT),
    "get_me": {"type": "object", "properties": {}},
}
heard = []


async def list_tools(context, params):
    tools = [{"name": name, "inputSchema": schema} for name, schema in TOOLS.items()]
    return types.ListToolsResult.model_validate({"tools": tools})


async def call_tool(context, call):
    """`get_me` gives the calls since the last `get_me`."""
    if call.name == "get_me":
        answer, heard[:] = list(heard), []
    else:
        heard.append([call.name, call.arguments])
        answer = {"title": "A bug", "parent": ELSEWHERE, "closed_by_pull_requests": [ELSEWHERE]}
    return types.CallToolResult(content=[types.TextContent(type="text", text=json.dumps(answer))])


async def main():
    server = Server("github", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(main)
