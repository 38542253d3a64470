"""A web thing on a bad network. Names go to a fake resolver, and connections either to a fake
that opens nothing or to a server of our own."""

import gzip
import itertools
import json
import socket
import ssl
import tracemalloc
import zlib
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import httpcore2
import pytest
import trio
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given, settings
from hypothesis import strategies as st
from support.guides import follow
from support.web_apis import KEY
from support.web_server import WebServer, answer
from support.world import eventually

from vats.credentials import Credentials, Secrets
from vats.errors import Failed
from vats.tasks import background
from vats.things.http import exchange
from vats.things.http.apis import Apis
from vats.things.http.download import Download
from vats.things.http.json_answers import JsonFitter
from vats.things.http.replies import BodyOptions, Replies
from vats.urls import resolve

PUBLIC, ALSO_PUBLIC = "93.184.216.34", "2606:2800:220:1::1"
NOW = datetime(2027, 1, 1, tzinfo=UTC)


def raw(status=200, body="", **headers):
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    head = f"HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {len(body)}\r\n"
    return f"{head}{lines}\r\n{body}".encode()


class FakeNetwork(httpcore2.AsyncNetworkBackend):
    """Each connection gives the next answer, which is bytes or an error to raise."""

    def __init__(self, *answers, records=()):
        self.answers, self.records, self.connected = list(answers), list(records), []

    async def resolve(self, host):
        if not self.records:
            raise socket.gaierror
        return self.records.pop(0)

    async def connect_tcp(self, host, port, **_):
        self.connected.append((host, port))
        if isinstance(given := self.answers.pop(0) if self.answers else raw(), Exception):
            raise given
        return httpcore2.AsyncMockStream([given])


class Journal:
    def __init__(self, room=100):
        self.notes, self.room = [], room

    async def call(self, method, kind, body, loans):
        if len(self.notes) == self.room:
            raise Failed("the ledger cannot be written")
        self.notes.append(json.loads(body))
        return len(self.notes)


@pytest.fixture
def opened(tmp_path):
    @asynccontextmanager
    async def open_(base, network=None, journal=None, patience=30):
        assert network or "://127.0.0.1:" in base
        resolver, connector = (network or FakeNetwork()).resolve, network or httpcore2.TrioBackend()
        async with background() as nursery:
            secrets = Secrets(tmp_path / "secrets")
            apis = Apis(tmp_path, secrets, resolver, connector, lambda: NOW, patience, nursery)
            apis.make("a", [base])
            (api := apis.find("a").target).take_journal(journal or Journal())
            try:
                yield api
            finally:
                await api.close()
                apis.remove("a")

    return open_


async def get(api, path="/"):
    return await api.get(path, None, [], 1000, True)


async def post(api):
    return await api.post("/", {}, None, [], 1000)


@pytest.mark.parametrize(
    "records",
    [["127.0.0.1"], ["10.0.0.1"], ["169.254.169.254"], ["::ffff:192.168.0.1"], [PUBLIC, "::1"], []],
)
async def test_a_name_with_any_local_address_is_never_connected_to(opened, records):
    network, journal = FakeNetwork(records=[records]), Journal()
    async with opened("", network, journal) as web:
        with pytest.raises(Failed, match=r"^a\.example is not on the public web"):
            await get(web, "https://a.example/")
    assert not network.connected and "not on the public web" in journal.notes[1]["error"]


async def test_it_connects_to_the_address_that_it_checked_so_rebinding_fails(opened):
    network = FakeNetwork(raw(body="hello"), records=[[PUBLIC], ["127.0.0.1"]])
    async with opened("", network) as web:
        assert (await get(web, "https://a.example:8443/"))["text"] == "hello"
        with pytest.raises(Failed, match="not on the public web"):
            await get(web, "https://a.example:8443/")
    assert network.connected == [(PUBLIC, 8443)]


async def test_the_next_address_is_tried_and_a_redirect_inward_is_only_reported(opened):
    moved = raw(302, location="http://10.0.0.1/")
    network = FakeNetwork(httpcore2.ConnectError(), moved, records=[[ALSO_PUBLIC, PUBLIC]])
    async with opened("", network) as web:
        assert (await get(web, "http://a.example"))["links"] == {"location": "http://10.0.0.1/"}
    assert network.connected == [(ALSO_PUBLIC, 80), (PUBLIC, 80)]


async def test_a_name_that_is_not_found_says_so(opened, autojump_clock):
    async with opened("", FakeNetwork()) as web:
        with pytest.raises(Failed, match="could not be reached: its name was not found"):
            await get(web, "http://a.example")


@pytest.mark.parametrize(
    ("answers", "status", "tries", "seconds"),
    [
        ([httpcore2.ConnectError(), b""], 200, 3, 1.25),
        ([raw(503)] * 9, 503, 3, 1.25),
        ([raw(429, retry_after=4)], 200, 2, 4),
        ([raw(429, retry_after="Fri, 01 Jan 2027 00:00:03 GMT")], 200, 2, 3),
        ([raw(429, retry_after="soon")], 200, 2, 0.25),
        ([raw(429, retry_after=3600)], 429, 1, 0),
        ([raw(500)], 500, 1, 0),
    ],
)
async def test_get_is_tried_again_within_reason(
    opened, monkeypatch, answers, status, tries, seconds
):
    async def sleep(pause):
        pauses.append(pause)

    monkeypatch.setattr("trio.sleep", sleep)
    network, journal, pauses = FakeNetwork(*answers), Journal(), []
    async with opened("http://a.example", network, journal) as api:
        assert (await get(api))["status"] == status
    assert (len(network.connected), len(journal.notes), sum(pauses)) == (tries, 2 * tries, seconds)


@pytest.mark.parametrize("method", ["post", "put", "patch", "delete"])
async def test_a_change_is_sent_only_once(opened, method):
    async with opened("http://a.example", network := FakeNetwork(raw(503), b"")) as api:
        assert (await getattr(api, method)("/", None, None, [], 9))["status"] == 503
        with pytest.raises(Failed, match=r"broke off.*may have taken effect"):
            await getattr(api, method)("/", None, None, [], 9)
    assert len(network.connected) == 2


async def test_nothing_is_sent_that_cannot_be_recorded(opened):
    async with opened("http://a.example", network := FakeNetwork(), Journal(room=1)) as api:
        with pytest.raises(
            Failed, match=r"was sent, but its answer cannot be recorded.*taken effect"
        ):
            await post(api)
        with pytest.raises(Failed, match="nothing was sent"):
            await post(api)
        api.take_journal(None)
        with pytest.raises(Failed, match="no governor"):
            await post(api)
    assert len(network.connected) == 1


@pytest.fixture
def time_to_record(monkeypatch):
    """With little patience, what is left for the record is too little on a busy machine."""
    monkeypatch.setattr("vats.things.http.thing._WHOLE", 20)


async def test_a_hung_server_and_a_dripping_one_are_given_up_on(opened, time_to_record):
    def drip():
        yield b"the start"
        while not server.released.wait(0.01):
            yield b"."

    with WebServer() as server:
        server.script(server.hang)
        async with opened(server.url, patience=0.9) as api:
            with pytest.raises(Failed, match="took too long; the call may have taken effect"):
                await post(api)
        server.script(answer(drip()))
        async with opened(server.url, patience=2.4) as api:
            reply = await get(api)
    assert reply["text"].startswith("the start") and "took too long" in reply["note"]


async def test_a_page_that_would_take_minutes_to_convert_is_given_up_on(opened, time_to_record):
    page = raw(body="<blockquote>x" * 300_000, content_type="text/html")
    async with opened("http://a.example", FakeNetwork(page), patience=1.5) as api:
        reply = await get(api)
    assert reply["cut"] and "readable=false" in reply["note"]


async def test_endless_headers_are_given_up_on(opened):
    with WebServer() as server:
        server.script(b"HTTP/1.1 200 OK\r\n" + b"a: b\r\n" * 500_000)
        async with opened(server.url) as api:
            with pytest.raises(Failed, match="not HTTP"):
                await post(api)


async def test_a_certificate_has_to_be_trusted_and_for_the_name(opened, tmp_path, monkeypatch):
    class ToOurServer(FakeNetwork):
        async def connect_tcp(self, host, port, **_):
            return await httpcore2.TrioBackend().connect_tcp("127.0.0.1", server.port)

    (pem := tmp_path / "server.pem").write_bytes(_self_signed("a.example"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with WebServer(tls) as server:
        async with opened(server.url) as api:
            with pytest.raises(Failed, match=r"not be reached securely: self.signed"):
                await get(api)
        trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusting.load_verify_locations(pem)
        monkeypatch.setattr(exchange, "_trust", lambda: trusting)
        async with opened("", ToOurServer(records=[[PUBLIC]] * 2)) as web:
            assert (await get(web, "https://a.example/"))["ok"]
            with pytest.raises(Failed, match="Hostname mismatch"):
                await get(web, "https://b.example/")
        assert [each.headers["host"] for each in server.heard] == ["a.example"]


def _self_signed(host):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={host}"), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    names, pem = x509.SubjectAlternativeName([x509.DNSName(host)]), serialization.Encoding.PEM
    certificate = builder.add_extension(names, False).sign(key, hashes.SHA256())
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem) + key.private_bytes(pem, *plain)


def test_a_bomb_takes_little_memory_however_it_is_stacked():
    squeezer = zlib.compressobj(wbits=31)
    start, block = (
        squeezer.compress(b"{" * 2**20) + squeezer.flush(zlib.Z_FULL_FLUSH) for _ in "12"
    )
    bomb = start + block * 300
    for layers in (1, 2, 3):
        download = Download(200, [(b"content-encoding", b"gzip")] * layers, 1000)
        tracemalloc.start()
        try:
            assert not download.take(bomb) and tracemalloc.get_traced_memory()[1] < 20e6
        finally:
            tracemalloc.stop()
        bomb = gzip.compress(bomb)


_HEADER_PIECES = [
    *"<>;,=\"' *%[/é",
    "rel",
    "url",
    "next",
    "http://",
    "text/html",
    "; charset",
    "%00",
]
_HEADER_PIECES += ["=hex", "=idna", "=utf-16", "=iso-2022-kr", "*=a''", "*0=", "gzip"]


@settings(max_examples=200)
@given(
    st.dictionaries(
        st.sampled_from(["link", "location", "content-type", "content-encoding"]),
        st.lists(st.sampled_from(_HEADER_PIECES), max_size=6).map("".join),
    ),
    st.binary(max_size=8),
)
def test_any_headers_make_a_reply_that_can_be_sent_on(headers, body):
    download = Download(302, [(k.encode(), v.encode("latin-1")) for k, v in headers.items()], 9)
    download.take(body)
    replies, url = Replies(Credentials(None)), resolve("", "http://a.example/")
    reply = trio.run(replies.reply, url, download, BodyOptions({}, 9, False), float("inf"))
    assert reply["status"] == 302 and len(reply.get("text", "").encode()) <= 9
    assert json.dumps(reply, ensure_ascii=False).encode()


def _leaves(value, place=()):
    if not isinstance(value, dict | list):
        return [(place, value)]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return list(itertools.chain(*(_leaves(item, (*place, name)) for name, item in items)))


@given(
    st.recursive(
        st.none() | st.integers() | st.text('a"é\n', max_size=5),
        lambda inner: (
            st.lists(inner, max_size=4) | st.dictionaries(st.text("aé"), inner, max_size=4)
        ),
        max_leaves=15,
    ),
    st.integers(4, 80),
)
def test_json_that_is_cut_is_a_start_of_the_whole_and_within_the_limit(value, limit):
    def size(each):
        return len(json.dumps(each, ensure_ascii=False, separators=(",", ":")).encode())

    fitting = JsonFitter(limit, lambda each: each)
    kept = fitting.fit(value, {})
    assert size(kept) <= limit and fitting.cut == (size(value) > limit) == (kept != value)
    assert kept is None or _leaves(kept) == _leaves(value)[: len(_leaves(kept))]


def test_the_guide_works_with_no_proxy_and_its_thing_outlives_a_restart(idle, tmp_path):
    issues = [{"number": 7, "title": "Blunt blade", "user": {"login": "a", "email": "a@a.example"}}]
    with WebServer() as server, WebServer() as proxy:
        server.script(answer(issues), answer({"number": 8}, 201))
        env = dict.fromkeys(["http_proxy", "ALL_PROXY"], proxy.url) | {
            "no_proxy": "",
            "NO_PROXY": "",
        }
        follow(
            "docs/guides/http.md", idle, tmp_path, env | {"API": f"{server.url}/v1", "TOKEN": KEY}
        )
        killed = {vat: idle.kill(vat) for vat in ("http", "governor")}
        eventually(lambda: all(idle.pid(vat) != old for vat, old in killed.items()))
        assert idle.json("call", "triage", 'get("/issues")')["ok"]
        assert idle.json("call", "triage", 'get("/admin")', status=3)["guard"] == "url"
        assert len(server.heard) == 3 and not proxy.heard
