"""The kind `mcp`."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from vats.errors import Failed, UsageError
from vats.oauth import options as flags
from vats.oauth.making import has_authorization, kept_for_header, require_no_authorization
from vats.oauth.options import OAuthClient
from vats.oauth.stored import SignIn
from vats.things.bare import Kind
from vats.things.declaration import Declaration, Made, NewThing, VatResources
from vats.things.failures import reworded
from vats.things.host_option import HOST, chosen_hosts
from vats.things.mcp.options import (
    COMMAND,
    NET,
    PATIENCE,
    READ,
    UNJAILED,
    WRITE,
    CommandOptions,
    UrlOptions,
)
from vats.things.settings import ENV, HEADER, make_with_secrets, variables
from vats.typed_credentials import read_headers

if TYPE_CHECKING:
    from vats.things.mcp.record import McpRecord

HOW_TO_ASK = "give a NAME, and then a URL or -- COMMAND; see `fence new mcp --help`"


def serve(vat: VatResources) -> Kind:
    from vats.things.mcp.servers import Servers

    return Servers(
        vat.folder, vat.secrets, vat.closed, vat.patience(), vat.nursery, vat.environment
    )


async def new(
    thing: NewThing,
    command: Annotated[list[str] | None, COMMAND] = None,
    env: Annotated[list[str] | None, ENV] = None,
    header: Annotated[list[str] | None, HEADER] = None,
    allow_read: Annotated[list[Path] | None, READ] = None,
    allow_write: Annotated[list[Path] | None, WRITE] = None,
    allow_net: Annotated[bool, NET] = False,
    unjailed: Annotated[bool, UNJAILED] = False,
    host: Annotated[list[str] | None, HOST] = None,
    patience: Annotated[int | None, PATIENCE] = None,
    oauth: Annotated[bool, flags.OAUTH] = False,
    client_id: Annotated[str | None, flags.CLIENT_ID] = None,
    client_secret: Annotated[str | None, flags.CLIENT_SECRET] = None,
    scope: Annotated[list[str] | None, flags.SCOPE] = None,
    issuer: Annotated[str | None, flags.ISSUER] = None,
    redirect_uri: Annotated[str | None, flags.REDIRECT_URI] = None,
) -> Made:
    """An MCP server. Its tools become methods, and are pinned as they are now.

    A command runs in a jail, with only the environment that you name, and no files of yours.
    A server at a URL that wants OAuth is signed in to in your browser.

    \b
    Example:
      fence new mcp files --allow-write ~/notes -- \\
          npx -y @modelcontextprotocol/server-filesystem ~/notes
    """
    from vats.things.mcp.record import Jail, at_url, by_command

    shell, hosts = thing.shell, chosen_hosts(host or [], thing.shell)
    jail = Jail(allow_read or [], allow_write or [], allow_net, unjailed, hosts)
    client = OAuthClient.typed(
        scope,
        client_id=client_id,
        client_secret=client_secret,
        issuer=issuer,
        redirect_uri=redirect_uri,
    )
    if not command or command[0].startswith("-"):
        raise UsageError(HOW_TO_ASK)
    if len(command) == 1 and re.match(r"\s*\w+://", command[0]):
        if env or jail != Jail():
            raise UsageError("a server at a URL takes --header, and no --env or jail")
        server = at_url(thing.name, command[0])
        server.settings = read_headers(header or [])
    else:
        if oauth or client:
            raise UsageError("OAuth is for a server at a URL")
        if header:
            raise UsageError("--header is for a URL; give a command its credential with --env")
        server = by_command(thing.name, command, jail, shell.cwd, shell.environment.get("PATH", ""))
        server.settings = variables(env or [])
    server.patience = patience or 0
    made = await make_server(thing, server, all_secret=False, oauth=oauth, client=client)
    return replace(made, warnings=[*made.warnings, *hosts.notes])


async def make_server(
    thing: NewThing,
    server: "McpRecord",
    *,
    all_secret: bool,
    oauth: bool = False,
    client: OAuthClient | None = None,
) -> Made:
    """One at a URL signs in if the owner says so, or if it will not answer otherwise."""
    wanted = SignIn(thing.name, server.url, True, client or OAuthClient())
    if not (server.url and (oauth or client)):
        try:
            return await _made(thing, server, all_secret)
        except Failed:
            may_sign_in = server.url and not has_authorization(server.settings)
            if not (may_sign_in and thing.oauth and await thing.oauth.is_wanted(wanted)):
                raise
    require_no_authorization(server.settings)
    with kept_for_header(thing.secrets, await thing.signed_in(wanted)) as value:
        settings = server.settings | {"Authorization": value}
        return await _made(thing, server.model_copy(update={"settings": settings}), all_secret)


async def _made(thing: NewThing, server: "McpRecord", all_secret: bool) -> Made:
    from vats.sandbox.programs import fetch_settings, notes

    def needs(settings: dict[str, str]) -> list[str]:
        record = server.model_copy(update={"settings": settings})
        return [record.model_dump_json(), json.dumps(fetch_settings(thing.shell.environment))]

    hidden = [shlex.quote(str(path)) for path in server.hidden_paths(thing.closed)]
    unseen = f"its jail hides {', '.join(hidden)}, which it is told to use"
    flags = " ".join(f"--allow-read {path}" for path in hidden)
    try:
        made = await make_with_secrets(
            thing, server.settings, needs, are_headers=bool(server.url), all_secret=all_secret
        )
    except Failed as error:
        raise reworded(error, f"{error}; {unseen}: add {flags}") if hidden else error from None
    told = list(notes(server.walls(thing.closed), server.hosts)) if server.command else []
    if hidden:
        remedy = f"`fence change {server.title} {flags}` shows it, and --allow-write lets it write"
        told.append(f"{unseen}. {remedy}")
    return replace(made, warnings=[f"Note: {note}." for note in told])


KIND = Declaration("", serve, new, (CommandOptions, UrlOptions))
