"""HTTP/1.1 on a stream, for both ends. Every message is parsed and written again, so a server
cannot find in it a request that we did not."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import TypeAlias

import h11
import trio

from vats.errors import CallError, Failed, Refused
from vats.proxy.network import STREAM_ERRORS
from vats.tasks import background

Headers: TypeAlias = dict[str, str]  # By names in lower case.

CHUNK_BYTES = 256 * 1024
QUIET_SECONDS = 3600  # A model may think for a long time.
_MAX_HEAD_BYTES = 64 * 1024
_DRAIN_SECONDS = 5


class Denied(Refused):
    """By the proxy itself, since it is no request that a rule could judge."""

    def __init__(self, why: str, status: int = 403) -> None:
        super().__init__("proxy", why)
        self.status = status


class Barred(Failed):
    """The call was admitted, and then came to something that the program may not have."""

    def __init__(self, why: str, flag: str = "") -> None:
        super().__init__(why)
        self.flag = flag


class BrokeOff(Failed):
    """One end of a connection did."""


class Peer:
    """The other end of one connection."""

    def __init__(self, stream: trio.abc.Stream, name: str, *, is_server: bool) -> None:
        self.stream, self.name = stream, name
        role = h11.CLIENT if is_server else h11.SERVER
        self.http = h11.Connection(role, max_incomplete_event_size=_MAX_HEAD_BYTES)
        self.bytes_in = self.bytes_out = 0  # Of this exchange's bodies.

    async def event(self) -> object:
        with self._speaking():
            while (event := self.http.next_event()) is h11.NEED_DATA:
                with trio.fail_after(QUIET_SECONDS):
                    self.http.receive_data(await receive(self.stream))
            return event

    async def send(self, *events: h11.Event) -> None:
        self.bytes_out += sum(len(each.data) for each in events if isinstance(each, h11.Data))
        with self._speaking(), trio.fail_after(QUIET_SECONDS):
            parts = [p for each in events for p in self.http.send_with_data_passthrough(each) or ()]
            await self.stream.send_all(b"".join(parts))

    async def body(self) -> AsyncIterator[bytes]:
        if self.http.they_are_waiting_for_100_continue:
            await self.send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := await self.event(), h11.Data):
            self.bytes_in += len(event.data)
            yield event.data

    def starts_again(self) -> bool:
        """Whether it is ready for another exchange."""
        if (self.http.our_state, self.http.their_state) != (h11.DONE, h11.DONE):
            return False
        self.http.start_next_cycle()
        self.bytes_in = self.bytes_out = 0
        return True

    @contextmanager
    def _speaking(self) -> Iterator[None]:
        try:
            yield
        except (h11.ProtocolError, *STREAM_ERRORS):  # Their messages quote what was sent.
            raise BrokeOff(f"{self.name} broke off, or sent what is not HTTP") from None


class Client(Peer):
    """The jailed program."""

    def __init__(self, stream: trio.abc.Stream, received: bytes = b"") -> None:
        super().__init__(stream, "the program", is_server=False)
        self._has_sent_all = trio.Event()
        if received:
            self.http.receive_data(received)

    async def request(self) -> h11.Request | None:
        """None once it has hung up."""
        try:
            request = await self.event()
        except BrokeOff:
            raise Denied("that is not an HTTP/1.1 request", 400) from None
        if not isinstance(request, h11.Request):
            return None
        self._has_sent_all, headers = trio.Event(), headers_of(request)
        if "transfer-encoding" in headers and (
            "content-length" in headers or request.http_version < b"1.1"
        ):
            raise Denied("a request has one length, and that has two", 400)
        if not framing(headers):
            await self.event()  # Its end.
        return request

    async def event(self) -> object:
        if isinstance(event := await super().event(), h11.EndOfMessage):
            self._has_sent_all.set()
        return event

    async def body(self) -> AsyncIterator[bytes]:
        if not self._has_sent_all.is_set():
            async for chunk in super().body():
                yield chunk

    async def while_there(self, work: Callable[[], Awaitable[None]]) -> None:
        """Cancels it if the program hangs up, so that nobody is asked or paid for nothing."""

        async def watch() -> None:
            await self._has_sent_all.wait()
            with suppress(*STREAM_ERRORS):
                if data := await self.stream.receive_some():
                    self.http.receive_data(bytes(data))  # Its next request.
                    return
            nursery.cancel_scope.cancel()

        async with background() as nursery:
            nursery.start_soon(watch)
            await work()

    async def finish(self) -> None:
        """Ends an answer whose body has been sent."""
        if self.http.our_state is h11.SEND_BODY:
            await self.send(h11.EndOfMessage())
            await self._drain()

    async def fail(self, error: CallError, method: bytes = b"") -> None:
        """If an answer has begun, all that can be said is that it never ends."""
        if self.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        failure = error.failure()
        status = getattr(error, "status", 403 if isinstance(error, Refused | Barred) else 502)
        body = json.dumps(failure).encode() + b"\n"
        headers = {"content-type": "application/json", "content-length": str(len(body))}
        headers["fence-source"] = failure["source"]  # No API's can pass.
        if self.http.they_are_waiting_for_100_continue or status == 400:
            headers["connection"] = "close"
        data = [] if method == b"HEAD" else [h11.Data(body)]
        await self.send(response(status, headers.items()), *data, h11.EndOfMessage())
        if "connection" not in headers:
            await self._drain()

    async def _drain(self) -> None:
        """Of a body that was answered early. Or it might be reset before it reads the answer."""
        with trio.move_on_after(_DRAIN_SECONDS):
            while self.http.their_state is h11.SEND_BODY:
                await self.event()


async def exchange(
    server: Peer,
    request: h11.Request,
    body: AsyncIterator[bytes],
    take: Callable[[h11.Response | h11.InformationalResponse], Awaitable[None]],
) -> None:
    """`take` gets the answer's head, which may come before the server has read the whole body."""

    async def upload() -> None:
        async for chunk in body:
            try:
                await server.send(h11.Data(chunk))
            except BrokeOff:
                return  # Its answer may say why.
        with suppress(BrokeOff):
            await server.send(h11.EndOfMessage())

    await server.send(request)
    async with background() as nursery:
        nursery.start_soon(upload)
        while isinstance(head := await server.event(), h11.InformationalResponse):
            if head.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                break
        if not isinstance(head, h11.Response | h11.InformationalResponse):
            raise BrokeOff(f"{server.name} hung up")
        await take(head)


async def receive(stream: trio.abc.Stream) -> bytes:
    return bytes(await stream.receive_some(CHUNK_BYTES))


def headers_of(message: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    found: dict[str, list[str]] = {}
    for name, value in message.headers:
        found.setdefault(name.decode(), []).append(value.decode("latin-1"))
    return {name: ", ".join(values) for name, values in found.items()}


def framing(headers: Headers) -> Headers:
    """The header that gives a request's length, if it has a body."""
    found = {k: v for k, v in headers.items() if k in ("content-length", "transfer-encoding")}
    return {} if not int(found.get("content-length", 1)) else found


def encoded(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers]


def response(status: int, headers: Iterable[tuple[str, str]]) -> h11.Response:
    reason = next((each.phrase for each in HTTPStatus if each == status), "")
    return h11.Response(status_code=status, headers=encoded(headers), reason=reason)
