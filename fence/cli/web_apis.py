"""`fence new http`."""

from typing import Annotated

import typer

from fence import terminal
from fence.cli.inputs import the_home
from fence.cli.owning import as_owner
from vats.errors import UsageError


def new_http(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The petname to keep its key under.")],
    url: Annotated[
        str | None,
        typer.Argument(metavar="[URL]", help="The base URL. Without it, it reads the public web."),
    ] = None,
    headers: Annotated[
        list[str] | None,
        typer.Option(
            "--header",
            "-H",
            metavar="'NAME: VALUE'",
            help="Sent with every request, like 'Authorization: Bearer {secret:github}'.",
        ),
    ] = None,
) -> None:
    """A web API, behind a credential that no borrower sees."""
    if url is not None and not url.strip():  # An unset variable must not lend the whole web.
        raise UsageError("the URL is empty; leave it out if you mean the public web")
    home = the_home()
    before = home.secrets.names()
    as_owner(home, lambda owner: owner.new("http", name, needs=[url or "", *(headers or [])]))
    what = "a web API" if url else "a reader of the public web"
    terminal.note(f"Made {what}. Its key is in the keyring as {name}.")
    for secret in sorted({*home.secrets.names()} - {*before}):
        terminal.note(
            f"A credential that you typed is now the secret {secret}. Your shell's history may"
            " have it too; `fence secret set` avoids that.",
            "yellow",
        )
