"""Servers and jobs in each jail: what stored ones reach, their hosts, and the watch over them."""

import json
import os
import shlex
import shutil
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from support import shell_server
from support.folders import Lent, plant
from support.world import failure, optional, thing

from fence.owner import changing
from vats.credentials import Secrets
from vats.errors import Disconnected, Failed, FenceError, UsageError
from vats.files import private_folder
from vats.sandbox.programs import why_no_isolation, why_no_jail
from vats.things import jailing
from vats.things.folder.folders import Folders
from vats.things.host_option import chosen_hosts
from vats.things.mcp.record import Jail, by_command
from vats.things.mcp.servers import Servers
from vats.things.options import Shell

SERVER = [sys.executable, "-S", shell_server.__file__]
NO_ENV = [{"patterns": [], "excluded": [".env"]}]


def python(code):
    return shlex.join([sys.executable, "-Sc", code])


def get(port, *, by_proxy=False):
    """A command that prints a page from a port of this machine."""
    to = "int(os.environ['HTTP_PROXY'].split(':')[2])" if by_proxy else port
    return python(
        f"import os, socket, sys; s = socket.create_connection(('127.0.0.1', {to}));"
        f"s.sendall(b'GET {f'http://127.0.0.1:{port}' * by_proxy}/ HTTP/1.1\\r\\n"
        f"Host: 127.0.0.1:{port}\\r\\nConnection: close\\r\\n\\r\\n');"
        "page = s.makefile().read(); sys.exit(print(page) or 'hello' not in page)"
    )


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hits.append(self.server.look())
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<p>hello</p><script>document.write(6 * 7 + '!')</script>")

    def log_message(self, *_):
        pass


@pytest.fixture
def sites():
    made = [ThreadingHTTPServer(("127.0.0.1", 0), Site) for _ in range(2)]
    for site in made:
        site.hits, site.look = [], lambda: None
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
    yield made
    for site in made:
        site.shutdown()
        site.server_close()


@pytest.fixture(autouse=True)
def jails():
    optional(not why_no_jail(), why_no_jail())
    optional(not why_no_isolation(), str(why_no_isolation()))


@pytest.fixture(params=["bubblewrap", "landlock"])
def jail(request, monkeypatch):
    if request.param == "landlock":
        monkeypatch.setattr(jailing, "why_no_isolation", lambda: "it is missing: install it")
    return request.param


class Journal(list):
    async def call(self, method, kind, body, loans=()):
        self.append(json.loads(body))


def stored_server(tmp_path, nursery, **more):
    """From a record as the first release wrote it. Gives a way to call it, and its notes."""
    home = private_folder(tmp_path / "outer/home")
    plant(home, {"key": "swordfish"})
    takes = {"type": "object", "properties": {"command": {"type": "string"}}}
    record = {"title": "s", "url": "", "command": SERVER, "settings": {}, "cwd": "/"}
    record |= {"jailed": True, "read": [], "write": [], "net": False, "instructions": ""}
    record["tools"] = {"sh": {"inputSchema": takes}}
    plant(home, {"mcp/s.json": json.dumps(record | more, default=str)})
    served = Servers(home / "mcp", Secrets(home / "secrets"), (home,), 60, nursery).find("s")
    served.take_journal(journal := Journal())

    async def sh(command):
        results = await served.handler(served.interface.methods["sh"], {"command": command})
        return results["content"][0]["text"]

    return sh, journal


async def finished(folder, name, scopes=()):
    run = await folder.start(name, None, scopes)
    while (result := await folder.result(run, 20))["state"] == "running":
        pass
    return result


def notes(world, name):
    entries = world.ledger("--all")
    return [
        json.loads(e["args"]["text"]) for e in entries if e["kind"] == "note" and e["thing"] == name
    ]


@pytest.fixture
def shown():
    """In /tmp, where the jail's own, if it could be written, would let a named pipe be too."""
    with TemporaryDirectory(dir="/tmp") as folder:
        yield plant(Path(folder).resolve(), {"a": "shown"})


async def test_a_stored_server_reaches_no_more_and_is_watched(
    jail, tmp_path, nursery, sites, shown
):
    desk = plant(tmp_path / "desk", {"a": "desk"})
    plant(tmp_path, {"canary": "swordfish"})
    os.mkfifo(shown / "pipe")
    sh, journal = stored_server(tmp_path, nursery, read=[shown], write=[desk])
    assert await sh(f"cat {shown}/a {desk}/a; touch {desk}/b") == "showndesk"
    assert await sh('echo mine > "$TMPDIR/a"; cat "$TMPDIR/a"') == "mine\n"
    assert bool(await sh("echo $HTTPS_PROXY | tr -d '\n'")) == (jail == "bubblewrap")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(desk / "socket"))
        listener.listen()
        for command in [
            f"cat {tmp_path}/canary",
            f"cat {tmp_path}/outer/home/key",
            f"cat /proc/{os.getpid()}/environ",
            f"touch {shown}/b",
            f"exec 3<> {shown}/pipe",
            python(f"import socket; socket.socket(socket.AF_UNIX).connect('{desk}/socket')"),
            get(sites[0].server_port),
            get(sites[0].server_port, by_proxy=True),
        ]:
            assert await sh(f"({command}) > /dev/null 2>&1 || echo no") == "no\n", command
    assert not sites[0].hits
    why = "it had over 256 processes"
    stopped = await failure(sh("for n in $(seq 300); do sleep 99 & done; wait"))
    assert f"the server was stopped: {why}" in stopped["error"]
    assert await sh("echo again") == "again\n" and {"stopped": why} in journal


async def test_grants_that_only_landlock_keeps_to_stay_there(tmp_path, nursery, monkeypatch):
    sh, _ = stored_server(tmp_path, nursery, write=[plant(tmp_path / "outer", {"a": "seen"})])
    assert await sh(f"cat {tmp_path}/outer/a") == "seen"
    for command in (f"ls {tmp_path}/outer", f"touch {tmp_path}/outer/.profile"):
        assert "Permission denied" in (await failure(sh(command)))["error"]
    sh, _ = stored_server(tmp_path, nursery, read=["/dev"])
    assert await sh("ls -d /dev/null") == "/dev/null\n"
    monkeypatch.setattr("vats.sandbox.running._landlock_abi", lambda: 1)
    sh, _ = stored_server(tmp_path, nursery)
    assert await sh("echo no $HTTPS_PROXY") == "no\n"


async def test_a_stored_job_loses_sight_of_what_its_caller_hides(jail, tmp_path, nursery):
    files = {".env": "swordfish", "a": "copied", "src/b": "in place", "src/.env": "swordfish"}
    top = plant(tmp_path / "top", files)
    (top / "near").symlink_to(".env")
    (top / "far").symlink_to(top / "src/.env")
    job = f"cat a {top}/src/b; echo new > a; touch {top}/src/c; cat .env near far {top}/src/.env"
    spec = {"shown": "t", "command": ["/bin/sh", "-c", job], "environment": {}, "copied": [""]}
    spec |= {"in_place": [str(top / "src")], "seconds": 60, "unjailed": False}
    record = {"top": str(top), "write_git": False, "jobs": {"t": spec}}
    records = plant(tmp_path / "records", {"f.json": json.dumps(record)})
    folder = Folders(records, [records], nursery).find("f").target
    output = (await finished(folder, "t", NO_ENV))["output"]
    assert output.startswith("copiedin place") and "swordfish" not in output
    assert (await finished(folder, "t"))["output"].count("swordfish") == 4
    assert (top / "a").read_text() == "copied" and not (top / "src/c").exists()


async def test_hosts_without_bubblewrap_fail_closed_with_the_fix(tmp_path, nursery, monkeypatch):
    monkeypatch.setattr(jailing, "why_no_isolation", lambda: "it is missing: install it")
    hosts = chosen_hosts(["localhost:9"], Shell(tmp_path, {}))
    with pytest.raises(FenceError, match=r"^--host needs bubblewrap's jail, .* install it$"):
        by_command("s", SERVER, Jail(hosts=hosts), tmp_path, "")
    terms = json.dumps({"jobs": {"t": ["true"]}, "hosts": hosts.names})
    with pytest.raises(Failed, match=r"install it$"):
        Folders(private_folder(tmp_path / "r"), [], nursery).make("f", [str(tmp_path), terms])
    monkeypatch.setattr("vats.sandbox.bubblewrap.found", lambda: None)  # After it was made.
    sh, _ = stored_server(tmp_path, nursery, hosts=hosts.names)
    assert "apt install bubblewrap" in (await failure(sh("true")))["error"]
    for more in ({"net": True}, {"unjailed": True}):
        with pytest.raises(UsageError, match="does not go with --host"):
            by_command("s", SERVER, Jail(hosts=hosts, **more), tmp_path, "")


async def test_a_tunnel_opens_only_once_it_is_on_record(tmp_path, nursery, sites):
    port = sites[0].server_port
    sh, journal = stored_server(tmp_path, nursery, hosts=[f"127.0.0.1:{port}"])
    sites[0].look = lambda: list(journal)
    assert "hello" in await sh(get(port))
    assert sites[0].hits == [[{"host": "127.0.0.1", "port": port}]]

    async def full(*_, **__):
        raise Failed("the ledger cannot be written")

    journal.call = full
    await failure(sh(get(port)))
    assert len(sites[0].hits) == 1

    async def gone(*_, **__):
        raise Disconnected("the governor has restarted")

    journal.call, waiting = gone, tmp_path / "outer/home/mcp/s.notes"
    sites[0].look = waiting.read_text
    assert "hello" in await sh(get(port))
    assert json.loads(sites[0].hits[1].splitlines()[-1])["port"] == port


async def test_a_server_has_hosts_from_its_start_and_is_given_more(world, owner, sites):
    first, second = (site.server_port for site in sites)
    refused = world.fence("new", "mcp", "s", "--", *SERVER, get(first, by_proxy=True), status=1)
    assert f"add --host 127.0.0.1:{first}" in refused.stderr and not sites[0].hits
    world.fence("new", "mcp", "s", "--host", f"localhost:{first}", "--", *SERVER, get(first))
    server = await thing(owner, world.home.keyring.get("s"))
    error = (await failure(server.call("sh", command=get(second, by_proxy=True))))["error"]
    assert f"add --host 127.0.0.1:{second}" in error and not sites[1].hits
    assert "--host" not in (await failure(server.call("sh", command="false")))["error"]
    index = {"PIP_INDEX_URL": f"http://127.0.0.1:{second}/simple", "PIP_CONFIG_FILE": os.devnull}
    planned = await changing.plan(
        owner, "s", {"host": ["pypi"]}, [], Path.cwd(), index | {"HOME": "/nonexistent"}
    )
    await changing.carry_out(owner, planned)
    answer = await server.call("sh", command=f"echo $PIP_INDEX_URL; {get(second)}")
    assert answer["content"][0]["text"].startswith(index["PIP_INDEX_URL"])
    assert (await owner.details(planned.key)).options.host[0] == f"127.0.0.1:{first}"
    noted = notes(world, "s")
    assert {"host": "127.0.0.1", "port": first, "earlier": True} in noted
    assert {"host": "127.0.0.1", "port": second, "refused": True} in noted
    assert {"host": "127.0.0.1", "port": second} in noted


async def test_a_job_has_hosts_and_chromium_runs_in_it(world, owner, sites, tmp_path):
    optional(chromium := shutil.which("chromium-headless-shell"), "install Chromium")
    first, second = (site.server_port for site in sites)
    flags = "--no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    jobs = [f"look={chromium} {flags} http://127.0.0.1:{first}/"]
    jobs += [f"other={get(second, by_proxy=True)}"]
    made = world.fence(
        "new",
        "folder",
        "f",
        tmp_path,
        "--host",
        f"localhost:{first}",
        *(f"--job={j}" for j in jobs),
    )
    assert f"can send what a run sees to 127.0.0.1:{first}" in made.stderr
    key = world.home.keyring.get("f")
    folder = await Lent(owner, key, await thing(owner, key), tmp_path).under("max_calls(99)")
    assert "42!" in (await folder.run("look"))["output"]
    last = (await folder.run("other"))["output"].splitlines()[-1]
    assert last.endswith(f"its owner can add --host 127.0.0.1:{second}]") and not sites[1].hits
    moved = {"host": [f"127.0.0.1:{second}"]}, [f"host=localhost:{first}"]
    await changing.carry_out(owner, await changing.plan(owner, "f", *moved, tmp_path, os.environ))
    assert (await folder.run("other"))["status"] == 0
    assert (await owner.details(key)).options.host == moved[0]["host"]
    assert {"job": "look", "host": "127.0.0.1", "port": first} in notes(world, "f")
