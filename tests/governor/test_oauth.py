"""Signing in, and using and refreshing tokens, against a real authorization server."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
import trio
from support.oauth_server import CLIENT_SECRET, Browser, OAuthServer, browser
from support.proxied import PUBLIC, Internet, loan_of, proxied
from support.web_server import WebServer, answer
from support.world import failure, thing

from fence.mcp_config.client_variables import Variables
from fence.mcp_config.servers import left_out_of, oauth_client
from fence.owner import making
from fence.sign_in.flow import signed_in, wants_oauth
from fence.sign_in.prompt import deliver
from vats.credentials import Credentials, Secrets
from vats.errors import Failed, FenceError, Uncertain
from vats.oauth import stored
from vats.oauth.bearer import Bearer, SignInNeeded
from vats.oauth.network import OAuthNetwork
from vats.oauth.options import OAuthClient
from vats.oauth.stored import SignIn
from vats.things.options import Shell

NAME = "notes.oauth"


@pytest.fixture
def server():
    with OAuthServer() as server:
        yield server


@pytest.fixture
def secrets(tmp_path):
    return Secrets(tmp_path / "secrets")


def wanted(url, **client):
    return SignIn("notes", url, True, OAuthClient(**client))


async def new(owner, kind, **given):
    asked = making.new_thing(owner, kind, "notes", Shell(Path("/"), {}))
    asked = replace(asked, oauth=Browser(owner.home.secrets))
    await making.make(owner, kind, asked, given)
    return owner.home.keyring.get("notes")


def bearer(server, secrets, later=0):
    return Bearer(NAME, server.url, secrets, Credentials(secrets), lambda: time.time() + later)


def written(home):
    """All that is in the home, but for its secrets."""
    files = [each for each in home.path.rglob("*") if each.is_file()]
    return b"".join(each.read_bytes() for each in files if each.parent.name != "secrets")


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_an_mcp_servers_token_expires_between_two_calls(owner, path, caplog):
    with OAuthServer(path) as server:
        assert await wants_oauth(wanted(server.url), OAuthNetwork(wanted(server.url)))
        notes = await thing(owner, key := await new(owner, "mcp", command=[server.url], oauth=True))
        await notes.call("add", text="one")
        server.expire()
        async with trio.open_nursery() as nursery:
            for text in "abcd":
                nursery.start_soon(partial(notes.call, "add", text=text))
        assert (sorted(server.ran), server.refreshes) == (["a", "b", "c", "d", "one"], 1)

        assert (await notes.call("whoami"))["content"][0]["text"] == f"{{secret:{NAME}}}"
        assert f"bad {{secret:{NAME}}}" in (await failure(notes.call("whoami", fail=True)))["error"]

        server.revoke()
        for _ in range(2):
            assert (await failure(notes.call("add", text="lost")))["error"] == (
                "its owner has to sign in again, with `fence login notes`:"
                " its token could not be refreshed (invalid_grant)"
            )
        secrets = owner.home.secrets
        assert [each.thing for each in stored.ended(secrets, time.time())] == ["notes"]
        stored.save(secrets, NAME, await Browser(secrets).sign_in(wanted(server.url)))
        await notes.call("add", text="back")  # As another client, so in a new session.
        assert server.ran[5:] == ["back"]

        for token in server.access.values():
            token.scopes = ["other"]
        said = (await failure(notes.call("add", text="lost")))["error"]
        assert "`fence login notes --scope 'notes'`: this call needs a scope" in said

        kept = written(owner.home).decode("latin-1") + caplog.text
        assert "whoami" in kept and not any(token in kept for token in server.issued)
        await owner.remove(key)
        assert secrets.names() == []


async def test_the_older_transport_bounds_each_message_and_not_its_stream(owner, monkeypatch):
    for module in ("remote", "transports"):
        monkeypatch.setattr(f"vats.things.mcp.{module}.MAX_MESSAGE_BYTES", 20_000)
    with OAuthServer("/sse") as server:
        notes = await thing(owner, await new(owner, "mcp", command=[server.url], oauth=True))
        for _ in range(3):
            await notes.call("whoami", times=300)
        with pytest.raises(Uncertain):
            await notes.call("whoami", times=3000)
        await notes.call("add", text="in a new session")
        assert server.ran == ["in a new session"]


async def test_a_web_api_and_its_proxy_share_one_sign_in(owner, server, tmp_path):
    owner.home.secrets.put("app", CLIENT_SECRET)
    client_id, redirect_uri = server.register()
    key = await new(
        owner,
        "http",
        url=server.api,
        client_id=client_id,
        client_secret="{secret:app}",
        redirect_uri=redirect_uri,
        authorize_url=f"{server.origin}/authorize",
        token_url=f"{server.origin}/token",
    )
    assert CLIENT_SECRET not in owner.home.secrets.get(NAME)
    assert [token.resource for token in server.access.values()] == [None]
    api, hidden = await thing(owner, key), {"you": f"Bearer {{secret:{NAME}}}"}
    server.expire()
    assert (await api.call("post", path="/pay", body=1))["json"] == hidden
    assert (await api.call("post", path="/half", body=2))["status"] == 401
    assert (server.ran, server.refreshes) == (["POST 1", "POST 2"], 2)

    port = urlsplit(server.origin).port
    _, lent = await loan_of(owner, key, "allow(get, post, put)", 'arg("body", max=9, on=[put])')
    async with proxied(Internet(tmp_path, {port: port}), [lent]) as inside:
        http, url, server.ran[:] = inside.http, f"{server.api}/x", []
        server.expire()
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(http.get, url)
                nursery.start_soon(partial(api.call, "get", path="/x"))
        assert (server.ran, server.refreshes) == (["GET"] * 4, 3)
        server.expire()
        assert (await http.put(url, json=3)).json() == hidden  # Its body was held for the rule.
        server.expire()
        assert [(await http.post(url, json=4)).status_code for _ in range(2)] == [401, 200]
        assert (await http.post(f"{server.api}/half")).status_code == 401
        assert server.ran[4:] == ["PUT 3", "POST 4", "POST"]
        server.revoke()
        assert "`fence login notes`" in (await http.get(url)).json()["error"]
    assert "`fence login notes`" in (await failure(api.call("get", path="/x")))["error"]
    assert not any(token.encode() in written(owner.home) for token in server.issued)

    header = f"Authorization: {stored.header_for(NAME)}"
    with WebServer() as other:
        elsewhere = await thing(owner, await owner.new("http", "other", needs=[other.url, header]))
        assert "goes nowhere else" in (await failure(elsewhere.call("get", path="/")))["error"]
        with pytest.raises(Failed, match="is an OAuth sign-in"):
            await owner.new("http", "third", needs=[other.url, f"X-Key: {{secret:{NAME}}}"])
        assert not other.heard
    await owner.remove(owner.home.keyring.get("other"))
    assert NAME in owner.home.secrets.names()
    await owner.remove(key)
    assert owner.home.secrets.names() == ["app"]


async def test_a_refresh_token_is_spent_once_and_its_successor_kept(server, secrets, monkeypatch):
    stored.save(secrets, NAME, await Browser(secrets).sign_in(wanted(server.url)))
    first = await bearer(server, secrets).header()
    assert server.refreshes == 0

    server.is_down = True
    assert await bearer(server, secrets, later=3590).header() == first  # It is due, and still good.
    with pytest.raises(Failed, match="just now"):
        await bearer(server, secrets, later=3601).header()
    server.is_down = False
    with monkeypatch.context() as patched, pytest.raises(Failed, match="cannot be kept: full"):
        patched.setattr(secrets, "put", lambda *_: (_ for _ in ()).throw(OSError(28, "full")))
        await bearer(server, secrets, later=3601).header()
    assert server.refreshes == 0 and not stored.ended(secrets, time.time())

    token = trio.lowlevel.current_trio_token()
    with trio.CancelScope() as caller:

        async def cancel():
            token.run_sync_soon(caller.cancel)

        server.while_refreshing = cancel
        await bearer(server, secrets, later=3590).header()
    assert caller.cancel_called
    assert stored.load(secrets, NAME).tokens["refresh_token"] in server.refresh

    one = bearer(server, secrets)
    resent = [await one.should_resend(await one.header(), "GET", "") for _ in range(7)]
    assert resent == [True] * 5 + [False] * 2 and server.refreshes == 6

    kept = stored.load(secrets, NAME)
    stored.save(secrets, NAME, replace(kept, tokens=kept.tokens | {"refresh_token": None}))
    assert stored.ended(secrets, time.time() + 3601) and not stored.ended(secrets, time.time())
    with pytest.raises(SignInNeeded, match="its token has expired"):
        await bearer(server, secrets, later=3601).header()
    secrets.put(NAME, "an ordinary secret")
    assert await bearer(server, secrets).header() == "Bearer an ordinary secret"


async def test_an_address_or_a_code_can_be_pasted(server, secrets):
    async def paste(spelt, visit):
        async with browser() as http:
            ended_at = (await http.get(visit.pending.url)).headers["location"]
        for wrong in ("http://127.0.0.1/?code=a&state=b", "http://127.0.0.1/", "two words"):
            assert not await deliver(wrong, visit)
        assert await deliver(spelt(ended_at), visit)

    for spelt in (
        lambda url: f' "{url}" \r\n',
        lambda url: f"\ufeff'{url.removeprefix('http://')}#'",
        lambda url: f" '{parse_qs(urlsplit(url).query)['code'][0]}'\n",
    ):
        found = await Browser(secrets).sign_in(wanted(server.url), partial(paste, spelt))
        assert found.tokens["access_token"] in server.access
    with pytest.raises(Failed, match="invalid_grant"):
        await Browser(secrets).sign_in(wanted(server.url), partial(paste, lambda _: "a-guess"))
    server.denies = True
    with pytest.raises(Failed, match="access was denied"):
        await Browser(secrets).sign_in(wanted(server.url))


async def test_a_given_client_is_used_only_where_the_owner_says_it_is_registered(server, secrets):
    client_id, redirect = server.register()
    client = {"client_id": client_id, "client_secret": CLIENT_SECRET, "redirect_uri": redirect}
    owner = Browser(secrets)
    for given, why in [
        (client, f"add --issuer {server.origin}"),
        ({"client_secret": "x"}, "go with --client-id"),
        (client | {"token_url": server.origin}, "go together"),
        ({"issuer": "nonsense"}, "bad --issuer"),
        ({"issuer": f"{server.origin}/.well-known/x"}, "no OAuth metadata was found for"),
        ({"issuer": "http://auth.example"}, "takes https://"),
        ({"issuer": server.origin, "redirect_uri": "https://a.example/"}, "--redirect-uri is"),
    ]:
        with pytest.raises(FenceError, match=why):
            await owner.sign_in(wanted(server.url, **given))
    assert not owner.visits
    with pytest.raises(Failed, match="check --client-id and its secret"):
        wrong = client | {"client_secret": "wrong"}
        await owner.sign_in(wanted(server.url, **wrong, issuer=server.origin))
    given = wanted(server.url, **client, issuer=server.origin, scope="notes admin")
    assert (await owner.sign_in(given)).tokens["scopes"] == ["notes", "admin"]
    assert list(server.clients) == ["mine"]
    assert (given.client | OAuthClient(scope="x")).client_secret == CLIENT_SECRET
    assert not (given.client | OAuthClient(issuer="https://other.example")).client_secret


async def test_a_server_here_cannot_name_another_port_unless_the_owner_does(server, secrets):
    with WebServer() as other:
        found = {"resource": f"{other.url}/mcp", "authorization_servers": [server.origin]}
        other.usual = answer(found)
        with pytest.raises(Failed, match=f"leads to {server.origin}.*--issuer"):
            await Browser(secrets).sign_in(wanted(found["resource"]))
        assert not server.clients
        assert await Browser(secrets).sign_in(wanted(found["resource"], issuer=server.origin))
        other.usual = answer(status=401, www_authenticate="Bearer")  # It wants an API key.
        assert not await wants_oauth(wanted(other.url), OAuthNetwork(wanted(other.url)))


@pytest.mark.parametrize("place", ["issuer", "authorization", "token", "registration"])
async def test_metadata_leads_only_to_https_at_public_addresses(secrets, place):
    """Nothing here connects: the resolver and the transport are made up."""
    names = {"inner.example": ["10.0.0.5"], "both.example": [PUBLIC, "127.0.0.1"]}
    reached, base = [], "https://auth.example"

    async def resolve(host):
        return names.get(host, [PUBLIC])

    def serve(named, request):
        reached.append(request.url.host)
        assert request.extensions["sni_hostname"] == request.headers["host"]
        ends = {f"{each}_endpoint": base for each in ("authorization", "token", "registration")}
        found = {"issuer": base, "code_challenge_methods_supported": ["S256"]} | ends
        found |= {"resource": "https://mcp.example/", f"{place}_endpoint": named}
        found["authorization_servers"] = [named if place == "issuer" else base]
        return httpx2.Response(200, json=found | {"client_id": "c"})

    class Shown(Exception):
        pass

    async def show(_):
        shown.append(named)
        raise Shown

    shown, good = [], base
    for named in (
        *("https://inner.example", "https://both.example", "https://localhost:8443"),
        *("http://auth.example", "https://127.0.0.1:9", "file:///etc/passwd", "javascript:1", good),
    ):
        asked = wanted("https://mcp.example/")
        network = OAuthNetwork(asked, resolve, partial(httpx2.MockTransport, partial(serve, named)))
        with pytest.raises(Failed):
            await signed_in(asked, secrets, network, show)
    assert shown == [good] and set(reached) == {"mcp.example", PUBLIC}


def test_a_clients_oauth_settings_are_imported():
    known, url = Variables("gemini", {"S": "hush"}, Path("/")), {"url": "https://a.example"}
    claude = {"oauth": {"clientId": "c", "callbackPort": 8080, "scopes": "a b", "other": 1}}
    assert oauth_client(url | claude, known) == OAuthClient(
        "c", scope="a b", redirect_uri="http://localhost:8080/callback"
    )
    assert left_out_of(url | claude, known) == ["these settings are not imported: other"]
    cursor = {"auth": {"CLIENT_ID": "c", "CLIENT_SECRET": "${S}", "scopes": ["a"]}}
    assert oauth_client(url | cursor, known) == OAuthClient("c", "hush", "a")
    gemini = {"clientId": "c", "authorizationUrl": "https://b/a", "tokenUrl": "https://b/t"}
    assert oauth_client(url | {"oauth": gemini}, known).token_url == "https://b/t"
    assert not oauth_client(url | {"oauth": gemini | {"enabled": False}}, known)
    assert oauth_client(url | {"scopes": ["a"]}, known) == OAuthClient(scope="a")
