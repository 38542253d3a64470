"""Reads what a CPython worker sends. The worker is hostile, so every byte of it is checked.

A frame is a tag, a length of four bytes, and that much data. One tagged `p` is printed output. One
tagged `m` is a message: a tuple, spelt in frames too. A scalar is one frame, and a container is an
empty frame, its items and a frame tagged `.`. Neither pickle nor marshal is safe on such input,
and JSON would have built a huge value before anyone could count it.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vats.errors import Failed

HEADER_BYTES = 5
MAX_BYTES = 5 << 20  # Of a message, counting 16 for each value, and the length of text.
MAX_FRAME_BYTES = 4 * MAX_BYTES  # A character takes up to four.
MAX_DEPTH = 60
_MAX_NUMBER_BYTES = 513
_MAX_SAME_HASH = 64  # Keys that are chosen to collide take quadratic time.


class BadMessage(Failed):
    def __init__(self) -> None:
        super().__init__("the sandbox stopped: the program wrote something that is no message")


@dataclass(frozen=True)
class Handle:
    """The number of something that the worker says the host holds for it."""

    ref: int


def _number(data: bytes) -> int:
    if len(data) > _MAX_NUMBER_BYTES:
        raise BadMessage
    return int.from_bytes(data, signed=True)


def _keys(keys: list[Any]) -> list[Any]:
    if max(Counter(map(hash, keys)).values(), default=0) > _MAX_SAME_HASH:
        raise BadMessage
    return keys


_SCALARS: dict[bytes, Callable[[bytes], object]] = {
    b"N": lambda _: None,
    b"T": lambda _: True,
    b"F": lambda _: False,
    b"s": bytes.decode,
    b"b": bytes,
    b"i": _number,
    b"f": lambda data: float.fromhex(data.decode()),
    b"h": lambda data: Handle(_number(data)),
}
_CONTAINERS: dict[bytes, Callable[[list[Any]], object]] = {
    b"l": list,
    b"t": tuple,
    b"e": lambda items: set(_keys(items)),  # Not frozen: comparing nested ones is slow too.
    b"d": lambda items: dict(zip(_keys(items[::2]), items[1::2], strict=True)),
}


def header(data: bytes | bytearray, at: int = 0) -> tuple[bytes, int]:
    """A frame's tag, and the length of its data."""
    return bytes(data[at : at + 1]), int.from_bytes(data[at + 1 : at + HEADER_BYTES])


def decoded(message: bytes) -> object:
    """Raises nothing but BadMessage, in time and memory that the limits bound."""
    top: list[object] = []
    opened, at, room = [(b"", top)], 0, MAX_BYTES
    try:
        while at < len(message):
            tag, length = header(message, at)
            data = message[at + HEADER_BYTES : (at := at + HEADER_BYTES + length)]
            if tag in _CONTAINERS:
                opened.append((tag, []))
                room -= 16
            elif tag == b".":
                tag, items = opened.pop()
                opened[-1][1].append(_CONTAINERS[tag](items))
            else:
                opened[-1][1].append(value := _SCALARS[tag](data))
                room -= 16 + (len(value) if isinstance(value, str) else length * (tag in b"bi"))
            if room < 0 or len(opened) > MAX_DEPTH + 2:
                raise BadMessage
    except (LookupError, OverflowError, TypeError, ValueError):
        raise BadMessage from None
    if at != len(message) or len(opened) != 1 or len(top) != 1:
        raise BadMessage
    return top[0]
