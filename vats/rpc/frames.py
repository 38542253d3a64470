"""Splits a byte stream into RPC messages, and glances at each without decoding it.

What is read here only decides when bytes move. Their meaning is left to the C++ library.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

MAX_MESSAGE_BYTES = 16 << 20
CALL, RETURN, FINISH, RELEASE = 2, 3, 4, 6  # Tags in rpc.capnp's Message.
_MAX_SEGMENTS = 511

_U16, _U32, _POINTER = struct.Struct("<H"), struct.Struct("<I"), struct.Struct("<iHH")


class BadFrame(Exception):
    """It is no message, or is over the limit."""


class Frame(NamedTuple):
    data: bytearray
    tag: int | None = None
    question: int | None = None
    pipelined_on: int | None = None  # For a call on the answer to another question.


def take_frames(buffer: bytearray) -> Iterator[Frame]:
    """Remove each whole message from the front of the buffer."""
    while len(buffer) >= 8:
        if (segments := _U32.unpack_from(buffer)[0] + 1) > _MAX_SEGMENTS:
            raise BadFrame
        if len(buffer) < (header := segments // 2 * 8 + 8):
            return
        size = header + 8 * sum(struct.unpack_from(f"<{segments}I", buffer, 4))
        if size > MAX_MESSAGE_BYTES:
            raise BadFrame
        if len(buffer) < size:
            return
        data = buffer[:size]
        del buffer[:size]
        yield _glance(data, header)


def _glance(data: bytearray, root: int) -> Frame:
    try:
        message, pointers = _follow(data, root)
        (tag,) = _U16.unpack_from(data, message)
        body, pointers = _follow(data, pointers)
        (question,) = _U32.unpack_from(data, body)
        if tag == CALL:
            target, pointers = _follow(data, pointers)
            if _U16.unpack_from(data, target + 4)[0] == 1:  # MessageTarget.promisedAnswer
                return Frame(
                    data, tag, question, *_U32.unpack_from(data, _follow(data, pointers)[0])
                )
        return Frame(data, tag, question)
    except struct.error:
        return Frame(data)


def _follow(data: bytearray, at: int) -> tuple[int, int]:
    """Where a struct pointer leads: the struct's data, and its pointers."""
    offset, data_words, _ = _POINTER.unpack_from(data, at)
    if offset & 3 or offset < 0:
        raise struct.error("not a plain struct pointer")
    start = at + 8 + offset * 2
    return start, start + 8 * data_words
