"""Connections that reach the public internet, and nothing on this machine or its network."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeAlias

import httpcore2
import trio

from vats.errors import Failed
from vats.hosts import is_public

Resolver: TypeAlias = Callable[[str], Awaitable[list[str]]]

_SECONDS_AN_ADDRESS = 3  # While there is another to try.


class PublicOnly(httpcore2.AsyncNetworkBackend):
    """It asks DNS once for each connection, and connects to an address that it has checked and
    never to the name, so a second answer cannot lead elsewhere."""

    def __init__(self, resolver: Resolver, connector: httpcore2.AsyncNetworkBackend) -> None:
        self._resolver, self._connector = resolver, connector

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,  # noqa: ASYNC109
        local_address: str | None = None,
        socket_options: Iterable[httpcore2.SOCKET_OPTION] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        try:
            addresses = list(dict.fromkeys(await self._resolver(host)))
        except OSError as error:
            raise httpcore2.ConnectError from error
        if not addresses or not all(map(is_public, addresses)):
            raise Failed(f"{host} is not on the public web: it has a local or a reserved address")
        for address in addresses[:-1]:
            with suppress(httpcore2.ConnectError), trio.move_on_after(_SECONDS_AN_ADDRESS):
                return await self._connector.connect_tcp(address, port)
        return await self._connector.connect_tcp(addresses[-1], port)
