"""TLS 1.3 with a pinned key, on TCP connections that notice when the other side falls silent.

The transport reads and writes a descriptor, so it is given one end of a socket pair, and the
other end is joined to the TLS stream. All its limits then hold for both kinds of connection.
"""

import os
import socket
import ssl
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TypeAlias

import trio

from vats.errors import Unreachable
from vats.keys.addresses import Remote
from vats.rpc.identity import pin_in
from vats.tasks import background

Secured: TypeAlias = trio.SSLStream[trio.SocketStream]

CONNECT_SECONDS = 5
HANDSHAKE_SECONDS = 10  # Time enough for a governor to restart behind its port.
MAX_HANDSHAKES = 64
SILENCE_SECONDS = 10
_FLUSH_SECONDS = 1
# Probes find a partition while all is quiet, and the time-out while data is unacknowledged.
_TCP_OPTIONS = {
    "TCP_KEEPIDLE": 4,
    "TCP_KEEPALIVE": 4,  # The same, on macOS.
    "TCP_KEEPINTVL": 2,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": SILENCE_SECONDS * 1000,
}


async def connect(remote: Remote) -> Secured:
    """Nothing but the handshake is sent until the peer has proved that it holds the pinned key."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # The pin does their work.
    stream = trio.SSLStream(await _open_tcp(remote), context, https_compatible=True)
    try:
        if problem := await _shake_hands(stream):
            raise Unreachable(str(remote.address), problem)
        if pin_in(stream.getpeercert(binary_form=True) or b"") != remote.pin:
            raise Unreachable(
                str(remote.address),
                "its TLS key does not match the pin in the webkey, so the token was not sent;"
                " ask the lender for the key again",
            )
    except BaseException:
        stream.transport_stream.socket.close()
        raise
    return stream


async def _open_tcp(remote: Remote) -> trio.SocketStream:
    reason = "it does not answer"
    try:
        with trio.move_on_after(CONNECT_SECONDS):
            return await trio.open_tcp_stream(remote.address.host, remote.address.port)
    except socket.gaierror:
        reason = "its name does not resolve"
    except OSError as error:
        group = error.__cause__  # It has an error for each address of the name.
        first = group.exceptions[0] if isinstance(group, ExceptionGroup) else error
        if isinstance(first, ConnectionRefusedError):
            reason = "nothing listens there"
        elif isinstance(first, OSError) and first.errno:
            reason = os.strerror(first.errno).lower()
    raise Unreachable(str(remote.address), reason)


async def _shake_hands(stream: Secured) -> str:
    """Empty, or else what went wrong."""
    try:
        stream.transport_stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _TCP_OPTIONS.items():
            if hasattr(socket, name):
                stream.transport_stream.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        with trio.move_on_after(HANDSHAKE_SECONDS):
            await stream.do_handshake()
            return ""
    except (trio.BrokenResourceError, OSError):
        return "it hung up, or does not speak TLS 1.3"
    return "it does not finish the TLS handshake"


class Handshakes:
    """Anyone can start one, so they are few and short, and a newcomer never waits for room."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        self._hosts: dict[trio.CancelScope, str] = {}  # Oldest first.

    async def accept(self, tcp: trio.SocketStream) -> Secured | None:
        stream = trio.SSLStream(tcp, self._context, server_side=True, https_compatible=True)
        with trio.CancelScope() as scope, suppress(OSError):  # It may have hung up already.
            self._admit(scope, tcp.socket.getpeername()[0])
            try:
                return None if await _shake_hands(stream) else stream
            finally:
                self._hosts.pop(scope, None)
        return None

    def _admit(self, scope: trio.CancelScope, host: str) -> None:
        if len(self._hosts) >= MAX_HANDSHAKES:
            [(busiest, _)] = Counter(self._hosts.values()).most_common(1)
            oldest = next(each for each, its in self._hosts.items() if its == busiest)
            del self._hosts[oldest]
            oldest.cancel()
        self._hosts[scope] = host


@asynccontextmanager
async def in_the_clear(secured: Secured) -> AsyncIterator[trio.SocketStream]:
    """A plain socket that carries what `secured` does, and ends when that does."""
    with secured.transport_stream.socket:
        given, kept = map(trio.SocketStream, trio.socket.socketpair())
        all_sent = trio.Event()

        async def receive() -> None:
            await _copy(secured, kept)
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                await kept.send_eof()

        async def send() -> None:
            await _copy(kept, secured)
            await kept.aclose()
            all_sent.set()

        with given.socket, kept.socket:
            async with background() as nursery:
                nursery.start_soon(receive)
                nursery.start_soon(send)
                yield given
                given.socket.close()
                with trio.move_on_after(_FLUSH_SECONDS):
                    await all_sent.wait()


async def _copy(source: trio.abc.Stream, sink: trio.abc.Stream) -> None:
    with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        async for data in source:
            await sink.send_all(data)
