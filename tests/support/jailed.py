"""An owner's home with secrets in it, and ways to run programs from there."""

import json
import os
import sys
from dataclasses import dataclass

import trio

from vats.sandbox.programs import JailedProgram, JailGrants, running

_ATTEMPTS = """
import ctypes, errno, fcntl, json, os, resource, shutil, socket, subprocess, sys, termios
from pathlib import Path
libc = ctypes.CDLL(None, use_errno=True)
def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
def attempt(code):
    try:
        exec(code)
    except OSError as error:
        return "denied" if isinstance(error, PermissionError) else errno.errorcode[error.errno]
    return "ok"
print(json.dumps({code: attempt(code) for code in json.loads(sys.argv[1])}))
"""


@dataclass
class Ran:
    status: int
    out: str
    err: str


async def everything(stream):
    return b"".join([chunk async for chunk in stream]).decode()


async def ran(program):
    async with running(program) as process:
        await process.stdin.aclose()
        out, err = await everything(process.stdout), await everything(process.stderr)
        return Ran(await process.wait(), out, err)


def write(path, text="", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


class Place:
    def __init__(self, home):
        self.home, self.fence = home, home / ".local/share/fence"
        self.private = self.fence / "vats/mcp/server"
        write(self.fence / "keyring/mower", "a key")
        write(home / "canary", "a secret")
        write(home / "work/notes", "notes")

    def program(self, *command, environment=None, jailed=True, never=(), **widened):
        walls = JailGrants(never=(self.fence, *never), **widened) if jailed else None
        return JailedProgram(
            tuple(map(str, command)), environment or {}, self.home, self.private, walls
        )

    async def expect(self, ok=(), denied=(), **walls):
        """Tries each line of Python in one jail, from the owner's home."""
        attempts = json.dumps([*ok, *denied])
        result = await ran(self.program(sys.executable, "-c", _ATTEMPTS, attempts, **walls))
        assert result.status == 0, result.err
        outcomes = json.loads(result.out)
        wanted = dict.fromkeys(ok, "ok") | dict.fromkeys(denied, "denied")
        assert outcomes == wanted, {
            code: got for code, got in outcomes.items() if got != wanted[code]
        }


async def mcp_session(program, *calls):
    """The names of a server's tools, and its answers to `calls`, each a name and arguments."""
    async with running(program) as server:
        unread = b""

        async def send(**message):
            await server.stdin.send_all(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

        async def ask(method, **params):
            nonlocal unread
            await send(id=os.urandom(4).hex(), method=method, params=params)
            while b"\n" not in unread:
                chunk = await server.stdout.receive_some()
                assert chunk, await everything(server.stderr)
                unread += chunk
            line, unread = unread.split(b"\n", 1)
            return json.loads(line)["result"]

        with trio.fail_after(120):
            client = {"name": "test", "version": "1"}
            await ask(
                "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client
            )
            await send(method="notifications/initialized")
            tools = [tool["name"] for tool in (await ask("tools/list"))["tools"]]
            answers = [await ask("tools/call", name=name, arguments=given) for name, given in calls]
        return tools, [answer["content"][0]["text"] for answer in answers]


def attempts(*lines):
    """A command that tries each line of Python, and prints how each went as JSON."""
    return sys.executable, "-Sc", _ATTEMPTS, json.dumps(lines)
