"""Takes the jail's connections, and hands each request to a lent API or to the tunnels."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, NoReturn

import h11
import trio

from vats.errors import CallError, Failed, Refused
from vats.hosts import LOOPBACK, Endpoint, HostPattern, read_pattern
from vats.proxy.apis import Api, base_of
from vats.proxy.network import Network
from vats.proxy.routes import LentApi, LentHosts, ListedHosts
from vats.proxy.tally import Refusal, Tally
from vats.proxy.targets import endpoint_of, request_target, tunnel_target
from vats.proxy.tunnels import Tunnel, Tunnels, flag_for
from vats.proxy.wire import STREAM_ERRORS, Barred, Client, Denied, response
from vats.tasks import background
from vats.urls import Url

if TYPE_CHECKING:
    from vats.proxy.authority import Authority

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 256  # Each takes two of our descriptors. More wait.
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
)


class Proxy:
    """For one run of one program."""

    def __init__(
        self,
        apis: Sequence[LentApi] = (),
        hosts: LentHosts | ListedHosts | None = None,
        environment: Mapping[str, str] | None = None,
        quiet: Sequence[str] = (),
        port: int = 3128,
        network: Network | None = None,
    ) -> None:
        """`quiet` hosts are refused with no record and no mention, unless they are among `hosts`.
        `port` is its own in the jail, or the next that is free."""
        self.tally, self._lent, self._hosts = Tally(), apis, hosts
        self._network = network or Network(environment or {})
        self._named = list(map(read_pattern, hosts.hosts if hosts else ()))
        self._quiet = list(map(read_pattern, quiet))
        self._schemes = {endpoint_of(base): base.scheme for base in map(base_of, reversed(apis))}
        # Programs skip their proxy for loopback, so those ports are ours in the jail too.
        local = {to.port for to in self._schemes if to.host == LOOPBACK}
        local |= {each.port for each in self._named if each.host == LOOPBACK and each.port}
        self.port = next(each for each in range(port, 1 << 16) if each not in local)
        self.ports = (self.port, *sorted(local))

    @cached_property
    def certificates(self) -> bytes:
        """The authorities that the program should trust. Empty if the system's will do."""
        is_needed = "https" in self._schemes.values()
        if not is_needed and "SSL_CERT_FILE" not in self._network.environment:
            return b""
        roots = self._network.roots.read_bytes() if self._network.roots else b""
        return (self._authority.certificate if is_needed else b"") + roots

    def variables(self, certificates: str) -> dict[str, str]:
        """For the jail, where `certificates` is in the file at that path."""
        is_ipv6_ours = any(each.host == "::1" for each in (*self._schemes, *self._named))
        local = f"localhost,{LOOPBACK}" + ("" if is_ipv6_ours else ",::1")
        return {
            **dict.fromkeys(_PROXY_VARIABLES, f"http://{LOOPBACK}:{self.port}"),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), local),
            **dict.fromkeys(_TRUST_VARIABLES if self.certificates else (), certificates),
            "NODE_USE_ENV_PROXY": "1",
        }

    async def serve(self, listeners: Mapping[int, trio.SocketListener]) -> NoReturn:
        """`listeners` has one for each of `ports`. Cancelling this cuts all that is open."""
        async with background() as nursery:
            network, room = self._network, trio.Semaphore(MAX_CONNECTIONS)
            apis = [Api(each, network, self.tally, nursery) for each in self._lent]
            self._apis = sorted(apis, key=lambda api: -len(api.base.path.rstrip("/")))
            self._tunnels = Tunnels(self._hosts, self._schemes, network, self.tally, nursery)
            for port in self.ports:
                to = None if port == self.port else Endpoint(LOOPBACK, port)
                nursery.start_soon(self._accept, listeners[port], to, room, nursery)
            await trio.sleep_forever()

    @cached_property
    def _authority(self) -> "Authority":
        from vats.proxy.authority import Authority  # Slow to import.

        return Authority()

    async def _accept(
        self,
        listener: trio.SocketListener,
        to: Endpoint | None,
        room: trio.Semaphore,
        nursery: trio.Nursery,
    ) -> None:
        async def attend(stream: trio.SocketStream) -> None:
            try:
                with suppress(CallError, *STREAM_ERRORS):
                    await (self._requests(Client(stream)) if to is None else self._at(to, stream))
            except Exception:  # The program's other connections go on.
                log.exception("the proxy failed on a connection")
            finally:
                room.release()
                await trio.aclose_forcefully(stream)

        while True:
            try:
                stream = await listener.accept()
            except OSError:  # We are out of descriptors.
                await trio.sleep(0.1)
                continue
            await room.acquire()
            nursery.start_soon(attend, stream)

    async def _at(self, to: Endpoint, stream: trio.abc.Stream, first: bytes = b"") -> None:
        """A connection that the program takes for one to that place."""
        if (scheme := self._schemes.get(to)) is None:
            await self._tunnel(to, lambda tunnel: tunnel.carry(stream))
            return
        if scheme == "https":
            context = self._authority.context(to.host)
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
                    with self._counted(str(HostPattern.only_for(to)) if to else "a request"):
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
            with self._counted(f"{request.method.decode()} {url.origin}{url.path}"[:200]):
                api, url = self._api_for(url)
            with self._counted(f"{request.method.decode()} {url.origin}{url.path}"[:200]):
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
        if not any(each.fits(to) for each in self._named) and any(q.fits(to) for q in self._quiet):
            raise Denied(f"{to} is not an allowed host")
        with self._counted(str(HostPattern.only_for(to)), flag_for(to)):
            await self._tunnels.open(to, use)

    @contextmanager
    def _counted(self, what: str, flag: str = "") -> Iterator[None]:
        try:
            yield
        except Barred as error:
            self.tally.refuse(Refusal(what, "proxy", str(error), error.flag))
            raise
        except Refused as error:
            if getattr(error, "status", 403) == 403:  # A program goes on from the others.
                flag = flag if error.guard == "host" else ""
                self.tally.refuse(Refusal(what, error.guard, str(error), flag))
            raise
