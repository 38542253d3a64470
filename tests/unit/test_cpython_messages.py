"""What a hostile worker can write to the host."""

import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vats.sandbox import cpython_messages, cpython_worker
from vats.sandbox.cpython_messages import BadMessage, Handle, decoded


def encoded(*values):
    cpython_worker._most_bytes = cpython_messages.MAX_BYTES
    cpython_worker._most_depth = cpython_messages.MAX_DEPTH
    return cpython_worker._encoded(values)


def frame(tag, data=b""):
    return tag + len(data).to_bytes(4) + data


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False)
scalars |= st.text() | st.binary()
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(scalars, inner),
    max_leaves=12,
)


@given(values, st.sets(st.integers()))
def test_what_a_worker_spells_is_what_the_host_reads(value, numbers):
    assert repr(decoded(encoded(value))) == repr((value,))
    assert decoded(encoded(numbers)) == (numbers,)


def test_what_a_worker_lets_out_is_within_the_hosts_limits():
    deep = []
    for _ in range(cpython_messages.MAX_DEPTH - 1):
        deep = [deep]
    longest = "é" * (cpython_messages.MAX_BYTES - 32)
    for most, more in [(deep, [deep]), (longest, longest + "x"), (1 - 2**4096, 2**4096)]:
        assert decoded(encoded(most)) == (most,)
        with pytest.raises(TypeError):
            encoded(more)


def test_a_damaged_message_is_read_or_refused_and_nothing_else():
    chance, refused = random.Random(16), 0
    sound = encoded("call", 3, {"a": [1.5, None, b"x"], (1, "é"): {True, -9}}, [[()]])
    for _ in range(10_000):
        damaged = bytearray(sound)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(damaged))
            put = [chance.randbytes(1), b"", frame(bytes([chance.choice(b"lted.hfisN")]))]
            damaged[at : at + chance.choice([0, 1, 5])] = chance.choice(put)
        refused += 1
        with suppress(BadMessage):
            decoded(bytes(damaged))
            refused -= 1
    assert 5000 < refused < 10_000


@pytest.mark.parametrize(
    "message",
    [
        b"",
        frame(b"N") * 2,
        frame(b"."),
        frame(b"l"),
        frame(b"s", b"abc")[:-1],
        frame(b"s", b"\xed\xa0\x80"),
        frame(b"i", bytes(600)),
        frame(b"f", b"0x1p99999"),
        frame(b"l") * 63 + frame(b".") * 63,
        frame(b"b", bytes(cpython_messages.MAX_BYTES)),
        frame(b"l") + frame(b"N") * 330_000 + frame(b"."),
        frame(b"d") + frame(b"N") + frame(b"."),
        frame(b"e") + frame(b"l") + frame(b".") * 2,
        encoded({each * (2**61 - 1) for each in range(65)}),
    ],
    ids=lambda message: message[:12].hex(),
)
def test_size_nesting_and_shape_are_checked(message):
    with pytest.raises(BadMessage):
        decoded(message)


def test_a_handle_is_only_a_number():
    assert decoded(frame(b"h", b"\x07")) == Handle(7)
