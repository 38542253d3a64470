"""All the authority that a proxy is given."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, TypeAlias

from vats.credentials import Secrets
from vats.holder import Held
from vats.hosts import Endpoint, endpoint_of, read_pattern
from vats.interfaces import Values
from vats.rpc.capability import Capability
from vats.things.http.locations import Location
from vats.urls import Url, resolve

if TYPE_CHECKING:
    from vats.things.http.kind import HttpOptions

Note: TypeAlias = Callable[[Values], Awaitable[object]]  # Records it, or raises `CallError`.


class ActFor(Protocol):
    """`Owner.act_for`, for one key. It is called again if the governor is lost."""

    def __call__(self, *, server: Capability) -> Awaitable[Held]: ...


@dataclass(frozen=True)
class LentApi:
    """An `http` thing, to answer at its real URL."""

    name: str
    template: str  # Its base URL, as the owner gave it.
    options: "HttpOptions"
    secrets: Secrets
    act_for: ActFor
    filtered: Callable[[str, Values], Values]  # What the key's rules leave of that method's reply.

    @cached_property
    def location(self) -> Location:
        return Location(self.template, self.options.query)

    @cached_property
    def base(self) -> Url:
        return resolve("", self.location.base)


class OtherHosts(Protocol):
    """A second loan of a `net` thing, for hosts that were not named. It may ask the owner."""

    async def takes(self, to: Endpoint) -> bool: ...

    async def act_for(self, *, server: Capability) -> Held: ...


@dataclass(frozen=True)
class LentHosts:
    """A loan of a `net` thing, whose rules admit each tunnel."""

    hosts: Sequence[str]  # Those that the owner named. No other address is reached unless public.
    act_for: ActFor
    others: OtherHosts | None = None


@dataclass(frozen=True)
class ListedHosts:
    """The hosts that a server or a job may reach."""

    hosts: Sequence[str]
    note: Note


class Routes:
    """All of them, by where they lead."""

    def __init__(
        self, apis: Sequence[LentApi], hosts: LentHosts | ListedHosts | None, quiet: Sequence[str]
    ) -> None:
        self.apis, self.hosts = apis, hosts
        self.schemes = {endpoint_of(each.base): each.base.scheme for each in reversed(apis)}
        self._named = list(map(read_pattern, hosts.hosts if hosts else ()))
        self._quiet = list(map(read_pattern, quiet))

    def is_named(self, to: Endpoint) -> bool:
        return any(each.fits(to) for each in self._named)

    def is_quiet(self, to: Endpoint) -> bool:
        return any(each.fits(to) for each in self._quiet) and not self.is_named(to)

    def ports_of(self, host: str) -> set[int]:
        named = {each.port for each in self._named if each.host == host and each.port}
        return named | {to.port for to in self.schemes if to.host == host}
