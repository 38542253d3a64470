"""Hands each request on a connection to a lent API, or to the tunnels."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import h11
import trio

from vats.errors import CallError, Failed, FenceError, Refused
from vats.hosts import Endpoint, HostPattern, endpoint_of
from vats.proxy.apis import Api
from vats.proxy.network import STREAM_ERRORS, Network
from vats.proxy.routes import Note, Routes
from vats.proxy.tally import Refusal, Tally
from vats.proxy.targets import request_target, tunnel_target
from vats.proxy.tunnels import Tunnel, Tunnels, flag_for
from vats.proxy.wire import Barred, Client, Denied, response
from vats.urls import Url

_MOST_NOTED = 100  # Different refusals. The rest are only counted.
_NOTE_SECONDS = 5


class Router:
    def __init__(
        self,
        routes: Routes,
        network: Network,
        context_for: Callable[[str], ssl.SSLContext],
        tally: Tally,
        note: Note | None,
        nursery: trio.Nursery,
    ) -> None:
        """`context_for` gives what it takes to answer as a host."""
        self._routes, self._network, self._context_for = routes, network, context_for
        self._schemes, self._tally = routes.schemes, tally
        self._note, self._noted = note, set[tuple[str, str]]()
        apis = [Api(each, network, tally, nursery) for each in routes.apis]
        self._apis = sorted(apis, key=lambda api: -len(api.base.path.rstrip("/")))
        self._tunnels = Tunnels(routes, network, tally, nursery)

    async def prepare(self) -> None:
        """Does now what the first request to an API would have to wait for."""
        for api in self._apis:
            with suppress(CallError, OSError):  # That request meets it again, and is told.
                await api.calls.concerns("post")
                if api.base.scheme == "https":
                    self._context_for(endpoint_of(api.base).host)
                    self._network.trust()

    async def attend(self, stream: trio.abc.Stream, to: Endpoint | None) -> None:
        """`to` is what the program connected to, if that was not the proxy's own port."""
        try:
            await (self._at(to, stream) if to else self._requests(Client(stream)))
        except* (CallError, *STREAM_ERRORS):  # Both ends may break at once. Nobody is left to tell.
            pass

    async def _at(self, to: Endpoint, stream: trio.abc.Stream, first: bytes = b"") -> None:
        """A connection that the program takes for one to that place."""
        if (scheme := self._schemes.get(to)) is None:
            await self._tunnel(to, lambda tunnel: tunnel.carry(stream))
            return
        if scheme == "https":
            if first:
                raise Denied("wait for the answer to CONNECT before starting TLS", 400)
            context = self._context_for(to.host)
            stream = trio.SSLStream(stream, context, server_side=True, https_compatible=True)
        await self._requests(Client(stream, first), scheme, to)

    async def _requests(self, client: Client, scheme: str = "", to: Endpoint | None = None) -> None:
        while True:
            request = None
            try:
                if (request := await client.request()) is None:
                    return
                if request.method == b"CONNECT" and to is None:
                    await self._connect(client, tunnel_target(request))
                else:
                    async with self._counted(str(HostPattern.only_for(to)) if to else "a request"):
                        url = request_target(request, scheme, to)
                    await self._request(client, request, url)
            except CallError as error:
                await client.fail(error, request.method if request else b"")
            if not client.starts_again():
                return

    async def _connect(self, client: Client, to: Endpoint) -> None:
        async def carry(tunnel: Tunnel) -> None:
            await client.send(response(200, []))
            await tunnel.carry(client.stream, client.http.trailing_data[0])

        if to in self._schemes:
            await client.send(response(200, []))
            await self._at(to, client.stream, client.http.trailing_data[0])
        else:
            await self._tunnel(to, carry)

    async def _request(self, client: Client, request: h11.Request, url: Url) -> None:
        if (to := endpoint_of(url)) in self._schemes:
            async with self._counted(_named(request, url)):
                api, url = self._api_for(url)
            async with self._counted(_named(request, url)):
                await client.while_there(partial(api.serve, client, request, url))
        elif url.scheme == "http":
            await self._tunnel(to, lambda tunnel: tunnel.forward(client, request, url))
            await client.finish()
        else:
            raise Denied("ask for a tunnel to that host, with CONNECT", 400)

    def _api_for(self, url: Url) -> tuple[Api, Url]:
        for api in self._apis:
            if (api.base.scheme, endpoint_of(api.base)) == (url.scheme, endpoint_of(url)):
                with suppress(Failed):
                    return api, api.under_base(url)
        raise Denied("that is not plainly under the base URL of any API that was lent")

    async def _tunnel(self, to: Endpoint, use: Callable[[Tunnel], Awaitable[None]]) -> None:
        if self._routes.is_quiet(to):
            raise Denied(f"{to} is not an allowed host")
        async with self._counted(str(HostPattern.only_for(to)), flag_for(to)):
            await self._tunnels.open(to, use)

    @asynccontextmanager
    async def _counted(self, what: str, flag: str = "") -> AsyncIterator[None]:
        try:
            yield
        except Barred as error:
            self._tally.refuse(Refusal(what, "proxy", str(error), error.flag))
            raise
        except Refused as error:
            if getattr(error, "status", 403) == 403:  # A program goes on from the others.
                flag = flag if error.guard in ("host", "ask") else ""
                self._tally.refuse(Refusal(what, error.guard, str(error), flag))
            if error.guard == "proxy":
                await self._record(what, str(error))
            raise

    async def _record(self, what: str, why: str) -> None:
        """Once, and before the program hears of it. It stands even if it cannot be recorded."""
        if self._note and (what, why) not in self._noted and len(self._noted) < _MOST_NOTED:
            self._noted.add((what, why))
            last = {"later": "only counted"} if len(self._noted) == _MOST_NOTED else {}
            with suppress(FenceError), trio.move_on_after(_NOTE_SECONDS):
                await self._note({"request": what, "refused": True, "why": why} | last)


def _named(request: h11.Request, url: Url) -> str:
    return f"{request.method.decode()} {url.origin}{url.path}"[:200]
