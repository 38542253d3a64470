"""A web API behind the governor, with real vats and a server of our own."""

import base64
import gzip
import html
import itertools
import json
import zlib
from urllib.parse import quote

import pytest
import trio
from support.proxied import WORLD, Internet, proxied, rest_of
from support.scripted_model import says, writes
from support.web_apis import KEY, new_api, stored_text, under
from support.web_server import WebServer, answer
from support.world import failure, lend, thing, verdict

from fence.owner.proxying import lent_api, lent_hosts
from harness.tools import tools_of
from vats.errors import FenceError

PEOPLE = [
    {"id": n, "user": {"name": f"n{n}", "email": f"{n}@example.com"}, "tags": [{"a": 1, "b": 2}]}
    for n in range(3)
]


@pytest.fixture(scope="module")
def up_flags(model):
    return ["--model", "scripted", "--base-url", model.url]


@pytest.fixture(scope="module")
def running():
    with WebServer() as server:
        yield server


@pytest.fixture
def server(running):
    running.script()
    return running


@pytest.fixture(scope="module")
def key(world, running):
    world.home.secrets.put("token", KEY)
    header = "Authorization: Bearer {secret:token}"
    world.fence("new", "http", "api", f"{running.url}/v1", "--header", header)
    return world.home.keyring.get("api")


@pytest.fixture
async def api(owner, key):
    return await thing(owner, key)


async def test_each_method_sends_its_query_its_body_and_the_credential(api, server):
    query = {"q": "a&b é", "n": 2, "all": True, "tag": ["x", "y"], "none": None}
    reply = await api.call("get", path="/search", query=query)
    assert (reply["status"], reply["ok"], reply["json"], reply["cut"]) == (200, True, {}, False)
    assert server.targets == ["/v1/search?q=a%26b%20%C3%A9&n=2&all=true&tag=x&tag=y"]
    for method in ("post", "put", "patch", "delete"):
        await api.call(method, path="issues/1", body={"title": "é {secret:token}"})
        heard = server.heard[-1]
        assert (heard.method, heard.target) == (method.upper(), "/v1/issues/1")
        assert json.loads(heard.body) == {"title": "é {secret:token}"}
        assert heard.headers["content-type"] == "application/json"
    await api.call("post", path="/ping")
    assert server.heard[-1].headers["content-length"] == "0"
    assert {each.headers["authorization"] for each in server.heard} == {f"Bearer {KEY}"}


async def test_a_body_goes_as_a_form_if_the_owner_says_so(owner, server):
    key = await new_api(owner, server.url, "Content-Type: application/x-www-form-urlencoded")
    await (await thing(owner, key)).call("post", path="/", body={"a[b]": "c&d", "n": 1})
    assert server.heard[0].body == b"a%5Bb%5D=c%26d&n=1"


async def test_bad_arguments_are_explained_and_nothing_is_sent(api, server):
    for args, words in [
        ({"path": "/../admin"}, "leads outside"),
        ({"query": "a=1"}, "query is an object"),
        ({"query": {"a": {"b": 1}}}, "cannot be nested"),
        ({"query": {"a": "x" * 8000}}, "8,000 characters"),
        ({"fields": ["a..b"]}, "dotted names"),
        ({"limit": 1_000_001}, "at most 1,000,000"),
        ({"body": "x" * 5_000_000}, "at most 5,000,000"),
    ]:
        assert words in (await failure(api.call("post", **{"path": "/x"} | args)))["error"]
    assert not server.heard


async def test_an_error_status_is_an_answer_with_all_its_fields(api, server):
    server.script(answer({"message": "no such issue"}, 404))
    reply = await api.call("get", path="/issues/9", fields=["id"])
    assert (reply["status"], reply["ok"]) == (404, False)
    assert reply["json"] == {"message": "no such issue"}


async def test_fields_are_kept_through_lists_before_the_limit_counts(api, server):
    server.script(answer({"total": 3, "pad": "x" * 200_000, "items": PEOPLE}))
    fields = ["total", "items.user.name", "items.tags.b", "items.nothing"]
    reply = await api.call("get", path="/", fields=fields, limit=200)
    items = [{"user": {"name": f"n{n}"}, "tags": [{"b": 2}]} for n in range(3)]
    assert reply["json"] == {"total": 3, "items": items} and not reply["cut"]


async def test_paging_links_can_be_followed_and_cookies_are_neither_shown_nor_kept(api, server):
    link = f'<{server.url}/v1/issues?page=2&x>; rel="next", </v1/issues?page=9>; rel="last"'
    server.script(answer([], link=link, set_cookie="id=1", x_ratelimit_remaining=4, x_other=1))
    reply = await api.call("get", path="/issues")
    assert reply["headers"].keys() == {"link", "content-type", "x-ratelimit-remaining"}
    assert reply["links"]["last"] == f"{server.url}/v1/issues?page=9"
    await api.call("get", path=reply["links"]["next"], query={"n": 5})
    assert server.targets[1] == "/v1/issues?page=2&x&n=5"
    assert "cookie" not in server.heard[1].headers


async def test_a_redirect_is_not_followed_and_another_origin_gets_no_credential(api, server):
    with WebServer() as other:
        for method, status in [("get", 302), ("post", 307)]:
            server.script(answer(status=status, location=f"{other.url}/v1/x"))
            reply = await api.call(method, path="/moved")
            assert reply["status"] == status and "not followed" in reply["note"]
            refused = await failure(api.call(method, path=reply["links"]["location"]))
            assert "leads outside" in refused["error"]
        assert not other.heard


async def test_following_a_redirect_is_a_call_that_the_url_rule_judges(owner, key, server):
    api = await under(owner, key, f'url("{server.url}/v1/issues/**")')
    server.script(answer(status=301, location="../admin"))
    location = (await api.call("get", path="/issues/1"))["links"]["location"]
    for path in (location, "/admin", "/issues/%2e%2e/admin", "/issues/..%2Fadmin"):
        assert await verdict(api, "get", path=path) == "url"
    assert server.targets == ["/v1/issues/1"]
    with pytest.raises(FenceError, match="fits nothing under"):
        await lend(owner, key, 'url("https://api.example.com/**")')


async def test_a_query_in_the_path_does_not_get_round_a_rule(owner, key, server):
    api = await under(owner, key, 'arg("query.state", one_of=[open, ""])')
    for path, query, wanted in [
        ("/x?state=closed", None, "arg"),
        ("/x?st%61te=closed", {"page": 1}, "arg"),
        ("/x?state=open&state=closed", None, "arg"),
        ("/x?state=closed", {"state": "open"}, "failed"),
        ("/x?state=open&a=1;state=closed", None, "ok"),
    ]:
        assert await verdict(api, "get", path=path, query=query) == wanted
    assert server.targets == ["/v1/x?state=open&a=1%3Bstate=closed"]


async def test_rules_reach_the_body_and_only_get_reads(owner, key, server):
    api = await under(owner, key, 'arg("body.title", max_length=3, on=[post])')
    assert await verdict(api, "post", path="/", body={"title": "long"}) == "arg"
    assert await verdict(api, "post", path="/", body={"title": "ok"}) == "ok"
    api = await under(owner, key, "read_only()")
    verdicts = [await verdict(api, method, path="/") for method in api.interface.methods]
    assert verdicts == ["ok", *["read_only"] * 4]


async def test_json_never_comes_as_text_where_hide_would_miss_it(owner, key, server):
    api, text = await under(owner, key, "hide(email)"), json.dumps(PEOPLE)
    server.script(answer(PEOPLE))
    assert (await api.call("get", path="/"))["json"][2]["user"] == {"name": "n2", "email": None}
    for given in [
        answer(PEOPLE * 100),
        answer(PEOPLE, 500),
        answer("\ufeff " + text, type_="text/html"),
        answer(text.encode("utf-16")),
        answer(text[:-9], type_="application/json"),
        answer(")]}'\n" + text, type_="application/json"),
        answer("\n".join(map(json.dumps, PEOPLE)), type_="application/x-ndjson"),
        answer({"inner": text}),
    ]:
        server.script(usual=given)
        for limit in (70, 100_000):
            reply = await api.call("get", path="/", limit=limit, readable=False)
            assert "@example" not in json.dumps(reply) and (reply["json"] or reply["cut"])


async def test_json_that_no_message_could_carry_is_still_answered(api, server):
    for text, wanted in [
        ('[NaN, 1e999, "\\ud800"]', ["NaN", "1e999", "?"]),
        ("null", None),
    ]:
        server.script(answer(text, type_="application/json"))
        assert (await api.call("get", path="/"))["json"] == wanted
    for text in ["[" * 100 + "]" * 100, "[" * 200_000, "[" + "0," * 300_000 + "0]"]:
        server.script(answer(text, type_="application/json"))
        assert (await api.call("get", path="/", limit=150_000))["cut"]


async def test_text_that_only_starts_like_json_is_text(api, server):
    server.script(answer(text := '[![badge](b.svg)](b)\nSet {"a": 1}.'))
    assert (await api.call("get", path="/README.md"))["text"] == text


async def test_a_page_comes_as_readable_text(api, server):
    page = "<script>track()</script><h1>Café</h1><form><p>See <a href='b'>this</a>.</form>"
    server.script(usual=answer(page.encode("latin-1"), type_="text/html; charset=ISO-8859-1"))
    text = (await api.call("get", path="/docs/a"))["text"]
    assert text == f"# Café\n\nSee [this]({server.url}/v1/docs/b).\n"
    assert (await api.call("get", path="/docs/a", readable=False))["text"] == page


async def test_text_is_cut_at_a_whole_character_and_binary_is_left_out(api, server):
    server.script(answer("é" * 9000), answer(bytes(range(256))), answer("x", type_="image/png"))
    reply = await api.call("get", path="/", limit=5)
    assert (reply["text"], reply["cut"]) == ("éé", True) and "raise limit" in reply["note"]
    for _ in range(2):
        reply = await api.call("get", path="/")
        assert (reply["text"], reply["cut"]) == ("", True) and "binary" in reply["note"]


async def test_a_bomb_and_an_endless_body_give_bounded_answers(api, server):
    squeezer = zlib.compressobj(wbits=31)
    start, block = (
        squeezer.compress(b"a" * 2**20) + squeezer.flush(zlib.Z_FULL_FLUSH) for _ in "12"
    )
    bomb = start + block * 2000  # Of 2 GB.
    nothing = start[:10] + b"\0\0\0\xff\xff" * 2_000_000  # Empty blocks, which inflate to nothing.
    for body, type_, coding, text, words in [
        (gzip.compress(b"fine"), None, "gzip", "fine", ""),
        (gzip.compress(zlib.compress(b"fine")), None, "deflate, GZIP", "fine", ""),
        (bomb, None, "gzip", "a" * 10, "raise limit"),
        (gzip.compress(gzip.compress(bomb)), None, "gzip, gzip, gzip", "a" * 10, "raise limit"),
        (gzip.compress(nothing, 1), None, "gzip, gzip", "", "5,000,000 bytes"),
        (gzip.compress(b"") * 9000, None, "gzip", "", "damaged"),
        (gzip.compress(b"fine")[:-4], None, "gzip", "", "damaged"),
        (bomb, None, "gzip, " * 9, "", "not asked for"),
        (b"x", None, "br", "", "not asked for"),
        (itertools.repeat(b"a" * 65536), None, "", "a" * 10, "raise limit"),
        (itertools.repeat(b'{"a": 1}\n' * 9999), "application/json", "", "", "5,000,000 bytes"),
    ]:
        server.script(answer(body, type_=type_, content_encoding=coding))
        reply = await api.call("get", path="/", limit=10)
        assert reply["text"] == text and words in reply["note"] and reply["cut"] == bool(words)


async def test_other_calls_are_answered_while_a_server_hangs(owner, api, server):
    server.script(server.hang)
    hung = api.send("post", {"path": "/hang"})
    while not server.heard:
        await trio.sleep(0.01)
    assert (await api.call("get", path="/"))["ok"]
    assert await verdict(await thing(owner, owner.home.keyring.get("mower")), "where") == "ok"
    server.released.set()
    assert (await hung.wait())["reply"]["text"] == "at last"


async def test_each_request_is_in_the_ledger_before_it_is_sent_and_then_its_answer(
    world, api, server
):
    def look(_heard):
        return answer({"recorded": f"POST {server.url}/v1/noted?a=1" in stored_text(world)}, 201)

    server.script(look)
    await api.call("post", path="/noted", query={"a": 1}, body=[7])
    request, answered = [e for e in world.ledger("--all") if e["kind"] == "note"][-2:]
    assert request["thing"] == "api"
    assert json.loads(request["args"]["text"]) == {
        "request": f"POST {server.url}/v1/noted?a=1",
        "headers": {"authorization": "Bearer {secret:token}"},
        "bytes": 3,
        "body": "[7]",
    }
    wanted = {"answer": request["seq"], "status": 201, "body": '{"recorded": true}'}
    assert json.loads(answered["args"]["text"]).items() >= wanted.items()


async def test_notes_are_in_the_record_of_the_loan_and_the_task_that_caused_them(
    world, owner, key, server
):
    world.fence("task", "open", "noted")
    parent = await lend(owner, key, "task(noted)")
    mine, other = await under(owner, parent, "hide(email)"), await under(owner, key, "hide(id)")
    server.script(answer({}), answer({}), b"")
    await other.call("get", path="/other")
    loan = world.ledger("--last", "1")[0]["loan"]
    await mine.call("get", path="/mine", loan=loan)  # Only the governor says whose call it is.
    await failure(mine.call("post", path="/dropped"))

    def requests(entries):
        notes = [json.loads(each["args"]["text"]) for each in entries if each["kind"] == "note"]
        return [each.get("request", "answer").rpartition("/")[2] for each in notes]

    of_task = world.ledger("--all", "--task", "noted")
    assert requests(of_task) == ["mine", "answer", "dropped", "answer"]
    assert [each["outcome"] for each in of_task if each["kind"] == "call"] == ["ok", "unknown"]
    assert requests(world.ledger("--all", "--loan", loan)) == ["other", "answer"]
    assert "owner" not in world.out("ledger", "--all", "--loan", loan)


async def test_a_tool_says_which_api_it_is_and_needs_its_path(owner, key, server):
    delete = tools_of({"api": await owner.describe(key)})["api_delete"]
    assert f"Its base URL is {server.url}/v1" in delete.description
    assert delete.input_schema["required"] == ["path"]
    assert "loan" not in delete.input_schema["properties"]


async def test_an_echoed_key_is_in_no_result_ledger_body_or_model_request(
    world, api, server, model
):
    spellings = [
        KEY,
        quote(KEY, safe=""),
        html.escape(KEY),
        base64.b64encode(KEY.encode()).decode(),
    ]
    escaped = "".join(f"\\u{ord(each):04x}" for each in KEY)
    echoes = [
        lambda heard: answer({KEY: heard.headers}, 401, location=f"/?k={spellings[1]}"),
        answer(" ".join([*spellings, KEY.replace("=", "\\u003d").replace("&", "\\u0026")])),
        answer(f'{{"key": "{escaped}"}}', link=f"<{KEY}>; rel=next", x_request_id=KEY),
        answer("".join(f"&#{ord(each)};" for each in KEY), type_="text/html"),
        answer(gzip.compress(KEY.encode("utf-16")), content_encoding="gzip"),
    ]
    server.script(*echoes, f"{KEY}\r\n\r\n".encode())
    results = [await api.call("get", path="/echo") for _ in echoes]
    assert all("{secret:token}" in json.dumps([r["json"], r["text"]]) for r in results)
    results.append(await failure(api.call("post", path="/echo")))
    # Cut by the limit, and then by the server, in the middle of the key.
    server.script(
        answer("x" * 5000 + KEY),
        f"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{KEY[:-3]}".encode(),
    )
    results += [await api.call("get", path="/echo", limit=5012) for _ in range(2)]
    server.script(echoes[0])
    model.script(writes('print(api.get("/echo", query={"a": 1}).json)'), says("Done."))
    await trio.to_thread.run_sync(world.fence, "chat", "--thing", "api=api", "Look.")
    assert "Bearer {secret:token}" in model.last_heard()
    assert f"Its base URL is {server.url}/v1" in model.requests[0]["messages"][0]["content"]
    everything = json.dumps([results, model.requests]) + stored_text(world)
    assert "Bearer {secret:token}" in stored_text(world)
    for trace in ("sk-Zq81", "Xv0Pm3Ty", spellings[3][:12], "u0073\\"):
        assert trace not in everything


async def test_a_secret_is_read_at_each_call(world, owner, server):
    world.home.secrets.put("changing", "first-value")
    api = await thing(owner, await new_api(owner, server.url, "X-Key: {secret:changing}"))
    await api.call("get", path="/")
    world.home.secrets.put("changing", "second-value")
    server.script(lambda heard: answer(f"first-value {heard.headers['x-key']}"))
    assert (await api.call("get", path="/"))["text"] == "{secret:changing} {secret:changing}"
    assert server.heard[0].headers["x-key"] == "second-value"
    world.home.secrets.put("changing", "third\r\nX-Other: value")
    error = (await failure(api.call("get", path="/")))["error"]
    assert "not one line" in error and "third" not in error
    world.home.secrets.remove("changing")
    assert "no secret changing" in (await failure(api.call("get", path="/")))["error"]


async def test_a_typed_credential_becomes_a_secret_that_goes_with_its_thing(world, owner, server):
    before = world.home.secrets.names()
    headers = ["Authorization: Bot typed-one", "Cookie: a=typed-two; b=typed-three"]
    headers += ["X-Mine: typed-4444444444444", " X-Api-Version : 2027-01-01\r\n"]
    done = world.fence("new", "http", "typed", server.url, *(f"-H{each}" for each in headers))
    assert done.stderr.count("is now the secret") == 4 and "typed-" not in done.stderr
    server.script(lambda heard: answer([heard.headers, "typed-one", "typed-three"]))
    reply = await (await thing(owner, key := world.home.keyring.get("typed"))).call("get", path="")
    assert server.heard[0].headers["cookie"] == "a=typed-two; b=typed-three"
    assert reply["json"][0]["x-api-version"] == "2027-01-01"
    assert "typed-" not in json.dumps(reply) + stored_text(world)
    await owner.remove(key)
    assert world.home.secrets.names() == before


async def test_a_thing_that_could_not_work_is_not_made(world, owner, server):
    for needs, words in [
        ([server.url, "X-Key: {secret:absent}"], "`fence secret set absent`"),
        ([server.url, "Bearer private"], "a header is one line"),
        ([server.url, "A: private\r\nB: c"], "a header is one line"),
        ([server.url, "Host: private"], "sets host itself"),
        ([server.url, "A: private", "a: b"], "given twice"),
        ([f"{server.url}/?key=private"], "goes in a header"),
        ([server.url.replace("//", "//me:private@")], "user name"),
        (["api.example.com"], "starts with https://"),
        (["", "Authorization: private"], "every host"),
        (["", "User-Agent: {secret:token}"], "every host"),
    ]:
        error = (await failure(new_api(owner, *needs)))["error"]
        assert words in error and "private" not in error
    assert "URL is empty" in world.fence("new", "http", "empty", "", status=2).stderr


async def test_the_public_web_only_reads_and_does_not_reach_this_machine(owner, server):
    web = await thing(owner, await new_api(owner))
    assert list(web.interface.methods) == ["get"]
    assert "not on the public web" in (await failure(web.call("get", path=server.url)))["error"]
    assert not server.heard


async def test_curl_is_governed_by_way_of_the_proxy_and_cut_off_while_there_is_no_governor(
    world, owner, tmp_path
):
    base = "https://api.example.com/v1"
    flags = "--query", f"key={KEY}", "--pass-header", "api-version"
    world.fence("new", "http", "proxied", base, *flags)
    world.fence("new", "net", "internet")
    world.fence("lend", "proxied", "-r", 'arg("body.model", equals=small)', "--as", "model")
    world.fence("lend", "internet", "-r", 'host("api.example.com:22")', "--as", "ssh")
    model, ssh = map(world.home.keyring.get, ("model", "ssh"))
    apis = [await lent_api(owner, "model", model, await owner.describe(model))]
    hosts = lent_hosts(owner, ssh, await owner.describe(ssh))
    with WebServer(WORLD.context("api.example.com")) as server, WebServer() as silent:
        internet = Internet(tmp_path, {443: server.port, 22: silent.port})
        async with proxied(internet, apis, hosts) as inside:
            (trusted := tmp_path / "inside.pem").write_bytes(inside.proxy.certificates)
            variables = {
                name: value.replace(":3128", f":{inside.ports[3128]}")
                for name, value in inside.proxy.variables(str(trusted)).items()
            }

            async def curl(model):
                command = [
                    "curl",
                    "-sS",
                    base,
                    "-H",
                    "Api-Version: 2",
                    "-d",
                    f'{{"model": "{model}"}}',
                ]
                done = await trio.run_process(command, env=variables, capture_stdout=True)
                return json.loads(done.stdout)

            server.script(usual=lambda heard: answer([heard.target, heard.headers["api-version"]]))
            assert (await curl("large"))["guard"] == "arg" and not server.heard
            target, version = await curl("small")
            assert target.startswith("/v1?key={secret:") and version == "2"

            tunnel = await inside.tunnel("api.example.com:22")
            await trio.to_thread.run_sync(world.restart, "governor")
            assert await rest_of(tunnel) == b""
            while isinstance(said := await curl("small"), dict):
                assert said["source"] == "world"
            await inside.tunnel("api.example.com:22")
    assert "Zq81" in server.targets[-1] and "Zq81" not in stored_text(world)
