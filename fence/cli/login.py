"""`fence login`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from fence import terminal
from fence.cli import declared
from fence.cli.inputs import the_home
from fence.cli.owning import as_owner
from fence.owner import changing
from fence.owner.client import Owner
from fence.sign_in.prompt import TerminalSignIn
from vats.errors import UsageError
from vats.oauth import making, stored
from vats.oauth.bearer import locked
from vats.oauth.options import OAuthClient
from vats.things.http.locations import Location


def _login(name: str, **flags: Any) -> None:
    """Sign an MCP server or a web API in with OAuth, or in again. Its keys go on working.

    Flags that you gave before are remembered.
    """
    as_owner(the_home(), lambda owner: _sign_in(owner, name, OAuthClient.typed(**flags)))
    terminal.note(f"Signed {name} in. Its keys go on working.")


async def _sign_in(owner: Owner, name: str, given: OAuthClient) -> None:
    _, thing = await changing.options_of(owner, name)
    has, secrets = thing.options.present(), owner.home.secrets
    url = has.get("url") or Location(thing.place, {}).base
    if "header" not in has or not url:
        raise UsageError(f"{name} is not an MCP server or a web API at a URL")
    if not (secret := stored.named_in(has["header"])):
        making.require_no_authorization(has["header"])
    old = stored.load(secrets, secret)
    if old is None and secret in secrets.names():
        making.require_no_authorization(has["header"])
    wanted = stored.SignIn(name, url, "url" in has, old.client | given if old else given)
    new = await TerminalSignIn(secrets, os.environ).sign_in(wanted)
    if secret:
        async with locked(secrets, secret):
            stored.save(secrets, secret, new)
        return
    with making.kept_for_header(secrets, new) as value:
        header = {"header": {"Authorization": value}}
        planned = await changing.plan(owner, name, header, [], Path.cwd(), os.environ)
        await owner.change(planned.key, thing.options, planned.new, planned.needs)


_NAME = typer.Argument(metavar="NAME", help="The petname of the owner's key.")
login = declared.command(
    _login,
    [
        declared.parameter("name", Annotated[str, _NAME]),
        *(each for each in declared.parameters_of("http") if each.name in vars(OAuthClient())),
    ],
    _login.__doc__,
)
