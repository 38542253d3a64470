"""OAuth through the real commands and vats, against a real authorization server."""

import json
import sys
import threading
from zipfile import ZipFile

import httpx2
import pytest
import trio
from support.guides import follow
from support.oauth_server import OAuthServer
from support.world import ROOT, eventually, optional

from vats.sandbox.programs import why_no_isolation

NO_SCREEN = dict.fromkeys(["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"], "")


@pytest.fixture
def screen(tmp_path):
    """A browser whose user agrees to everything."""
    follows = (
        "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
    )
    (browser := tmp_path / "browser").write_text(f"#!{sys.executable} -IS\n{follows}\n")
    browser.chmod(0o700)
    return {"BROWSER": str(browser)}


def test_the_guide_with_a_token_that_expires_between_calls(world, tmp_path, screen):
    with OAuthServer() as server:
        server.expires_after_a_call = True
        places = {"NOTES_URL": server.url, "API_URL": server.api, "ISSUER": server.origin}
        follow("docs/guides/oauth.md", world, tmp_path, screen | places)
        assert (server.ran, server.refreshes) == (["milk", "eggs", "GET", "tea"], 1)
        world.fence("call", "helper", 'add(text="before")')
        world.restart("mcp")
        world.fence("call", "helper", 'add(text="after")')
        assert server.refreshes == 3

        server.revoke()
        guide, asked = (ROOT / "docs/guides/oauth.md").read_text(), len(server.clients)
        assert world.json("call", "helper", 'add(text="x")', status=1)["error"] in guide
        assert world.out("status").splitlines()[-1] in guide
        assert list(world.json("status", "--json")["sign_in"]) == ["notes"]
        assert len(server.clients) == asked

        world.env |= NO_SCREEN
        with world.started("login", "notes") as login:
            url = next(line for line in login.stderr if line.startswith("http")).strip()
            ended_at = httpx2.get(url, trust_env=False).headers["location"]
            said = login.communicate(f"\nhttp://127.0.0.1/other\n '{ended_at}' \n", timeout=60)[1]
            assert login.returncode == 0 and said.count("Paste it again") == 1, said
        world.fence("call", "helper", 'add(text="pasted")')
        assert "sign in" not in world.out("status")

        logs = [each.read_text() for each in world.home.log("mcp").parent.iterdir()]
        seen = "".join([*logs, world.out("ledger", "--json"), world.out("change", "notes")])
        assert not any(token in seen for token in server.issued)
        world.fence("backup", tmp_path / "home.zip")
        kept = [name for name in ZipFile(tmp_path / "home.zip").namelist() if "notes.oauth" in name]
        assert len(kept) == 1 and kept[0].endswith("secrets/notes.oauth")
        world.fence("remove", "notes", "--yes")
        assert "notes.oauth" not in world.home.secrets.names()


def test_a_server_on_the_older_transport_is_imported_and_signed_in_to(world, tmp_path, screen):
    with OAuthServer("/sse") as server:
        entry = {"type": "sse", "url": server.url, "headers": {"X-Team": "blue"}}
        (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"old": entry}}))
        server.gives_no_refresh = True
        assert "no refresh token" in world.fence("new", "mcp", "--from", file, env=screen).stderr
        assert "added one" in world.out("call", "old", 'add(text="one")')


def test_a_vat_and_a_run_do_not_both_spend_a_refresh_token(world, tmp_path, screen):
    optional(not why_no_isolation(), str(why_no_isolation()))
    with OAuthServer() as server:
        world.fence("new", "http", "late", server.api)
        world.fence("login", "late", "--scope", "notes", env=screen)
        world.fence("lend", "late", "--rule", "allow(get)", "--as", "reader")
        server.expire()
        spent, rejected, gate = threading.Event(), [], server.gate

        async def until_both_were_refused():
            spent.set()
            while len(rejected) < 2:
                await trio.sleep(0.01)

        async def refuse(*args, refuse=gate._send_auth_error, **named):
            rejected.append(True)
            await refuse(*args, **named)

        server.while_refreshing, gate._send_auth_error = until_both_were_refused, refuse
        fetch = f"import urllib.request as r; print(r.urlopen('{server.api}/x').read().decode())"
        run = "exec", "--no-folder", "--thing", "api=reader", "--", sys.executable, "-c", fetch
        with world.started(*run, cwd=tmp_path) as program:
            eventually(lambda: spent.is_set() or program.poll() is not None)
            assert "{secret:late.oauth}" in world.out("call", "reader", 'get(path="/x")')
            out, err = program.communicate(timeout=60)
        assert "{secret:late.oauth}" in out, err
        assert (server.refreshes, server.ran) == (1, ["GET", "GET"])
