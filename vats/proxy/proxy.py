"""What the jail is given of its proxy, and the taking of its connections.

Every run imports this, so whatever only a request needs is imported later.
"""

import logging
import ssl
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

import trio

from vats.hosts import LOOPBACK, Endpoint
from vats.proxy.network import Network
from vats.proxy.routes import LentApi, LentHosts, ListedHosts, Note, Routes
from vats.proxy.tally import Tally
from vats.sandbox.running_program import Admits, is_admitted
from vats.tasks import background

if TYPE_CHECKING:
    from vats.proxy.authority import Authority
    from vats.proxy.router import Router

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 256  # Each takes two of our descriptors. More wait.
_PREPARE_SECONDS = 0.15  # A short command has ended by then, and an agent is still starting.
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
        own_loopback: bool = True,
        note: Note | None = None,
    ) -> None:
        """`quiet` hosts are refused with no record and no mention, unless they are among `hosts`.
        `port` is its own in the jail, or the next that is free. Without `own_loopback` the jail
        shares the machine's, where the ports that are lent are taken. `note` records what the proxy
        refuses by itself, which no governor hears of."""
        self._note = note
        self.tally, self._network = Tally(), network or Network(environment or {})
        self._routes = Routes(apis, hosts, quiet)
        # Programs skip their proxy for loopback, so those ports are ours in the jail too.
        local = self._routes.ports_of(LOOPBACK)
        self.port = next(each for each in range(port, 1 << 16) if each not in local)
        self.ports = (self.port, *sorted(local)) if own_loopback else (self.port,)
        self._carries_loopback = bool(local) and not own_loopback

    @cached_property
    def certificates(self) -> bytes:
        """The authorities that the program should trust. Empty if the system's will do."""
        is_needed = "https" in self._routes.schemes.values()
        if not is_needed and "SSL_CERT_FILE" not in self._network.environment:
            return b""
        roots = self._network.roots.read_bytes() if self._network.roots else b""
        return (self._authority.certificate if is_needed else b"") + roots

    def variables(self, certificates: str, direct: Sequence[int] = ()) -> dict[str, str]:
        """For the jail, where `certificates` is in the file at that path. `direct` has the
        other ports that we listen on."""
        local = f"localhost,{LOOPBACK}" + ("" if self._routes.ports_of("::1") else ",::1")
        if self._carries_loopback:
            local = ",".join(f"{LOOPBACK}:{port}" for port in direct)
        return {
            **dict.fromkeys(_PROXY_VARIABLES, f"http://{LOOPBACK}:{self.port}"),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), local),
            **dict.fromkeys(_TRUST_VARIABLES if self.certificates else (), certificates),
            "NODE_USE_ENV_PROXY": "1",
        }

    async def serve(
        self, listeners: Mapping[int, trio.SocketListener], admits: Admits | None = None
    ) -> None:
        """`listeners` has one for each of `ports`, and `admits` is the jail's. It runs until it is
        cancelled, which cuts all that is open."""

        @cache
        def router() -> "Router":
            from vats.proxy.router import Router

            return Router(
                self._routes, self._network, self._context_for, self.tally, self._note, nursery
            )

        async def accept(listener: trio.SocketListener, to: Endpoint | None) -> None:
            while True:
                try:
                    stream = await listener.accept()
                except OSError:  # We are out of descriptors.
                    await trio.sleep(0.1)
                else:
                    await room.acquire()
                    nursery.start_soon(attend, stream, to)

        async def attend(stream: trio.SocketStream, to: Endpoint | None) -> None:
            try:
                if await is_admitted(stream, admits):
                    await router().attend(stream, to)
            except Exception:  # The program's other connections go on.
                log.exception("the proxy failed on a connection")
            finally:
                room.release()
                await trio.aclose_forcefully(stream)

        room = trio.Semaphore(MAX_CONNECTIONS)
        async with background() as nursery:
            for port in self.ports:
                to = None if port == self.port else Endpoint(LOOPBACK, port)
                nursery.start_soon(accept, listeners[port], to)
            if self._routes.apis:
                await trio.sleep(_PREPARE_SECONDS)
                await router().prepare()
            await trio.sleep_forever()

    def _context_for(self, host: str) -> ssl.SSLContext:
        return self._authority.context(host)

    @cached_property
    def _authority(self) -> "Authority":
        from vats.proxy.authority import Authority

        return Authority()
