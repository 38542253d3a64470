"""What the owner says of an MCP server, on the command line or in a client's file, made exact."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import json5
from pydantic import BaseModel, ValidationError

from vats.credentials import mentioned
from vats.errors import FenceError, UsageError
from vats.sandbox.programs import resolved, why_no_jail
from vats.things.mcp.record import Server

_VARIABLE = re.compile(r"\$\{(?:env:)?([^}:]*)(?::-([^}]*))?(:[^}]*)?\}")


@dataclass(frozen=True)
class Jail:
    read: list[Path] = field(default_factory=list)
    write: list[Path] = field(default_factory=list)
    net: bool = False
    unjailed: bool = False


class Entry(BaseModel, coerce_numbers_to_str=True):
    """One server in an `mcpServers` file."""

    command: str = ""
    args: list[str] = []
    env: dict[str, str | bool | None] = {}  # Null is unset.
    envFile: str = ""
    cwd: str = ""
    url: str = ""
    serverUrl: str = ""
    httpUrl: str = ""
    headers: dict[str, str] = {}
    type: str = ""
    disabled: bool = False


def variables(given: Iterable[str]) -> dict[str, str]:
    found = {}
    for each in given:
        name, has_value, value = each.partition("=")
        if not has_value or not re.fullmatch(r"[\w.-]+", name.strip(), re.ASCII):
            raise UsageError("--env takes NAME=VALUE")
        found[name.strip()] = value.strip()
    return found


def at_url(name: str, url: str) -> Server:
    try:
        parts = urlsplit(url := url.strip())
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url or not url.isprintable():
        raise UsageError("a server's URL starts with http:// or https://, and names a host")
    if "@" in parts.netloc or mentioned(url):
        raise UsageError("a credential does not go in the URL; give it with --header")
    return Server(title=name, url=url)


def by_command(name: str, command: list[str], jail: Jail, cwd: Path, path: str) -> Server:
    if any(map(mentioned, command)):
        raise UsageError("anyone can see a command's arguments; give a secret with --env")
    if len(command) == 1 and " " in command[0].strip() and not (cwd / command[0]).exists():
        raise UsageError("give the command word by word after --, with no quotes round the whole")
    if jail.unjailed and (jail.read or jail.write or jail.net):
        raise UsageError("--unjailed allows everything, and does not go with the --allow flags")
    if not jail.unjailed and (why := why_no_jail()):
        raise FenceError(f"{why}; to run it anyway, able to read all that you can, add --unjailed")
    read, write = ([cwd / each.expanduser() for each in given] for given in (jail.read, jail.write))
    if missing := [each for each in read + write if not each.exists()]:
        raise UsageError(f"there is no {missing[0]} to allow")
    return Server(
        title=name,
        command=resolved(command, path, cwd),
        cwd=cwd,
        jailed=not jail.unjailed,
        read=tuple(read),
        write=tuple(write),
        net=jail.net,
    )


def entries_in(text: str, source: str) -> dict[str, object]:
    """Clients allow comments and stray commas in these files."""
    try:
        config = json5.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{source} is not JSON: {str(error).replace('<string>:', 'line ')}"
        ) from None
    for word in ("mcpServers", "servers", "context_servers"):
        if isinstance(config, dict) and isinstance(found := config.get(word), dict) and found:
            return found
    raise UsageError(f"{source} has no mcpServers")


def tool_limits(given: object) -> str:
    """The setting by which a client held back some of the server's tools, if there is one."""
    words = ("disabledTools", "excludeTools", "includeTools")
    return next((word for word in words if isinstance(given, dict) and given.get(word)), "")


def from_entry(
    name: str, given: object, jail: Jail, cwd: Path, environment: Mapping[str, str]
) -> Server | None:
    """None if it is disabled. Its settings are as the file has them."""
    try:
        entry = Entry.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"bad {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    known = {"userHome": environment.get("HOME", ""), "workspaceFolder": str(cwd), **environment}

    def value(found: re.Match[str]) -> str:
        if found[3] or (found[1] not in known and found[2] is None):
            raise UsageError(f"{found[0]} is not set here; set it, or write {{secret:NAME}} there")
        return known.get(found[1]) or found[2] or ""

    def expanded(text: str | bool) -> str:
        return _VARIABLE.sub(value, text) if isinstance(text, str) else str(text).lower()

    url = entry.url or entry.serverUrl or entry.httpUrl
    if entry.disabled:
        return None
    if entry.type == "sse":
        raise UsageError("it uses the retired SSE transport; give its streamable HTTP address")
    if entry.envFile:
        raise UsageError("its envFile is not read; name those variables in its env")
    settings: Mapping[str, str | bool | None]
    if url:
        server, settings = at_url(name, expanded(url)), entry.headers
    else:
        is_line = not entry.args and not Path(entry.command).exists()
        try:
            program = shlex.split(entry.command) if is_line else [entry.command]
        except ValueError:
            raise UsageError("its command has a quote that is not closed") from None
        command = [expanded(each) for each in [*program, *entry.args]]
        folder = cwd / Path(expanded(entry.cwd)).expanduser()
        server, settings = by_command(name, command, jail, folder, known.get("PATH", "")), entry.env
    server.settings = {key: expanded(text) for key, text in settings.items() if text is not None}
    return server
