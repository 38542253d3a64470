"""All the authority that a proxy is given."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from vats.credentials import Secrets
from vats.holder import Held
from vats.interfaces import Values
from vats.rpc.capability import Capability
from vats.things.http.kind import HttpOptions


class ActFor(Protocol):
    """`Owner.act_for`, for one key. It is called again if the governor is lost."""

    def __call__(self, *, server: Capability) -> Awaitable[Held]: ...


@dataclass(frozen=True)
class LentApi:
    """An `http` thing, to answer at its real URL."""

    name: str
    template: str  # Its base URL, as the owner gave it.
    options: HttpOptions
    secrets: Secrets
    act_for: ActFor


@dataclass(frozen=True)
class LentHosts:
    """A loan of a `net` thing, whose rules admit each tunnel."""

    hosts: Sequence[str]  # Those that the owner named. No other address is reached unless public.
    act_for: ActFor


@dataclass(frozen=True)
class ListedHosts:
    """The hosts that a server or a job may reach."""

    hosts: Sequence[str]
    note: Callable[[Values], Awaitable[object]]  # Records it, or raises `CallError`.
