"""The rule about where tunnels may go."""

import functools
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field, field_validator

from vats.errors import Failed, UsageError
from vats.hosts import (
    NET_ID,
    Endpoint,
    HostPattern,
    is_address,
    is_public,
    read_endpoint,
    read_pattern,
)
from vats.interfaces import Interface, Method
from vats.rules.rule import Against, Call, Doubt, Rule, State, Unwaivable, listing

_MOST_SHOWN = 8  # In a correction, which is in the ledger each time.
_pattern = functools.lru_cache(maxsize=1024)(read_pattern)


class Host(Rule):
    """Every tunnel goes to one of these hosts.

    Each is HOST or HOST:PORT. With no port, it is 80 and 443. `*.example.com` is every name below
    example.com, and not that itself; `*` is every public host. Case, a last dot and IDNA make no
    difference, and `localhost` is 127.0.0.1. An address that is not public has to be named as
    that address, in the key's first loan, even if a name leads to it.
    """

    name = "host"
    reads_any_argument = False
    examples = ('host("pypi.org", "*.pythonhosted.org")', 'host("github.com:22", "10.0.0.5:8080")')
    positional = ("*hosts",)

    hosts: tuple[Annotated[str, Field(max_length=300)], ...] = Field(
        default=(), max_length=256, description="Those that are allowed. Without any, none is."
    )

    @field_validator("hosts")
    @classmethod
    def _in_one_spelling(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return tuple(dict.fromkeys(str(_pattern(each)) for each in hosts))
        except UsageError as error:
            raise ValueError(str(error)) from None

    def prose(self) -> str:
        if not self.hosts:
            return "You may connect to no host."
        return f"You may connect only to {listing(self.hosts, 'or')}."

    def bind(self, thing: Interface) -> None:
        super().bind(thing)
        if thing.id != NET_ID:
            raise UsageError(f"it is for a net thing, and this is a {thing.name}")

    def doubts(self, thing: Interface, base: str) -> Iterator[Doubt]:
        for each in map(_pattern, self.hosts):
            if each.host[0] == "*" and each.host.count(".") < 2:
                yield Doubt(f"anyone can have a host that fits {each}, and be sent your data")

    def forbids(self, method: Method) -> bool:
        return not self.hosts

    def check(self, call: Call, state: State) -> str | None:
        try:
            to = read_endpoint(str(Endpoint(call.args["host"], call.args["port"])), 0)
        except Failed:
            return Unwaivable("that is not a host and a port")
        if any(_pattern(each).fits(to) for each in self.hosts):
            return None
        few = 0 < len(self.hosts) <= _MOST_SHOWN
        why = f"{to} is not " + (listing(self.hosts, "or") if few else "an allowed host")
        if is_address(to.host) and not is_public(to.host):  # The proxy would not go there.
            return Unwaivable(why)
        return Against(why, "host", str(HostPattern.only_for(to)))
