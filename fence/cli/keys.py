"""`fence rotate` and `fence remove`."""

from typing import Annotated

import typer

from fence import lending, replacing, terminal
from fence.cli.inputs import the_home
from fence.cli.owning import as_owner

Petname = Annotated[str, typer.Argument(metavar="PETNAME", help="A name in the keyring.")]


def rotate(petname: Petname) -> None:
    """Replace a leaked key: end it, with all that was lent from it, and keep a new one as PETNAME.

    A lent key's successor is printed. It has the same rules, and what was spent stays spent.
    An owner's is only kept in the keyring.
    """
    home = the_home()
    old_key = home.keyring.get(petname)
    made = as_owner(home, lambda owner: replacing.rotate(owner, petname))
    try:
        home.keyring.swap(old_key, made.key)
    finally:
        if not replacing.is_owners(made.key):
            terminal.result(lending.handed_out(home, made.key))
    terminal.note(" ".join([f"{petname} is a new key.", *made.notes]))


def remove(petname: Petname) -> None:
    """Remove a thing, for good: every key to it ends. Its record stays, as does a file of yours.

    If PETNAME is a lent key, only the name is forgotten; `fence revoke` is what ends a loan.
    """
    terminal.note(as_owner(the_home(), lambda owner: replacing.remove(owner, petname)))
