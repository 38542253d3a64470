"""Lent web APIs, through the proxy."""

import gzip
import hashlib
import json
import threading
import tracemalloc
import zlib
from functools import partial
from urllib.parse import quote

import httpx2
import pytest
import trio
from backports import zstd
from support.proxied import WORLD, Internet, api, entries, loan_of, outcome, proxied
from support.web_apis import KEY, new_api, stored_text, under
from support.web_server import WebServer, answer
from support.world import new_calendar, thing, verdict, waiting

from fence.owner import changing
from fence.owner.lending import lend_as_owner
from vats.errors import FenceError
from vats.proxy.bodies import LEFT_OUT
from vats.rules.catalog import rule_from_text
from vats.tasks import background
from vats.things.http.kind import HttpOptions

BASE = "https://api.example.com/v1"
EVENTS = "text/event-stream"


@pytest.fixture(scope="module")
def _server():
    with WebServer(WORLD.context("api.example.com")) as server:
        yield server


@pytest.fixture
def server(_server):
    _server.script()
    return _server


@pytest.fixture
def internet(tmp_path, server):
    return Internet(tmp_path, {443: server.port})


def guard(response):
    assert (response.status_code, response.headers["fence-source"]) == (403, "governance")
    return response.json()["guard"]


async def test_a_request_gets_the_credential_only_once_it_is_admitted(owner, server, internet):
    rules = "allow(get, post)", 'url("/issues/**")', 'arg("query.state", equals=open, on=[get])'
    key, lent = await api(owner, BASE, *rules, pass_header=["api-version", "x-*"])
    _, files = await api(owner, f"{BASE}/files", header={"authorization": "Bearer {secret:api}"})
    async with proxied(internet, [lent, files]) as inside:
        http = inside.http
        assert guard(await http.delete(f"{BASE}/issues/1")) == "allow"
        assert guard(await http.get(f"{BASE}/issues?state=closed")) == "arg"
        for size in range(5):
            assert guard(await http.post(f"{BASE}/telemetry", content=bytes(size << 17))) == "url"
        assert guard(await http.get("https://api.example.com/v2/issues")) == "proxy"
        assert guard(await http.get(f"{BASE}/issues/%2e%2e%2fadmin?state=open")) == "proxy"
        assert guard(await http.request("TRACE", f"{BASE}/issues")) == "proxy"
        assert guard(await http.request("GET", f"{BASE}/issues", content="x")) == "proxy"
        assert guard(await http.get(f"{BASE}/issues", headers={"host": "b.example"})) == "proxy"
        assert guard(await http.post(f"{BASE}/issues", files={"_method": b"DELETE"})) == "proxy"
        for name in ("_method", "%5FMETHOD", "+.method", "_method[]", "X-HTTP-Method-Override"):
            assert guard(await http.post(f"{BASE}/issues?{name}=DELETE")) == "proxy"
        assert (
            await http.get(f"{BASE}/issues", headers={"upgrade": "websocket"})
        ).status_code == 426
        assert not internet.looked_up and len(await entries(owner, key)) == 3

        back = {
            "set_cookie": "a=b",
            "x_left": f"1 {KEY}",
            "etag": "e",
            "fence_source": "governance",
        }
        server.script(answer({"key": KEY}, 201, retry_after="3", **back))
        dropped = ["Authorization", "Cookie", "Range", "X-HTTP-Method-Override", "X_Api_Key"]
        dropped += ["X-Original-URL", "X-Forwarded-For", "X-Auth-Token", "Other"]
        sent = dict.fromkeys([*dropped, "X-Api-Key", "Api-Version", "X-Trace", "Accept"], "mine")
        got = await http.post(f"{BASE}/issues?a=1;b", content="_method=DELETE", headers=sent)
        assert (got.status_code, got.json()) == (201, {"key": "{secret:api}"})
        assert {*got.headers} == {"content-type", "retry-after", "x-left", "transfer-encoding"}
        assert got.headers["x-left"] == "1 {secret:api}"
        heard = server.heard[0]
        assert (heard.target, heard.body) == ("/v1/issues?a=1%3Bb", b"_method=DELETE")
        assert (heard.headers["x-api-key"], heard.headers["content-type"]) == (
            KEY,
            "application/json",
        )
        mine = {name for name, value in heard.headers.items() if value == "mine"}
        assert mine == {"api-version", "x-trace", "accept"}
        last = (await entries(owner, key))[-1]
        assert json.loads(last.args)["body"] == {LEFT_OUT: "14 bytes, not read"}
        assert json.loads(last.answer)["reply"]["note"].startswith("14 bytes sent, 3")

        await http.put(f"{BASE}/files/a", content="x")
        assert server.heard[-1].headers["authorization"] == f"Bearer {KEY}"
        assert (await http.head(f"{BASE}/issues?state=open")).status_code == 501  # The server's.
        assert (await entries(owner, key))[-1].method == "get"
        assert len(internet.connected) == 2  # One for each thing, kept open.

        del internet.ports[443]
        got = await http.get(f"{BASE}/issues?state=open")
        assert (got.status_code, got.json()["source"]) == (502, "world")
        with WebServer(WORLD.context("b.example")) as impostor:
            internet.ports[443] = impostor.port
            assert "securely" in (await http.get(f"{BASE}/issues?state=open")).json()["error"]
    assert KEY not in stored_text(owner) and b"PRIVATE" not in inside.proxy.certificates
    assert {r.what: n for r, n in inside.tally.refused.items()}[f"POST {BASE}/telemetry"] == 5


async def test_a_base_on_loopback_and_what_is_not_one_plain_request(owner, tmp_path):
    with WebServer() as server:
        _, lent = await api(
            owner, "http://localhost:11434", header={}, pass_header=["authorization"]
        )
        async with proxied(Internet(tmp_path, {11434: server.port}), [lent]) as inside:
            assert inside.proxy.ports == (3128, 11434)
            head = b"POST /chat HTTP/1.1\r\nHost: 127.0.0.1:11434\r\n"
            for odd in (
                head + b"Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
                head + b"Content-Length: 4\r\nContent-Length: 5\r\n\r\n",
                head + b"Transfer-Encoding: gzip, chunked\r\n\r\n",
                head + b"Transfer-Encoding : chunked\r\n\r\n",
                head + b"Host: other\r\n\r\n",
                head + b"X: " + b"x" * 70_000,
                b"OPTIONS * HTTP/1.1\r\nHost: localhost:11434\r\n\r\n",
                b"GET /a b HTTP/1.1\r\nHost: localhost:11434\r\n\r\n",
            ):
                assert (await inside.says(odd, 11434))[0] == 400
            elsewhere = b"GET http://other.example/ HTTP/1.1\r\nHost: other.example\r\n\r\n"
            assert (await inside.says(elsewhere, 11434))[0] == 403 and not server.heard

            stream = await inside.stream(11434)
            more = b"Authorization: mine\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
            await stream.send_all(head + more)
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 100")
            assert (await inside.says(b"{}", stream=stream))[0] == 200
            assert (await inside.says(head + b"\r\n", stream=stream))[0] == 200
            assert [each.body for each in server.heard] == [b"{}", b""]
            assert server.heard[0].headers["authorization"] == "mine"
            assert (await inside.http.get("http://127.0.0.1:11434/tags")).status_code == 200

            server.script(b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
            assert "may have taken effect" in (await inside.says(head + b"\r\n", 11434))[2].decode()
            with pytest.raises(httpx2.RemoteProtocolError):
                await inside.http.get("http://localhost:11434/tags")


async def test_what_was_judged_of_a_body_is_what_is_sent(owner, server, internet):
    rules = 'arg("body.tools.type", one_of=[custom], optional=true)', 'budget("body.cost", 10)'
    key, lent = await api(owner, BASE, *rules)
    form = {"content-type": "application/x-www-form-urlencoded"}
    _, forms = await api(owner, f"{BASE}/forms", 'arg("body.to", equals=me)', header=form)
    async with proxied(internet, [lent, forms]) as inside:

        async def post(data, path="", **headers):
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            return await inside.http.post(BASE + path, content=data, headers=headers)

        talk = {
            "messages": ["word " * 100_000],
            "tools": [{"type": "custom", "doc": "x"}],
            "cost": 1,
        }
        data = json.dumps(talk, indent=1).encode()
        assert (await post(zstd.compress(data), content_encoding="zstd")).status_code == 200
        assert server.heard[0].body == data and "content-encoding" not in server.heard[0].headers
        assert json.loads((await entries(owner, key))[0].args)["body"] == {
            "tools": [{"type": "custom"}],
            "cost": 1,
            LEFT_OUT: f"{len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()}",
        }
        await post(b'{"cost": 1.00000000000000000001}', content_type="text/x; charset=utf-7")
        assert server.heard[1].body == b'{"cost": 1.0}'
        assert server.heard[1].headers["content-type"] == "application/json"

        bad = b'{"cost": 0, "Tools": [{"TYPE": "web_fetch"}]}'
        assert guard(await post(gzip.compress(bad), content_encoding="gzip")) == "arg"
        assert guard(await post(b'{"cost": 9}')) == "budget"
        for unreadable in (
            b'{"cost": 99, "c\\u006fst": 0}',
            '{"cost": 0}'.encode("utf-16"),
            b'{"cost": 0} {"cost": 99}',
            b'{"cost": 1e999}',
            b'{"cost":' + b"[" * 99 + b"]" * 99 + b"}",
            b"cost=0",
        ):
            assert guard(await post(unreadable)) == "proxy"
        for coding, data in {
            "br": b"{}",
            "gzip": gzip.compress(b'{"cost": 0}')[:-4],
            "zstd": zstd.compress(b'{"cost": 0}' + b" " * (33 << 20)),
        }.items():
            assert guard(await post(data, content_encoding=coding)) == "proxy"
        assert guard(await post(b"to=me&to=you", "/forms")) == "arg"
        await post(b"to=me&x=1;to=you", "/forms")
        assert [each.body for each in server.heard[2:]] == [b"to=me&x=1%3Bto%3Dyou"]


async def test_one_that_waits_for_approval_holds_up_no_other(owner, server, internet):
    _, lent = await api(owner, BASE, "ask(post)", "no_repeat(on=[post])")
    async with proxied(internet, [lent]) as inside:
        async with trio.open_nursery() as first:
            first.start_soon(lambda: inside.http.post(BASE, json={"a": [1, 1]}))
            await waiting(owner)
            async with trio.open_nursery() as others:
                for number in range(8):
                    others.start_soon(inside.http.get, f"{BASE}/{number}")
            (ask,) = await owner.asks()
            assert json.loads(ask.args)["body"] == {"a": [1, 1]} and len(server.heard) == 8
            await owner.approve(ask.id)
        assert json.loads(server.heard[8].body) == {"a": [1, 1]}
        assert guard(await inside.http.post(BASE, content=b'{ "a": [1, 1.0] }')) == "no_repeat"


async def test_a_program_that_gives_up_and_tries_again_takes_up_its_ask(owner, server, internet):
    key, lent = await api(owner, BASE, "ask()")
    async with proxied(internet, [lent]) as inside:
        async with background() as impatient:
            impatient.start_soon(inside.http.delete, BASE)
            await waiting(owner)
        while not await entries(owner, key):  # The governor has heard that it left.
            await trio.sleep(0.01)
        (ask,) = await owner.asks()
        await owner.approve(ask.id)
        assert not server.heard and (await inside.http.delete(BASE)).status_code == 200


async def test_a_request_is_a_call_of_its_task(owner, server, internet):
    async def lent(key, *rules):
        terms = [rule_from_text(each, None) for each in ("task(T)", *rules)]
        return await lend_as_owner(owner, key, terms, "")

    await owner.set_task("T", is_open=True)
    web = await owner.new("http", "web", needs=HttpOptions().needs(BASE))
    rules = 'came_from(title, "web.post", on=[add])', 'not_after("web.get", on=[add])'
    calendar = await thing(owner, await lent(await new_calendar(owner), *rules))
    add = partial(verdict, calendar, "add", start="2027-03-01", end="2027-03-02")
    async with proxied(internet, [(await loan_of(owner, await lent(web)))[1]]) as inside:
        server.script(answer({"found": "Dentist", "query": "Mine"}), answer("A page."))
        await inside.http.post(BASE, json={"query": "mine"})
        assert [await add(title="Dentist"), await add(title="Mine")] == ["ok", "came_from"]
        await inside.http.get(BASE)
        assert await add(title="Dentist") == "not_after"


async def test_a_rule_that_reads_answers_gets_them_whole(owner, server, internet):
    rules = "hide(email, on=[get])", 'came_from("body.to", get, fields=[name], on=[post])'
    _, lent = await api(owner, BASE, *rules, pass_header=["range"])
    _, short = await api(owner, f"{BASE}/short", "arg(limit, max=200000)")
    async with proxied(internet, [lent, short]) as inside:
        http, person = inside.http, {"name": "ann", "email": "a@example.com", "key": KEY}
        assert guard(await http.post(BASE, json={"to": "ann"})) == "came_from"
        packed = gzip.compress(json.dumps([person]).encode())
        server.script(answer(packed, type_="text/plain", content_encoding="gzip"))
        got = await http.get(BASE, headers={"range": "bytes=9-", "accept": "text/csv"})
        assert got.json() == [{"name": "ann", "email": None, "key": "{secret:api}"}]
        assert "range" not in server.heard[0].headers and server.heard[0].headers["accept"] == "*/*"
        server.script(answer("data: hi\n\n", type_=EVENTS))
        assert (await http.post(BASE, json={"to": "ann"})).text == "data: hi\n\n"

        server.script(answer(f"{json.dumps(person)}\n" * 2, type_="application/x-ndjson"))
        lines = (await http.get(BASE)).text.splitlines()
        assert [json.loads(each)["email"] for each in lines] == [None, None]
        text = json.dumps(person)
        server.script(
            answer(text[:-5], type_="application/json"),
            answer(b"\0" + text.encode()),
        )
        for _ in range(2):
            got = await http.get(BASE)
            assert got.status_code == 403 and "has to read its answer" in got.json()["error"]
        assert guard(await http.get(f"{BASE}/short")) == "arg"


async def test_hide_holds_for_each_event_as_it_comes(owner, server, internet):
    key, _ = await api(owner, BASE, "hide(email)")
    _, lent = await loan_of(owner, key, 'hide("user.id", location)')
    step = threading.Semaphore(0)
    passed = {
        ('id: 1\ndata: {"em', 'ail": "a@b"}\n', "\n"): 'id: 1\ndata: {"email": null}\n\n',
        ('data: {"user":\r\n', 'data: {"id": 7}}\r\n\r\n'): (
            'data: {"user":\r\ndata: {"id": null}}\r\n\r\n'
        ),
        (f'data: "{{\\"email\\": 1}} {KEY}"\n\n',): (
            'data: "{\\"email\\": null} {secret:api}"\n\n'
        ),
    }

    def events():
        for pieces in [*passed, ("data: ", "x " * 600_000)]:
            step.acquire(timeout=60)
            yield from map(str.encode, pieces)

    server.script(answer(events(), type_=EVENTS, location="/there"))
    async with proxied(internet, [lent]) as inside:
        async with inside.http.stream("POST", BASE) as got:
            chunks = got.aiter_text()
            assert got.headers["content-type"] == EVENTS and "location" not in got.headers
            for expected in passed.values():
                step.release()
                assert await anext(chunks) == expected
            step.release()
            with pytest.raises(httpx2.TransportError):
                await anext(chunks)
        server.script(answer('data: 1\n\ndata: {"email": "a@', type_=EVENTS))
        assert (await inside.http.get(BASE)).text == 'data: 1\n\ndata: {"email": null'


async def test_what_the_proxy_refuses_by_itself_is_noted_once_up_to_a_bound(
    owner, internet, monkeypatch
):
    monkeypatch.setattr("vats.proxy.router._MOST_NOTED", 2)
    notes, (_, lent) = [], await api(owner, BASE, "allow(get)")

    async def note(body):
        notes.append(body)

    async with proxied(internet, [lent], note=note) as inside:
        assert guard(await inside.http.post(BASE)) == "allow" and not notes
        for path, noted in zip("aabc", (1, 1, 2, 2), strict=True):
            assert guard(await inside.http.options(f"{BASE}/{path}?private")) == "proxy"
            assert len(notes) == noted
    assert notes[0]["request"] == f"OPTIONS {BASE}/a" and "takes only GET" in notes[0]["why"]
    assert "later" in notes[1] and inside.tally.refused.total() == 5


async def test_a_refusal_is_repeated_only_for_what_it_was_about(owner, server, internet):
    rules = [
        f'url("https://a.example/**", args=["{arg}"], on=[{method}])'
        for arg, method in (("body.link", "post"), ("query.link", "get"))
    ]
    _, lent = await api(owner, BASE, *rules)
    async with proxied(internet, [lent]) as inside:
        for link, status in (("https://b.example/", 403), ("https://a.example/", 200)):
            assert (await inside.http.post(BASE, json={"link": link})).status_code == status
            assert (await inside.http.get(BASE, params={"link": link})).status_code == status


async def test_events_arrive_as_sent_without_the_secret_until_the_loan_ends(
    owner, server, internet
):
    key, lent = await api(owner, BASE)
    loan, step = (await owner.describe(key)).loans[-1].id, threading.Semaphore(0)

    def events():
        packer = zlib.compressobj(wbits=31)
        for text in ("data: one\n\n", f"data: {KEY[:9]}", f"{KEY[9:]}\n\n", f"data: {KEY[:9]}"):
            step.acquire(timeout=60)
            yield packer.compress(text.encode()) + packer.flush(zlib.Z_SYNC_FLUSH)
        step.acquire(timeout=60)

    server.script(answer(events(), type_=EVENTS, content_encoding="gzip"))
    async with proxied(internet, [lent]) as inside, inside.http.stream("POST", BASE) as got:
        chunks = got.aiter_text()
        for expected in ("data: one\n\n", "data: ", "{secret:api}\n\n", "data: "):
            step.release()
            assert await anext(chunks) == expected
        await owner.revoke(key)
        with pytest.raises(httpx2.TransportError):
            await anext(chunks)
        step.release()
        reply = (await outcome(owner, loan))["reply"]
        assert reply["cut"] and "the loan ended" in reply["note"]


async def test_large_bodies_take_no_more_memory_than_small_ones(owner, tmp_path, nursery):
    piece, count = bytes(1 << 20), 32
    tail = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (count << 20)

    async def sink(stream):
        last = b""
        while not last.endswith(b"\r\n0\r\n\r\n"):
            last = last[-8:] + await stream.receive_some(1 << 20)
        for data in (tail, *[piece] * count):
            await stream.send_all(data)

    async def upload():
        for _ in range(count):
            yield piece

    serving = await nursery.start(partial(trio.serve_tcp, sink, 0, host="127.0.0.1"))
    _, lent = await api(owner, "http://api.example.com", "allow(put)")
    async with proxied(
        Internet(tmp_path, {80: serving[0].socket.getsockname()[1]}), [lent]
    ) as inside:
        await inside.http.get("http://api.example.com")  # For its imports.
        tracemalloc.start()
        try:
            async with inside.http.stream("PUT", "http://api.example.com", content=upload()) as got:
                assert sum([len(each) async for each in got.aiter_raw()]) == count << 20
            assert tracemalloc.get_traced_memory()[1] < 12 << 20
        finally:
            tracemalloc.stop()


async def test_a_credential_may_go_in_the_query_or_the_path(owner, tmp_path):
    owner.home.secrets.put("bot", token := "123456:AAH-dqTcv+CH1vGW")
    with WebServer() as server:
        options = HttpOptions(query={"key": KEY, "v": "2"})
        own = await new_api(owner, *options.needs(f"{server.url}/bot{{secret:bot}}/"))
        key, lent = await loan_of(owner, own, 'url("/send")')
        assert (await owner.describe(key)).base == f"{server.url}/botSECRET/"

        def echo(heard):
            return answer(heard.target, link=f'<{heard.target}&page=2>; rel="next"')

        server.script(usual=echo)
        tenant = await under(owner, key)
        reply = await tenant.call("get", path="send?Key=mine", query={"a": 1})
        again = await tenant.call("get", path=reply["links"]["next"])
        assert reply["text"].startswith("/bot{secret:bot}/send?a=1&key={secret:http-")
        async with proxied(Internet(tmp_path, {server.port: server.port}), [lent]) as inside:
            got = await inside.http.get(f"{server.url}/bot1:mine/send?a=1&k%65y=programs")
            assert got.text == reply["text"] and again["ok"]
        real = f"/bot{token.replace('+', '%2B')}/send?a=1&%skey={quote(KEY, safe='')}&v=2"
        assert server.targets == [real.replace("%s", each) for each in ("", "page=2&", "")]
    kept = stored_text(owner)
    assert not any(each in kept for each in ("dqTcv", "Zq81", "programs", "1:mine"))


async def test_the_options_can_be_changed_and_none_lets_a_header_past_the_rules(owner, tmp_path):
    owner.home.secrets.put("api", KEY)
    await owner.new("http", "it", needs=[BASE, "X-Key: {secret:api}"])

    async def change(**given):
        await changing.carry_out(owner, await changing.plan(owner, "it", given, [], tmp_path, {}))
        return (await changing.options_of(owner, "it"))[1].options

    options = await change(pass_header=[" Api-Version: "], query={"v": "2"})
    assert (options.pass_header, options.query) == (["api-version"], {"v": "2"})
    for name in ("X-HTTP-Method-Override", "x_http_method", "Host", "*", "a: b", "Authorization"):
        with pytest.raises(FenceError, match=r"cannot pass|name alone"):
            await change(pass_header=[name])
    for needs in (["https://{secret:api}.example.com"], ["", "?a=b"], [f"{BASE}/{{secret:none}}"]):
        with pytest.raises(FenceError, match=r"not in its host|with a base URL|no secret none"):
            await new_api(owner, *needs)
