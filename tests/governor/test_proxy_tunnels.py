"""Hosts that are not lent APIs, through the proxy."""

import contextlib
import json
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

import pytest
import trio
from support.proxied import (
    PUBLIC,
    WORLD,
    Internet,
    api,
    client_hello,
    entries,
    net,
    outcome,
    proxied,
    rest_of,
)
from support.web_server import WebServer, answer
from support.world import failure, lend, thing, waiting

from fence.owner.proxying import lent_hosts
from fence.supervisor import vat_process
from vats.errors import Failed
from vats.proxy import ListedHosts, Refusal


@pytest.fixture
async def echo(nursery):
    """Its port, and all that it has heard."""
    heard = []

    async def repeat(stream):
        async for chunk in stream:
            heard.append(chunk)
            await stream.send_all(chunk)

    async def quietly(stream):
        with contextlib.suppress(trio.BrokenResourceError):
            await repeat(stream)

    listeners = await nursery.start(partial(trio.serve_tcp, quietly, 0, host="127.0.0.1"))
    return listeners[0].socket.getsockname()[1], heard


async def test_a_tunnel_is_on_record_and_leads_to_the_host_that_it_named(owner, tmp_path, echo):
    key, hosts = await net(owner, 'host("*.example.com", "git.example.org:22")')
    with WebServer(WORLD.context("a.example.com")) as server:
        internet = Internet(tmp_path, {443: server.port, 22: echo[0]})
        async with proxied(internet, hosts=hosts) as inside:
            server.script(answer("hello"))
            got = await inside.http.get("https://A.example.com/x", headers={"connection": "close"})
            assert got.text == "hello" and internet.connected == [(PUBLIC, 443)]
            told = (await outcome(owner, key))["tunnel"]
            assert told["address"] == PUBLIC and told["sent"] > 0 < told["received"]
            assert json.loads((await entries(owner, key))[0].args)["host"] == "a.example.com"

            ssh = await inside.tunnel("git.example.org:22")
            await ssh.send_all(b"SSH-2.0-x\r\n")
            await ssh.send_eof()
            assert await rest_of(ssh) == b"SSH-2.0-x\r\n"

            internet.ports[443], hello = echo[0], client_hello("a.example.com")
            echo[1].clear()
            others = [client_hello("b.example.com"), client_hello(None), b"SSH-2.0-x\r\n"]
            for greeting in [*others, b"\x16\x03\x01\x00\x04\x01\x00\x00\x00"]:
                await (tunnel := await inside.tunnel("a.example.com:443")).send_all(greeting)
                assert await rest_of(tunnel) == b"" and not echo[1]
                assert (await outcome(owner, key))["success"] is False
            tunnel = await inside.tunnel("a.example.com:443")
            for piece in (hello[:3], hello[3:50], hello[50:]):
                await tunnel.send_all(piece)
            await tunnel.send_eof()
            assert await rest_of(tunnel) == hello
    assert inside.tally.reached["git.example.org:22"] == 1
    assert "names 'b.example.com'" in next(iter(inside.tally.refused)).why
    said = await failure((await thing(owner, key)).call("connect", host="a.example.com", port=443))
    assert "fence exec" in said["error"]


async def test_a_refusal_looks_nothing_up_and_is_on_record_once(owner, tmp_path):
    key, hosts = await net(owner, 'host("example.com", "loud.example.net")')
    internet = Internet(tmp_path, {})
    async with proxied(internet, hosts=hosts, quiet=["*.example.net"]) as inside:
        async with trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(inside.refusal, "evil.example:443")
        status, told = await inside.refusal("Evil.example.:443")
        assert (status, told["source"], told["guard"]) == (403, "governance", "host")
        assert (await inside.refusal("example.com:8443"))[0] == 403
        assert (await inside.refusal("stats.example.net:443"))[0] == 403
        for odd in ("example.com", "0x7f.1:80", "a@example.com:443", "example.com:0"):
            assert (await inside.refusal(odd))[0] == 400
        assert not internet.looked_up and len(await entries(owner, key)) == 2
        status, told = await inside.refusal("loud.example.net:443")
        assert (status, told["source"]) == (502, "world") and "no connection" in told["error"]
    assert [(r.what, r.flag, times) for r, times in inside.tally.refused.items()] == [
        ("evil.example", "--host evil.example", 21),
        ("example.com:8443", "--host example.com:8443", 1),
    ]


async def test_an_address_that_is_not_public_has_to_be_named(owner, tmp_path, echo):
    key, hosts = await net(owner, 'host("*", "*:81", "10.0.0.5:81", "localhost:5432")')
    names = {"a.test": ["10.0.0.5"], "b.test": [PUBLIC, "10.0.0.6"], "api.test": ["10.0.0.5"]}
    internet = Internet(tmp_path, dict.fromkeys((81, 443, 5432), echo[0]), names)
    async with proxied(internet, hosts=hosts) as inside:
        for to in ("a.test:443", "b.test:81", "10.0.0.6:81", "127.0.0.1:80", "[::ffff:a00:5]:81"):
            assert (await inside.refusal(to))[0] == 403
        assert not internet.connected
        assert [each.flag for each in inside.tally.refused][:2] == [
            "--host 10.0.0.5",
            "--host 10.0.0.6:81",
        ]
        await inside.tunnel("a.test:81")
        await (direct := await inside.stream(5432)).send_all(b"\0ping")
        assert await direct.receive_some() == b"\0ping"
        assert internet.connected == [("10.0.0.5", 81), ("127.0.0.1", 5432)]
    assert "ended" in (await outcome(owner, key))["tunnel"]["cut"]

    # No tunnel leads round a lent API, by its other port or by its address.
    apis = [(await api(owner, base))[1] for base in ("http://api.test:81", "https://example.com")]
    async with proxied(internet, apis, hosts) as inside:
        for to in ("10.0.0.5:81", "a.test:81", "example.com:80"):
            assert "lent" in (await inside.refusal(to))[1]["error"]

    # Nor can a holder reach further by adding a rule.
    named = await lend(owner, (await net(owner, "max_calls(9)"))[0], 'host("10.0.0.5:81")')
    hosts = lent_hosts(owner, named, await owner.describe(named))
    async with proxied(internet, hosts=hosts) as inside:
        assert (await inside.refusal("10.0.0.5:81"))[0] == 403
    assert len(internet.connected) == 2


async def test_plain_http_is_held_to_its_host_too(owner, tmp_path):
    _, hosts = await net(owner, 'host("example.com")')
    with WebServer() as server:
        async with proxied(Internet(tmp_path, {80: server.port}), hosts=hosts) as inside:
            server.script(usual=answer("hi", set_cookie="a=b"))
            for _ in range(2):
                sent = {"proxy-authorization": "x", "authorization": "mine"}
                got = await inside.http.post("http://example.com/a?b", content="up", headers=sent)
                assert (got.text, got.headers["set-cookie"]) == ("hi", "a=b")
            heard = server.heard[1]
            assert (heard.target, heard.body) == ("/a?b", b"up")
            assert sent.keys() & heard.headers.keys() == {"authorization"}
            assert (await inside.http.get("http://other.example/")).json()["guard"] == "host"
            got = await inside.http.get("http://example.com/", headers={"host": "other.example"})
            assert got.status_code == 403

            tunnel = await inside.tunnel("example.com:80")
            ask = b"GET / HTTP/1.1\r\nHost: %s\r\n\r\n"
            assert (await inside.says(ask % b"example.com", stream=tunnel))[2] == b"hi"
            assert (await inside.says(ask % b"other.example", stream=tunnel))[0] == 403
            assert len(server.heard) == 3

            # A server that hangs up between requests is seen to, or the next would be lost.
            server.script(b"HTTP/1.1 204 No Content\r\n\r\n")
            await (tunnel := await inside.tunnel("example.com:80")).send_all(ask % b"example.com")
            assert (await rest_of(tunnel)).startswith(b"HTTP/1.1 204")

            upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
            server.script(b"HTTP/1.1 101 Switching Protocols\r\n" + upgrade + b"frames")
            tunnel = await inside.tunnel("example.com:80")
            await tunnel.send_all(b"GET / HTTP/1.1\r\nHost: example.com\r\n" + upgrade)
            assert (await rest_of(tunnel)).endswith(upgrade + b"frames")


@pytest.fixture
def clock(monkeypatch):
    """The governor's, if it is asked for before `owner`."""
    clock = SimpleNamespace(ahead=timedelta())
    monkeypatch.setattr(vat_process, "clock_in", lambda *_: lambda: datetime.now(UTC) + clock.ahead)
    return clock


@pytest.mark.parametrize("end", ["revoke", "task", "until"])
async def test_the_end_of_a_loan_cuts_its_tunnels(clock, owner, tmp_path, echo, end):
    await owner.set_task("T", is_open=True)
    key, hosts = await net(owner, 'host("example.com:22")', "task(T)", 'until("1h")')
    loan = (await owner.describe(key)).loans[-1].id
    async with proxied(Internet(tmp_path, {22: echo[0]}), hosts=hosts) as inside:
        tunnel = await inside.tunnel("example.com:22")
        if end == "until":
            clock.ahead = timedelta(hours=3)
        else:
            await (owner.revoke(key) if end == "revoke" else owner.set_task("T", is_open=False))
        assert await rest_of(tunnel) == b""
        assert (await outcome(owner, loan))["tunnel"]["cut"].startswith("the loan ended")
        assert (await inside.refusal("example.com:22"))[0] == 403
        await owner.set_task("T", is_open=True)
        assert (await inside.refusal("example.com:22"))[0] == (200 if end == "task" else 403)


async def test_the_owner_is_not_asked_twice(owner, tmp_path):
    _, hosts = await net(owner, 'host("example.com")', "ask()")
    async with proxied(Internet(tmp_path, {}), hosts=hosts) as inside:
        async with trio.open_nursery() as tries:
            for _ in range(3):
                tries.start_soon(inside.refusal, "example.com:443")
            await waiting(owner)
            await owner.refuse((await owner.asks())[0].id, "no")
        assert (await inside.refusal("example.com:443"))[1]["guard"] == "ask"
    assert list(inside.tally.refused.values()) == [4]


async def test_a_list_of_hosts_notes_each_tunnel_first(tmp_path, echo):
    notes, internet = [], Internet(tmp_path, {22: echo[0]})

    async def note(body):
        if body["host"] == "unrecorded.example.com":
            raise Failed("the disk is full")
        notes.append((body, len(internet.connected)))

    async with proxied(internet, hosts=ListedHosts(["*.example.com:22"], note)) as inside:
        assert (await inside.refusal("unrecorded.example.com:22"))[0] == 502
        for _ in range(2):
            assert (await inside.refusal("example.com:22"))[0] == 403
        await inside.tunnel("a.example.com:22")
    assert notes[:2] == [
        ({"host": "example.com", "port": 22, "refused": True}, 0),
        ({"host": "a.example.com", "port": 22}, 0),
    ]
    assert notes[2][0]["tunnel"]["address"] == PUBLIC
    why = "example.com:22 is not an allowed host"
    assert inside.tally.refused == {
        Refusal("example.com:22", "host", why, "--host example.com:22"): 2
    }


async def test_the_owners_own_proxy_is_gone_through(tmp_path, echo, nursery):
    heard = []

    async def corporate(stream):
        heard.append(await stream.receive_some())
        await stream.send_all(
            b"HTTP/1.1 %d X\r\n\r\nbanner" % (403 if b"no." in heard[-1] else 200)
        )

    async def note(_):
        pass

    listeners = await nursery.start(partial(trio.serve_tcp, corporate, 0, host="127.0.0.1"))
    ports = {8080: listeners[0].socket.getsockname()[1], 22: echo[0]}
    settings = {"HTTPS_PROXY": "http://me:p%40ss@corp.test:8080", "no_proxy": ".near.test"}
    internet = Internet(tmp_path, ports, {"lan.test": ["10.0.0.5"], "far.test": []}, **settings)
    async with proxied(internet, hosts=ListedHosts(["*.test:22"], note)) as inside:
        said = await inside.says(b"CONNECT far.test:22 HTTP/1.1\r\nHost: far.test:22\r\n\r\n")
        assert said[2] + await rest_of(inside.last) == b"banner"
        assert heard[0].startswith(b"CONNECT far.test:22 ") and b"bWU6cEBzcw==" in heard[0]
        assert "answered 403" in (await inside.refusal("no.test:22"))[1]["error"]
        assert (await inside.refusal("lan.test:22"))[0] == 403
        await inside.tunnel("a.near.test:22")
    assert internet.connected == [("corp.test", 8080)] * 2 + [(PUBLIC, 22)]
