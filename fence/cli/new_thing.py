"""What `fence new` does for every kind of thing."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fence import terminal
from fence.cli.inputs import read_key, the_home
from fence.cli.owning import as_owner
from fence.home import Home
from fence.owner import making
from fence.owner.client import Owner
from fence.sign_in.prompt import TerminalSignIn
from vats.things.declaration import Made, NewThing
from vats.things.options import Shell
from vats.things.registry import declaration


def new_behind_governor(kind: str, /, name: str, **typed: object) -> None:
    given = with_keys(home := the_home(), kind, typed)

    async def make(owner: Owner) -> Made:
        return await making.make(owner, kind, asked_for(owner, kind, name), given)

    tell_made(kind, name, as_owner(home, make))


def asked_for(owner: Owner, kind: str, name: str) -> NewThing:
    """At this terminal, where the owner can sign it in."""
    oauth = TerminalSignIn(owner.home.secrets, os.environ)
    return replace(making.new_thing(owner, kind, name, this_shell()), oauth=oauth)


def this_shell() -> Shell:
    return Shell(Path.cwd(), os.environ)


def with_keys(home: Home, kind: str, typed: Mapping[str, object]) -> dict[str, object]:
    held = [each.name for each, param in declaration(kind).parameters() if param.holds]
    return {**typed, **{name: read_key(home, str(typed[name])) for name in held}}


def tell_made(kind: str, name: str, made: Made) -> None:
    kept, shown = f"Its key is in the keyring as {name}", f"`fence inspect {name}` shows them"
    terminal.note(f"Made {made.what}. {kept if declaration(kind).schema else shown}.")
    for note in made.notes:
        terminal.note(note)
    for warning in made.warnings:
        terminal.note(warning, "yellow")
