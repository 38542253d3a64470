"""An API's answer on its way to the program: streamed, or held whole for a rule that reads it."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import h11
import trio

from vats.credentials import Credentials
from vats.errors import Failed
from vats.interfaces import Values
from vats.proxy import wire
from vats.proxy.streams import Decoder, Scrubber
from vats.proxy.wire import Barred, Client, Peer
from vats.things.http.passing import OF_ANSWERS, is_listed
from vats.urls import Url

_READING_SECONDS = 60
_LINES = ("ndjson", "jsonl")
_EVENTS = "text/event-stream"
_EVENT_END = re.compile(rb"(?>\r\n|\r|\n){2}")
_MAX_EVENT_BYTES = 1_000_000


@dataclass
class Answer:
    """Streams to the program as it comes. Only its end waits until the outcome is recorded."""

    client: Client
    url: Url
    is_head: bool
    credentials: Credentials
    listed: Sequence[str]  # The thing's `--pass-header`.
    filtered: Callable[[Values], Values]  # What the key's rules leave of a reply.
    reply: Values = field(default_factory=dict)  # The schema's, once there is a status.

    def suited_to(self, head: h11.Response) -> "Answer":
        return self

    async def take(self, server: Peer, head: h11.Response) -> None:
        given, status = wire.headers_of(head), head.status_code
        headers = self._passing(head)
        decoder, scrubber = Decoder(given.get("content-encoding", "")), Scrubber(self.credentials)
        if self.is_head and "content-length" in given:
            headers.append(("content-length", given["content-length"]))
        recorded = {name: value for name, value in headers if OF_ANSWERS.fullmatch(name)}
        self.reply = {"status": status, "ok": 200 <= status < 300, "headers": recorded}
        await self.client.send(wire.response(status, headers))
        async for chunk in server.body():
            for piece in decoder.pieces(chunk):
                await self._give(scrubber.take(piece))
        decoder.end()
        await self._give(scrubber.end())

    async def finish(self, reply: Values) -> None:
        """`reply` is ours, as the rules have left it."""
        if not self.reply.get("cut"):
            await self.client.finish()

    async def _give(self, data: bytes) -> None:
        if data:
            await self.client.send(h11.Data(data))

    def _passing(self, head: h11.Response) -> list[tuple[str, str]]:
        found = [(name.decode(), value.decode("latin-1")) for name, value in head.headers]
        return [
            (name, self.credentials.scrub(value))
            for name, value in found
            if OF_ANSWERS.fullmatch(name) or is_listed(name, self.listed)
        ]


@dataclass
class FilteredEvents(Answer):
    """Each event goes on once it is whole, as the rules would leave a reply with that text."""

    _unsent: bytearray = field(default_factory=bytearray)

    async def take(self, server: Peer, head: h11.Response) -> None:
        await super().take(server, head)
        await self._give_event(len(self._unsent))

    async def _give(self, data: bytes) -> None:
        start = max(0, len(self._unsent) - 3)
        self._unsent += data
        while end := _EVENT_END.search(self._unsent, start, _MAX_EVENT_BYTES):
            await self._give_event(end.start(), end.end())
            start = 0
        if len(self._unsent) > _MAX_EVENT_BYTES:
            raise _withheld(f"an event is over {_MAX_EVENT_BYTES:,} bytes")

    async def _give_event(self, end: int, next_start: int = 0) -> None:
        event, blank_line = self._unsent[:end], self._unsent[end:next_start]
        del self._unsent[: end + len(blank_line)]
        kept = self.filtered({"text": event.decode(errors="replace")})["text"]
        await super()._give(kept.encode(errors="replace") + blank_line)

    def _passing(self, head: h11.Response) -> list[tuple[str, str]]:
        return [("content-type", _EVENTS)]  # The rules have not seen the others.


class HeldAnswer(Answer):
    """Is read as a tenant's is, and the program gets what the rules leave of that."""

    def suited_to(self, head: h11.Response) -> Answer:
        type_ = wire.headers_of(head).get("content-type", "").partition(";")[0].strip().lower()
        return FilteredEvents(**vars(self)) if type_ == _EVENTS else self

    async def take(self, server: Peer, head: h11.Response) -> None:
        # These are slow to import, and few loans need them.
        from vats.things.http.download import MAX_READ_BYTES, Download
        from vats.things.http.replies import BodyOptions, Replies

        download = Download(head.status_code, list(head.headers), MAX_READ_BYTES)
        async for chunk in server.body():
            if not download.take(chunk):
                raise _withheld(download.unfinished)
        download.end()
        options = BodyOptions({}, MAX_READ_BYTES, readable=False)
        deadline = trio.current_time() + _READING_SECONDS
        reply = await Replies(self.credentials).reply(self.url, download, options, deadline)
        if reply.get("cut"):
            raise _withheld("it is binary, malformed or too long")
        self.reply = reply | {"headers": dict(self._passing(head)) | reply["headers"]}

    async def finish(self, reply: Values) -> None:
        if self.reply.get("cut"):
            raise Failed(self.reply["note"])
        headers = {k: v for k, v in (reply["headers"] or {}).items() if isinstance(v, str)}
        type_, value = headers.get("content-type", "").partition(";")[0], reply["json"]
        items = value if type_.endswith(_LINES) and isinstance(value, list) else [value]
        lines = (json.dumps(each, ensure_ascii=False) + "\n" for each in items)
        data = ("".join(lines) if "json" in self.reply else reply["text"]).encode()
        headers |= {"content-type": f"{type_}; charset=utf-8"} if type_ else {}
        await self.client.send(wire.response(reply["status"] or 200, headers.items()))
        await self._give(data)
        await self.client.finish()


def _withheld(why: str) -> Barred:
    return Barred(f"the request was made, but a rule has to read its answer, and cannot: {why}")
