"""Which hosts a pattern names, and which addresses are public. Nothing here does I/O."""

import re
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from vats.errors import Failed, UsageError
from vats.urls import PORTS, Url, read_origin

NET_ID = 0xD3A6F1C85E92B47D  # In net.capnp.
LOOPBACK = "127.0.0.1"

_HAS_PORT = re.compile(r":[0-9]+$")
_CARRY_IPV4 = [ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96")]  # Mapped, and NAT64.
_UNICAST_IPV6 = ip_network("2000::/3")
# What `is_global` lets by in some versions of Python: protocol assignments, tunnels that carry an
# IPv4 address, documentation, and the address at which Azure's machines reach their host.
_NOT_PUBLIC = [
    ip_network(each)
    for each in (
        *("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32"),
        *("2001::/23", "2002::/16", "3fff::/20"),
    )
]


@dataclass(frozen=True)
class Endpoint:
    """Where a connection goes."""

    host: str  # In its one spelling: see `one_spelling`.
    port: int

    def __str__(self) -> str:
        return f"{_bracketed(self.host)}:{self.port}"


@dataclass(frozen=True)
class HostPattern:
    host: str  # As in `Endpoint`, or `*.` and a name, or `*`.
    port: int | None  # Without one, those of HTTP and HTTPS.

    @classmethod
    def only_for(cls, to: Endpoint) -> "HostPattern":
        """The plainest that fits it."""
        return cls(to.host, None if to.port in PORTS.values() else to.port)

    @property
    def ports(self) -> tuple[int, ...]:
        return (self.port,) if self.port else tuple(PORTS.values())

    def fits(self, to: Endpoint) -> bool:
        if to.port not in self.ports:
            return False
        if is_address(to.host):
            return self.host == to.host or (self.host == "*" and is_public(to.host))
        return to.host.endswith(self.host[1:]) if self.host[0] == "*" else self.host == to.host

    def __str__(self) -> str:
        return str(Endpoint(self.host, self.port)) if self.port else _bracketed(self.host)


def read_pattern(typed: str) -> HostPattern:
    """HOST or HOST:PORT, where HOST may be `*.example.com` or `*`."""
    text = typed.strip().strip("\ufeff\"'").strip()
    if text.count(":") > 1 and "[" not in text:
        text = f"[{text}]"
    star = re.match(r"\*\.|\*(?=:|$)|", text)
    assert star is not None
    with suppress(Failed):
        found = read_endpoint(text.replace("*", "any", 1) if star[0] else text, 1)
        host = found.host.replace("any", "*", 1) if star[0] else found.host
        if host != "*" or star[0] == "*":
            return HostPattern(host, found.port if _HAS_PORT.search(text) else None)
    raise UsageError(
        f"{typed!r:.80} is not a host; write one like pypi.org, *.example.com or 10.0.0.5:8080,"
        " with no scheme or path"
    )


def read_endpoint(authority: str, usual_port: int) -> Endpoint:
    url = read_origin("https", authority)
    return Endpoint(one_spelling(url.host), url.port if _HAS_PORT.search(authority) else usual_port)


def endpoint_of(url: Url) -> Endpoint:
    return Endpoint(one_spelling(url.host), url.port)


def one_spelling(host: str) -> str:
    """Of the host of a `Url`. `localhost` is never looked up, so it is as good as its address."""
    return LOOPBACK if host == "localhost" else host


def is_address(text: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(text))
    return False


def is_public(text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        if any(address in network for network in _CARRY_IPV4):
            address = IPv4Address(address.packed[-4:])
        elif address.scope_id or address not in _UNICAST_IPV6:
            return False
    special = address.is_multicast or any(address in network for network in _NOT_PUBLIC)
    return address.is_global and not special


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
