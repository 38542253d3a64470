"""Decompressing and scrubbing bytes as they come, in bounded memory. No I/O."""

import re
import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from vats.credentials import Credentials
from vats.errors import Failed

_PIECE_BYTES = 256 * 1024
_ZLIB = ("gzip", "x-gzip", "deflate")
_EITHER_HEADER = zlib.MAX_WBITS | 32
_ZSTD_WINDOW_BITS = 23  # The most that HTTP allows.
_ENDINGS = b"\n\r\t }]"  # Of an event, a line, a word or a JSON value.
_DAMAGED = "the body's compression is damaged"


class Decoder:
    """Undoes one Content-Encoding."""

    def __init__(self, coding: str) -> None:
        self._coding = coding.strip().lower().removeprefix("identity")
        self._stream: Any = None  # Between members, there is none.
        if self._coding not in ("", "zstd", *_ZLIB):
            raise Failed("the body's compression is none of gzip, deflate and zstd")

    def pieces(self, data: bytes) -> Iterator[bytes]:
        """As each is taken, since a little may grow into a lot. Some may be empty."""
        has_more = bool(data and self._coding)
        if not self._coding:
            yield data
        while has_more:
            stream = self._stream = self._stream or self._member()
            try:
                piece = stream.decompress(data, _PIECE_BYTES)
            except Exception:  # Each library has its own.
                raise Failed(_DAMAGED) from None
            yield piece
            if stream.eof:
                data, self._stream = stream.unused_data, None
                has_more = bool(data)
            else:
                data = getattr(stream, "unconsumed_tail", b"")
                has_more = bool(data) or len(piece) == _PIECE_BYTES

    def end(self) -> None:
        if self._stream is not None:
            raise Failed(_DAMAGED)

    def _member(self) -> Any:
        if self._coding in _ZLIB:
            return zlib.decompressobj(_EITHER_HEADER)
        from backports import zstd  # Seldom needed.

        options = {int(zstd.DecompressionParameter.window_log_max): _ZSTD_WINDOW_BITS}
        return zstd.ZstdDecompressor(options=options)


class Scrubber:
    """`Credentials.scrub` for a stream, where a secret may lie across two chunks.

    It holds back the end of each chunk, from the last byte that is in no secret, such as the line
    break that ends an event. Were it to hold back only what starts a secret, a program that can
    have its text echoed could learn one from that, a letter at a time.
    """

    def __init__(self, credentials: Credentials) -> None:
        self._scrub, self._all = credentials.scrub, credentials.spellings
        self._shortest = [a for a in self._all if not any(b in a for b in self._all if b != a)]
        self._endings = [each for each in _ENDINGS if not any(each in s for s in self._all)]
        self._reach = max(map(len, self._all), default=1) - 1
        self._held = b""

    def take(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        start = max(0, len(data) - self._reach)
        cut = max([start, *(data.rfind(each, start) + 1 for each in self._endings)])
        has_secret = any(each in data for each in self._shortest)
        for found in self._pattern.finditer(data) if has_secret else ():
            if found.start() < cut < found.end():
                cut = found.end()
        self._held = data[cut:]
        return bytes(self._scrub(data[:cut])) if has_secret else data[:cut]

    def end(self) -> bytes:
        """Not for a stream that broke off, which may end in the start of a secret."""
        return bytes(self._scrub(self._held))

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(map(re.escape, sorted(self._all, key=len, reverse=True))))
