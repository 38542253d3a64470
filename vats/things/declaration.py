"""What a built-in kind of thing says of itself, and what it is handed in return.

`fence new` and `fence change` import every declaration, so each imports its libraries only in the
function that needs them.
"""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import trio

from vats.credentials import Secrets
from vats.errors import UsageError
from vats.interfaces import Interface
from vats.things.bare import Kind
from vats.things.options import Options, Param, Shell

if TYPE_CHECKING:
    from vats.oauth.stored import SignIn


@dataclass(frozen=True)
class VatResources:
    """All that a kind is given to serve its things with."""

    folder: Path  # Its vat's own, which is private and is in every backup.
    sockets: Path  # Shared by all the vats of the home.
    closed: tuple[Path, ...]  # The home, into which nothing that is lent may lead.
    secrets: Secrets
    environment: Mapping[str, str]
    clock: Callable[[], datetime]
    patience: Callable[[], float]  # The governor's, in seconds.
    nursery: trio.Nursery


class SignsIn(Protocol):
    """OAuth, by way of the owner's browser. Only a command has one to give, and no vat."""

    async def is_wanted(self, wanted: "SignIn") -> bool:
        """Whether that MCP server asks for it."""

    async def sign_in(self, wanted: "SignIn") -> "SignIn":
        """The same, with tokens."""


@dataclass(frozen=True)
class NewThing:
    """A thing that the owner has asked for."""

    name: str
    shell: Shell
    secrets: Secrets
    closed: tuple[Path, ...]
    make: Callable[[Sequence[str]], Awaitable[Interface]]  # Takes the `needs` of `Kind.make`.
    oauth: SignsIn | None = None

    async def signed_in(self, wanted: "SignIn") -> "SignIn":
        if self.oauth is None:
            raise UsageError("signing in takes a terminal; use `fence new`")
        return await self.oauth.sign_in(wanted)


@dataclass(frozen=True)
class Made:
    """What to tell the owner of a new thing."""

    what: str  # As in "Made a mower."
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Declaration:
    """One kind of thing. Its package has this as `KIND`, in kind.py."""

    # Its interface's name in schema/. Empty if another program says what its methods are.
    schema: str
    serve: Callable[[VatResources], Kind]
    # `fence new KIND`: its docstring is the help, and it takes a `NewThing` and then `Param`s.
    new: Callable[..., Awaitable[Made]]
    options: tuple[type[Options], ...] = ()  # Each of its things has one of these.
    # It needs no argument and no governor, so `fence vat` and Python's `new` offer it too.
    standalone: bool = False
    # Said before one is removed, of the things that hold its key.
    left_without: str = "These stop working, until `fence change` gives them another"

    def parameters(self) -> list[tuple[inspect.Parameter, Param]]:
        _, *typed = inspect.signature(self.new).parameters.values()
        return [(each, each.annotation.__metadata__[0]) for each in typed]

    def read_options(self, text: str) -> Options:
        found = json.loads(text)
        fitting = (each for each in self.options if each.declared().keys() == found.keys())
        return next(fitting, Options)(**found)
