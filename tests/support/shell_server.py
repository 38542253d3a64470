"""An MCP server with one tool, which runs a shell command. It runs its argument as it starts."""

import json
import subprocess
import sys


def ran(command):
    done = subprocess.run(command, shell=True, capture_output=True, stdin=subprocess.DEVNULL)
    text = (done.stdout + done.stderr).decode(errors="replace")
    return {"content": [{"type": "text", "text": text}], "isError": bool(done.returncode)}


def main():
    if sys.argv[1:] and (first := ran(sys.argv[1]))["isError"]:
        sys.exit(first["content"][0]["text"])
    takes = {"type": "object", "properties": {"command": {"type": "string"}}}
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "x", "version": "1"}}
    for request in map(json.loads, sys.stdin):
        match request.get("method") if "id" in request else None:
            case "initialize":
                answer = {"result": {"protocolVersion": "2025-06-18"} | about}
            case "tools/list":
                answer = {"result": {"tools": [{"name": "sh", "inputSchema": takes}]}}
            case "tools/call":
                answer = {"result": ran(request["params"]["arguments"]["command"])}
            case str():
                answer = {"error": {"code": -32601, "message": "no such method"}}
            case _:
                continue
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)


if __name__ == "__main__":
    main()
