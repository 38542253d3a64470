"""The only code in the proxy that looks up a name, or connects to anything."""

import functools
import ssl
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import trio

from vats.errors import Failed
from vats.hosts import Endpoint, is_address

STREAM_ERRORS = (trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError, OSError)
_CONNECT_SECONDS = 30
_SECONDS_AN_ADDRESS = 3  # While there is another to try.
_SYSTEM_ROOTS = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)


def system_roots() -> list[Path]:
    """The files of the authorities that this machine trusts, past any links."""
    return [Path(each).resolve() for each in _SYSTEM_ROOTS if Path(each).is_file()]


async def system_resolver(host: str) -> list[str]:
    found = await trio.socket.getaddrinfo(host.encode(), None, type=trio.socket.SOCK_STREAM)
    return [str(each[4][0]) for each in found]


class ManyRecords(ssl.SSLObject):
    """Reads all that has come, and not one record of 16 KB. That makes a download much faster."""

    def read(self, room: int = 1024, buffer: object = None) -> bytes:
        pieces = [super().read(room)]
        with suppress(ssl.SSLWantReadError, ssl.SSLEOFError):  # The next read meets it again.
            while pieces[-1] and (room := room - len(pieces[-1])):
                pieces.append(super().read(room))
        return b"".join(pieces)


@functools.cache
def _trusting(roots: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=roots)
    context.sslobject_class = ManyRecords
    return context


@dataclass(frozen=True)
class Network:
    environment: Mapping[str, str]  # The owner's: their own proxy, and whom they trust.
    resolver: Callable[[str], Awaitable[list[str]]] = system_resolver
    connector: Callable[[str, int], Awaitable[trio.abc.Stream]] = trio.open_tcp_stream

    @functools.cached_property
    def roots(self) -> Path | None:
        """The file of the authorities that the owner trusts."""
        own = self.environment.get("SSL_CERT_FILE"), ssl.get_default_verify_paths().cafile
        files = map(Path, filter(None, (*own, *system_roots())))
        return next(filter(Path.is_file, files), None)

    def trust(self) -> ssl.SSLContext:
        return _trusting(self.roots)

    async def addresses(self, host: str) -> list[str]:
        """Empty if it has none."""
        if is_address(host):
            return [host]
        with suppress(OSError), trio.move_on_after(_CONNECT_SECONDS):
            return list(dict.fromkeys(await self.resolver(host)))
        return []

    async def connect(self, to: Endpoint, addresses: Sequence[str]) -> tuple[trio.abc.Stream, str]:
        """To one of those very addresses, unless the owner has a proxy. Gives which."""
        with trio.move_on_after(_CONNECT_SECONDS):
            if upstream := self._upstream(to):
                return await self._through(upstream, to), "the owner's proxy"
            for address in addresses:
                patience = _CONNECT_SECONDS if address == addresses[-1] else _SECONDS_AN_ADDRESS
                with suppress(OSError), trio.move_on_after(patience):
                    return await self.connector(address, to.port), address
        why = "no connection" if addresses else "its name was not found"
        raise Failed(f"{to} could not be reached: {why}")

    async def secured(self, stream: trio.abc.Stream, host: str) -> trio.abc.Stream:
        try:
            secure = trio.SSLStream(
                stream, self.trust(), server_hostname=host, https_compatible=True
            )
            with trio.fail_after(_CONNECT_SECONDS):
                await secure.do_handshake()
        except BaseException as error:
            await trio.aclose_forcefully(stream)
            if not isinstance(error, STREAM_ERRORS):
                raise
            why = getattr(error.__cause__, "verify_message", "") or "it does not speak TLS"
            raise Failed(f"{host} could not be reached securely: {why}") from None
        return secure

    def _upstream(self, to: Endpoint) -> str:
        def setting(name: str) -> str:
            value = self.environment.get(name) or self.environment.get(name.upper(), "")
            return value.strip().strip("\"'")

        url = setting("http_proxy" if to.port == 80 else "https_proxy")
        if not url or (to.host.startswith("127.") and is_address(to.host)) or to.host == "::1":
            return ""
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        return "" if proxy_bypass_environment(str(to), {"no": setting("no_proxy")}) else url

    async def _through(self, url: str, to: Endpoint) -> trio.abc.Stream:
        """Errors never quote the URL, which may hold a password."""
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.scheme != "http" or not parts.hostname:
                raise ValueError
            stream = await self.connector(parts.hostname, parts.port or 80)
        except ValueError:
            raise Failed("the owner's HTTPS_PROXY or HTTP_PROXY is not an http:// URL") from None
        except OSError:
            raise Failed("the owner's proxy could not be reached") from None
        request = f"CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n"
        if parts.username:
            login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
            request += f"Proxy-Authorization: Basic {login.decode()}\r\n"
        try:
            await stream.send_all(f"{request}\r\n".encode())
            head = b""
            while not head.endswith(b"\r\n\r\n") and len(head) < 8192:  # And none of the tunnel.
                head += await stream.receive_some(1) or b"\r\n\r\n"
            if (status := head[9:12]) != b"200":
                answer = int(status) if status.isdigit() else "nothing"
                raise Failed(f"the owner's proxy answered {answer} for {to}")
        except BaseException as error:
            await trio.aclose_forcefully(stream)
            if isinstance(error, STREAM_ERRORS):
                raise Failed("the owner's proxy broke off") from None
            raise
        return stream
