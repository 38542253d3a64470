"""`fence secret`."""

import getpass
import json
import sys
from typing import Annotated

import typer

from fence import terminal
from fence.cli.inputs import JsonOption, read_text, the_home
from fence.cli.main import new_app
from vats.credentials import SHORTEST_HIDDEN, mention

Name = Annotated[str, typer.Argument(metavar="NAME", help="Such as github.")]

secret = new_app(
    "Keep credentials in the home. {secret:NAME} in your --env or --header stands for one, and no"
    " borrower, model or ledger sees it."
)


@secret.command("set")
def set_(name: Name) -> None:
    """Keep a secret, read from standard input. Things that use it take up a new value at once."""
    typed = getpass.getpass("The secret (not shown): ") if sys.stdin.isatty() else read_text("-")
    (secrets := the_home().secrets).put(name, value := typed.strip())
    how = "encrypted" if secrets.files.key_id() else "unencrypted (`fence doctor` says why)"
    terminal.note(f"Kept, {how}. Write {mention(name)} in --env or --header to use it.")
    if len(value) < SHORTEST_HIDDEN:
        terminal.note("It is too short to be taken out of answers that echo it.", "yellow")


@secret.command("list")
def list_(as_json: JsonOption = False) -> None:
    """Show their names. No command shows a value."""
    names = the_home().secrets.names()
    if as_json or names:
        terminal.results([json.dumps(names)] if as_json else names)
    else:
        terminal.note("There are no secrets; `fence secret set NAME` keeps one.")


@secret.command()
def remove(name: Name) -> None:
    """Forget one. Calls on the things that use it fail until it is set again."""
    the_home().secrets.remove(name)
    terminal.note(f"Forgot the secret {name}.")


@secret.command()
def encrypt() -> None:
    """Encrypt them all, and later ones, under a key in the OS keychain."""
    the_home().secrets.files.encrypt()
    terminal.note("Secrets are encrypted, under a key in the OS keychain.")


@secret.command()
def decrypt() -> None:
    """Keep them all unencrypted, and later ones, for a home that has to run with no keychain."""
    the_home().secrets.files.decrypt()
    terminal.note("Secrets are unencrypted, until `fence secret encrypt`.")
