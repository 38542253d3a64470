"""What the proxy reads with code of its own."""

import contextlib
import copy
import functools
import gzip
import itertools
import zlib

import pytest
from backports import zstd
from hypothesis import given, settings
from hypothesis import strategies as st
from support.judging import Lent
from support.proxied import client_hello

from vats.credentials import Credentials
from vats.errors import Failed, UsageError
from vats.hosts import read_pattern
from vats.judge.loans import Loan, concerns
from vats.proxy.greeting import Greeting, read_greeting
from vats.proxy.streams import Decoder, Scrubber
from vats.rpc import schemas
from vats.rules.members import only
from vats.rules.rule import Rule
from vats.views import Concerns

quick = settings(max_examples=60)
HELLO = client_hello("example.com")
CUTS = st.lists(st.integers(1, 300), max_size=6)
SECRETS = {"a": "sk-abcdef", "b": "sk-abcdef-longer", "c": "Bearer tok]en1"}


def pieces(data, cuts):
    edges = sorted({0, len(data), *(each % (len(data) + 1) for each in cuts)})
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def sized(data, width):
    return len(data).to_bytes(width) + data


def hello_with(*extensions):
    body = bytes(34) + sized(b"", 1) + sized(b"\x13\x01", 2) + sized(b"\0", 1)
    body += sized(b"".join(kind.to_bytes(2) + sized(data, 2) for kind, data in extensions), 2)
    return b"\x16\x03\x01" + sized(b"\x01" + sized(body, 3), 2)


def named(*names):
    return 0, sized(b"".join(b"\0" + sized(each, 2) for each in names), 2)


@quick
@given(CUTS, st.integers(0, 2000))
def test_a_greeting_reads_the_same_in_any_records_and_never_early(cuts, length):
    data = b"".join(b"\x16\x03\x01" + sized(each, 2) for each in pieces(HELLO[5:], cuts))
    assert read_greeting(data) == Greeting("tls", "example.com")
    assert read_greeting(data[: length % len(data)]) is None


@quick
@given(st.lists(st.tuples(st.integers(1, 200), st.integers(0, 255)), max_size=3))
def test_a_damaged_greeting_is_refused_or_names_what_it_holds(changes):
    data = bytearray(hello_with((43, b"\x02\x03\x04"), named(b"example.com")))
    for at, byte in changes:
        data[1 + at % (len(data) - 1)] = byte
    with contextlib.suppress(ValueError):
        assert (said := read_greeting(bytes(data))) is None or said.name.encode() in data


def test_a_greeting_has_one_name_at_most():
    assert read_greeting(hello_with(named(b"a.test"), (0xFE0D, b"ech"))).name == "a.test"
    for twice in ([named(b"a.test"), named(b"b.test")], [named(b"a.test", b"b.test")]):
        with pytest.raises(ValueError):
            read_greeting(hello_with(*twice))
    behind_an_alert = bytes.fromhex("15 0301 0002 015a") + HELLO
    assert {read_greeting(behind_an_alert[:end]) for end in range(5)} == {None}
    with pytest.raises(ValueError):
        read_greeting(behind_an_alert)
    assert read_greeting(b"\x15\x03\0\0\x07") == Greeting("other")
    line = b"\r\nGET /a?b HTTP/1.1"
    assert {read_greeting(line[:end]) for end in range(len(line) - 2)} == {None}
    assert read_greeting(line) == Greeting("http")
    assert read_greeting(b"PING\r\n") == read_greeting(b"SSH-2.0-x") == Greeting("other")


def filled():
    credentials = Credentials(SECRETS)
    credentials.fill("{secret:a}{secret:b}{secret:c}")
    return credentials


CREDENTIALS = filled()
PARTS = st.sampled_from([*CREDENTIALS.spellings, b"sk-abc", b"-longer", b"\n", b" ", b"x" * 40])


@settings(max_examples=200)
@given(st.lists(PARTS, max_size=6).map(b"".join), CUTS)
def test_a_stream_is_scrubbed_as_the_whole_would_be_and_no_line_waits(data, cuts):
    scrubber, given_, taken = Scrubber(CREDENTIALS), b"", b""
    for piece in pieces(data, cuts):
        given_, taken = given_ + scrubber.take(piece), taken + piece
        assert not piece.endswith(b"\n") or given_ == CREDENTIALS.scrub(taken)
    assert given_ + scrubber.end() == CREDENTIALS.scrub(data)


def test_what_is_held_back_does_not_tell_whether_a_guess_is_right():
    assert Scrubber(CREDENTIALS).take(b"a\nsk-ab") == Scrubber(CREDENTIALS).take(b"a\nsk-zz")


@quick
@given(st.sampled_from([(0, b""), (3, b"abc"), (1 << 18, b"a"), (300_000, b"ab")]), CUTS)
def test_compression_is_undone_in_bounded_pieces(made, cuts):
    data = made[0] * made[1]
    for coding, packed in {"gzip": gzip, "deflate": zlib, "zstd": zstd}.items():
        decoder, packed = Decoder(coding), packed.compress(data, 1) * 2
        found = [each for piece in pieces(packed, cuts) for each in decoder.pieces(piece)]
        decoder.end()
        assert b"".join(found) == data * 2 and max(map(len, found)) <= 1 << 18
        with pytest.raises(Failed, match="damaged"):
            list(decoder.pieces(packed[:-1]))
            decoder.end()


@functools.cache
def lent_http(rule):
    return Lent(schemas.builtin("Http"), rule)


def unspent(rule):
    (lent := copy.copy(lent_http(rule)))._states = {}
    return lent


def loans(lent):
    return [Loan("", "", (lent.rule,), ("",), "")]


NAMES = st.sampled_from(["a", "A", "a[]", "b", "c"])
VALUES = st.recursive(
    st.sampled_from([None, "", "x", "long", 0, 1, True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
RULES = [
    'arg("body.a.b", one_of=[x, 1], optional=true)',
    'arg("body.a", equals="")',
    'budget("body.a.b", 1)',
    'per_value("body.a", times=1)',
    'links("body.a.b")',
]


@settings(max_examples=150)
@given(st.dictionaries(NAMES, VALUES))
def test_a_rule_says_of_the_members_that_it_names_what_it_would_of_the_whole(body):
    for rule in RULES:
        whole, part = unspent(rule), unspent(rule)
        told = concerns(loans(whole), schemas.builtin("Http").method("post"))
        shown = only(body, [name[5:] for name in told.body], repeats=told.repeats)
        assert whole.passes("post", path="", body=body) == part.passes("post", path="", body=shown)


def test_a_rule_that_does_not_say_what_it_reads_gets_it_all():
    class Unknown(Rule):
        def prose(self): ...
        def check(self, call, state): ...
        def learn(self, method, args, results, state): ...

    post = schemas.builtin("Http").method("post")
    assert Unknown().reads_of_body(post) == ("body",) and Unknown().reads_answer(post)
    for rule, expected in {
        'url("/a")': Concerns([], False, False),
        "ask(delete)": Concerns([], False, False),
        "no_repeat()": Concerns(["body"], True, False),
        "hide(email)": Concerns([], False, True),
        'came_from("query.a", post)': Concerns(["body"], True, True),
    }.items():
        assert concerns(loans(lent_http(rule)), post) == expected


def test_a_host_has_one_spelling():
    rule = 'host(" PyPI.org. ", "*.Bücher.example", "[2001:DB8::1]:22", "localhost:81", "*:8443")'
    lent = Lent(schemas.builtin("Net"), rule, base="")
    allowed = ["pypi.org 443", "PYPI.ORG. 80", "a.b.xn--bcher-kva.example 443", "127.0.0.1 81"]
    allowed += ["2001:db8:0::1 22", "a.test 8443", "93.184.216.34 8443"]
    barred = ["pypi.org 22", "a.pypi.org 443", "xn--bcher-kva.example 443", "abücher.example 443"]
    barred += ["10.0.0.5 8443", "localhost 8443", "2130706433 8443", "a@pypi.org 443", "pypi.org 0"]
    for each in allowed + barred:
        host, port = each.split()
        assert lent.passes("connect", host=host, port=int(port)) == (each in allowed), each
    for bad in ("", "https://pypi.org", "a/b", "a*.org", "*.", "*.*.org", "a:0", "*.1.2.3", "a b"):
        with pytest.raises(UsageError, match="is not a host"):
            read_pattern(bad)


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"*.:[]aA1é ", "any", "::1", "localhost"]), max_size=6))
def test_a_pattern_is_refused_or_reads_back_as_itself(parts):
    with contextlib.suppress(UsageError):
        pattern = read_pattern("".join(parts))
        parts = None
    assert parts is not None or read_pattern(str(pattern)) == pattern
