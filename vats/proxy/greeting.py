"""What a program first says in a tunnel, and which host it asks for there. No I/O."""

import re
from dataclasses import dataclass
from typing import Literal

MAX_BYTES = 32 * 1024
_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = 22, 1, 0
_ALERT, _ALERT_LENGTH = 21, b"\0\2"
_REQUEST_LINE = re.compile(rb"\s*[A-Za-z-]+\s+\S+\s+HTTP/1")
_START_OF_ONE = re.compile(rb"\s*(?:[A-Z-]+(?: +(?:[!-~]+(?: +[HTP/]{0,5})?)?)?)?")


@dataclass(frozen=True)
class Greeting:
    protocol: Literal["tls", "http", "other"]
    name: str = ""  # The one in a TLS greeting, as it was written.


def read_greeting(data: bytes) -> Greeting | None:
    """None if more is needed. Raises ValueError if it starts as TLS does, and is malformed."""
    if data[:1] == bytes([_ALERT]):
        if len(data) < 5:
            return None
        if data[3:5] == _ALERT_LENGTH:  # Servers pass over a warning, to a greeting behind it.
            raise ValueError
    if data[:1] != bytes([_HANDSHAKE]):
        if _REQUEST_LINE.match(data):
            return Greeting("http")
        return None if _START_OF_ONE.fullmatch(data) else Greeting("other")
    message, at = b"", 0
    while len(message) < 4 + int.from_bytes(message[1:4]) or len(message) < 4:
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        if end > len(data):
            return None
        if data[at] != _HANDSHAKE or end == at + 5:
            raise ValueError
        message, at = message + data[at + 5 : end], end
    hello, rest = _split(message[1:], 3)
    if message[0] != _CLIENT_HELLO or rest:
        raise ValueError
    return Greeting("tls", _server_name(hello))


def _server_name(hello: bytes) -> str:
    rest = hello[34:]  # Past its version and its random number.
    for width in (1, 2, 1):  # A session, the ciphers, and the kinds of compression.
        _, rest = _split(rest, width)
    extensions, names = _whole(rest) if rest else b"", []
    while extensions:
        kind, (extension, extensions) = int.from_bytes(extensions[:2]), _split(extensions[2:], 2)
        if kind == _SERVER_NAME:
            names.append(_whole(_whole(extension)[1:]))
    if names[1:]:  # Servers do not agree on which of two counts.
        raise ValueError
    return names[0].decode("ascii") if names else ""


def _split(data: bytes, width: int) -> tuple[bytes, bytes]:
    """A field whose length comes first, in `width` bytes, and what follows it."""
    if (end := width + int.from_bytes(data[:width])) > len(data):
        raise ValueError
    return data[width:end], data[end:]


def _whole(data: bytes) -> bytes:
    field, rest = _split(data, 2)
    if rest:
        raise ValueError
    return field
