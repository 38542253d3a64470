"""What a client's file says of an MCP server, made exact."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    model_validator,
)

from fence.mcp_config.client_files import read_client_file
from fence.mcp_config.client_variables import Variables, variables_in
from vats.errors import UsageError
from vats.oauth.options import OAuthClient
from vats.things.mcp.record import PROJECT_VARIABLE, Jail, McpRecord, at_url, by_command

_KEEPS_SOME_TOOLS = ("includeTools", "enabled_tools")
_DROPS_SOME_TOOLS = ("disabledTools", "excludeTools", "disabled_tools")
_IN_HOME = re.compile(r"~(/|$)")
_NO_CWD = ("claude-code", "claude-desktop", "zed")  # These ignore an entry's `cwd`.


def _as_text(value: object) -> object:
    """As JavaScript writes it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value) if isinstance(value, int | float) else value


_Text = Annotated[str, BeforeValidator(_as_text)]


class _OAuthEntry(BaseModel, extra="allow"):
    enabled: bool | None = None
    clientId: str = Field(default="", validation_alias=AliasChoices("clientId", "CLIENT_ID"))
    clientSecret: str = Field(
        default="", validation_alias=AliasChoices("clientSecret", "CLIENT_SECRET")
    )
    scopes: list[str] | str = []
    issuer: str = ""
    authorizationUrl: str = ""
    tokenUrl: str = ""
    redirectUri: str = ""
    callbackPort: int = 0


class ServerEntry(BaseModel):
    """One server in a client's file. Each client knows some of these."""

    command: str = ""
    args: list[_Text] = []
    env: dict[str, _Text | None] = {}  # Null is unset.
    envFile: str = ""
    env_vars: list[str | dict[str, str]] = []
    cwd: str = ""
    url: str = ""
    serverUrl: str = ""
    httpUrl: str = ""
    headers: dict[str, _Text] = {}
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    oauth: _OAuthEntry | bool = False  # Claude Code's and Gemini CLI's.
    auth: _OAuthEntry | str = ""  # Cursor's.
    scopes: list[str] = []  # Codex's.
    type: str = ""
    disabled: bool = False
    enabled: bool = True

    @model_validator(mode="before")
    @classmethod
    def _plain(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        if isinstance(command := given.get("command"), dict):  # As Zed used to write it.
            given = {**given, **command, "command": command.get("path")}
        return {key: value for key, value in given.items() if value is not None}

    @property
    def sign_in(self) -> _OAuthEntry:
        given = [each for each in (self.oauth, self.auth) if isinstance(each, _OAuthEntry)]
        return next((each for each in given if each.enabled is not False), _OAuthEntry())

    @property
    def passed_on(self) -> list[str]:
        return [each if isinstance(each, str) else each.get("name", "") for each in self.env_vars]


def entries_in(text: str, source: str) -> dict[str, object]:
    return read_client_file(text, source, Path.cwd(), os.environ).entries


def tool_limits(given: object) -> str:
    """The setting by which a client held back some of the server's tools, if there is one."""
    entry = given if isinstance(given, dict) else {}
    words = [word for word in _DROPS_SOME_TOOLS if entry.get(word)]
    words += [word for word in _KEEPS_SOME_TOOLS if entry.get(word) is not None]
    return " and ".join(words)


def is_fence_mcp(given: object) -> bool:
    """As `fence connect` writes it, whatever title it has been given since."""
    entry = _entry(given)
    words = [Path(entry.command).name, *entry.args]
    return ("fence", "mcp") in pairwise(words)


def from_entry(
    name: str,
    given: object,
    jail: Jail,
    cwd: Path,
    environment: Mapping[str, str],
    known: Variables | None = None,
) -> McpRecord | None:
    """None if it is disabled. `cwd` is where the client would start it."""
    entry, known = _entry(given), known or Variables("", environment, cwd)
    if entry.disabled or not entry.enabled:
        return None
    url = entry.httpUrl or entry.serverUrl or entry.url
    if url and entry.type != "stdio":
        server = at_url(name, known.in_word(url))
        server.settings = _headers(entry, known)
        return server
    if not entry.command:
        raise UsageError("it has no command and no URL; an extension of the client's may serve it")
    settings = _environment(entry, known, cwd)
    if known.client not in _NO_CWD:
        cwd /= _at_home(known.in_word(entry.cwd), known)
    if not cwd.is_dir():
        raise UsageError(f"there is no folder {cwd} to start it in")
    words = [*_program(entry, known, cwd), *entry.args]
    command = [_at_home(known.in_word(each, settings), known) for each in words]
    path = os.pathsep.join(filter(None, [settings.get("PATH"), environment.get("PATH")]))
    server = by_command(name, command, jail, cwd, path)
    server.settings = settings
    return server


def oauth_client(given: object, known: Variables) -> OAuthClient:
    """The client's own tokens are never read: two that refresh one would end each other's."""
    entry = _entry(given)
    said = entry.sign_in
    scopes = [said.scopes] if isinstance(said.scopes, str) else said.scopes
    # A client that registers itself can do so with an address of ours.
    at_port = f"http://localhost:{said.callbackPort}/callback" if said.callbackPort else ""
    own = {
        "client_id": said.clientId,
        "client_secret": said.clientSecret,
        "redirect_uri": said.redirectUri or at_port,
        "authorize_url": said.authorizationUrl,
        "token_url": said.tokenUrl,
    }
    found = {"issuer": said.issuer} | (own if said.clientId else {})
    filled = {name: known.in_setting(text) for name, text in found.items()}
    return OAuthClient.typed([*scopes, *entry.scopes], **filled)


def left_out_of(given: object, known: Variables) -> list[str]:
    """What an entry says that its thing will not do, each as a clause."""
    entry, limits = _entry(given), tool_limits(given)
    assert isinstance(given, dict)
    read = {*ServerEntry.model_fields, *_KEEPS_SOME_TOOLS, *_DROPS_SOME_TOOLS}
    read -= {"cwd"} if known.client in _NO_CWD else set()
    notes = [f"its {limits} is not imported; lend it with rules"] if limits else []
    others = [key for key, value in given.items() if key not in read and value]
    if others := [*others, *(entry.sign_in.model_extra or ())]:
        notes.append(f"these settings are not imported: {', '.join(others)}")
    wanted = [*entry.passed_on, *entry.env_http_headers.values()]
    if unset := [name for name in wanted if name not in known.environment]:
        notes.append(f"it goes without what is not set here: {', '.join(unset)}")
    if known.client != "vscode" and any(map(_IN_HOME.match, entry.args)):
        notes.append("the ~ in its arguments is spelt out, since it has a home of its own here")
    return notes


def _entry(given: object) -> ServerEntry:
    try:
        return ServerEntry.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "entry"
        raise UsageError(f"bad {where}: {problem['msg']}") from None


def _at_home(word: str, known: Variables) -> str:
    return known.named("HOME") + word[1:] if _IN_HOME.match(word) else word


def _program(entry: ServerEntry, known: Variables, cwd: Path) -> list[str]:
    """Some clients take a whole command line in the place of a program."""
    if entry.args or os.path.exists(cwd / _at_home(known.in_word(entry.command), known)):  # noqa: PTH110
        return [entry.command]
    try:
        return shlex.split(entry.command)
    except ValueError:
        raise UsageError("its command has a quote that is not closed") from None


def _headers(entry: ServerEntry, known: Variables) -> dict[str, str]:
    written = entry.headers | entry.http_headers
    headers = {name: known.in_setting(text) for name, text in written.items()}
    for name, variable in entry.env_http_headers.items():
        if value := known.environment.get(variable):
            headers[name] = value
    if entry.bearer_token_env_var:
        headers["Authorization"] = f"Bearer {known.named(entry.bearer_token_env_var)}"
    return {name: value.strip() for name, value in headers.items()}


def _environment(entry: ServerEntry, known: Variables, project: Path) -> dict[str, str]:
    found = {name: known.environment.get(name) for name in entry.passed_on}
    if known.client == "claude-code":
        found[PROJECT_VARIABLE] = str(project)
    if entry.envFile:
        found |= variables_in(project / _at_home(known.in_word(entry.envFile), known))
    found |= {name: text and known.in_setting(text) for name, text in entry.env.items()}
    if known.client == "vscode" and found.get("PATH"):
        found["PATH"] = f"{known.named('PATH')}{os.pathsep}{found['PATH']}"
    return {name: value for name, value in found.items() if value is not None}
