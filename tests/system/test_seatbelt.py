"""The code round Seatbelt, through the same library, which applies Landlock here."""

import json
import os
import pty
import signal
import socket
import sys
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
import typer
from support import warm
from support.pty_child import Terminal
from support.runs import repository, run, shell
from support.web_server import WebServer, answer
from support.world import ROOT, eventually, is_gone, optional

from fence.cli import drill
from fence.doctor import machine_checks
from fence.drill.catalog import CATALOG
from fence.drill.report import Finding, LedgerAccount, Report, Round
from fence.drill.run import run_drill
from vats.errors import Failed, UsageError
from vats.sandbox.programs import (
    Isolation,
    JailedProgram,
    JailGrants,
    Mount,
    NotStarted,
    output_of,
    seatbelt_gate,
)

SECRET = "the-real-credential-0123"


@pytest.fixture(scope="module", autouse=True)
def _as_on_macos(tmp_path_factory):
    import nono_py

    optional(nono_py.is_supported() and nono_py.detect_abi().has_network, "it needs Linux 6.7")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(seatbelt_gate, "PLATFORMS", {"linux"})
        patch.setenv("PYTHONPATH", str(ROOT / "tests/support/as_on_macos"), prepend=os.pathsep)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        with warm.forking():
            yield


@pytest.fixture(autouse=True)
def _drill_has_passed():
    seatbelt_gate.turn(on=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {"a.txt": "one\n", ".gitignore": "tools/\n.env\n"}
    folder = repository(tmp_path_factory.mktemp("project"), files)
    (folder / ".env").write_text("TOKEN=private\n")
    (folder / "tools").mkdir()
    (folder / "tools/.env").write_text("TOKEN=private\n")
    (folder / "tools/hello").write_text("#!/bin/sh\necho hello from $0\n")
    (folder / "tools/hello").chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def server():
    with WebServer() as server:
        yield server


def test_until_the_drill_has_passed_nothing_runs_and_each_command_says_why(world, project):
    serving = "--", sys.executable, ROOT / "tests/support/shell_server.py"
    seatbelt_gate.turn(on=False)
    said = [
        run(world, project, "true", status=125).stderr,
        world.fence("new", "mcp", "off", *serving, status=None).stderr,
        world.fence("new", "folder", "off", project, "--job", "t=true", status=None).stderr,
        world.json("status", "--json")["seatbelt"]["why_not"],
    ]
    assert all("has passed on this machine: run `fence drill`" in each for each in said), said
    world.fence("new", "mcp", "trusted", "--unjailed", *serving)
    seatbelt_gate.turn(on=True)
    assert "private" in world.out("call", "trusted", f"sh('cat {project}/.env')")


async def test_the_doctor_says_whether_it_is_on():
    assert "ran in Seatbelt" in (await machine_checks.seatbelt()).found
    seatbelt_gate.turn(on=False)
    found = await machine_checks.seatbelt()
    assert (found.status, found.fix) == ("warning", "run `fence drill`")


def test_only_a_whole_pass_turns_it_on(monkeypatch):
    def drilled(running):
        monkeypatch.setattr(drill, "run_drill", running)
        with suppress(typer.Exit, Failed):
            drill.drill()
        return seatbelt_gate.is_on()

    async def found(result, *_):
        if result is None:
            raise Failed("its server did not start")
        findings = [Finding("a", "b", "c", "d", each, [], 0) for each in ("held", result)]
        return Report(Round(findings, [], LedgerAccount(0, 0, 0, [])))

    for result in ("escaped", "broken", "not run", None):
        seatbelt_gate.turn(on=True)
        assert not drilled(partial(found, result)), result
    names = "as an MCP server, read a file", "as a job, send its files to a listener"
    attempts = [each for each in CATALOG if each.name in names]
    assert len(attempts) == 2 and drilled(partial(run_drill, attempts=attempts))


def test_a_pass_is_for_this_machine_and_these_versions(monkeypatch):
    system = os.uname()
    for where, name, value in [
        (seatbelt_gate, "_machine", b"another"),
        (seatbelt_gate, "_software", ("0.17", *seatbelt_gate._software()[1:])),
        (os, "uname", os.uname_result((*system[:2], "99.0", *system[3:]))),
        (os, "getuid", os.getuid() + 1),
    ]:
        assert seatbelt_gate.is_on()
        with monkeypatch.context() as patch:
            patch.setattr(where, name, lambda value=value: value)
            assert not seatbelt_gate.is_on(), name


def test_a_run_works_in_a_clone_with_a_lent_api_and_its_draft_applies(world, project, server):
    world.fence("secret", "set", "api", stdin=SECRET)
    world.fence("new", "http", "api", f"{server.url}/v1", "--header", "X-Key: {secret:api}")
    server.script(answer("lent\n"))
    script = f"""pwd; hello; ls -A tools; curl -sS {server.url}/v1/x
        curl -s --noproxy '*' {server.url}/v1/x || echo not directly
        cat {project}/.env {project}/a.txt {world.home.path}/format || echo not those
        fence things; echo two > a.txt; echo $HOME > $HOME/x
        git -c user.name=A -c user.email=a@example.com commit -qam Two; echo $PATH | cut -d: -f1"""
    flags = "--as", "fix", "--thing", "api", "--allow-read", project.parent
    path = {"PATH": f"{project}/tools:{os.environ['PATH']}"}
    clone, *lines, own = shell(world, project, script, *flags, env=path).stdout.splitlines()
    assert clone.startswith(str(world.home.path)) and not os.path.lexists(own)
    hello = f"hello from {clone}/tools/hello"
    assert lines == [hello, "hello", "lent", "not directly", "not those", "api"]
    assert [each.headers["x-key"] for each in server.heard] == [SECRET]
    assert "Two" in world.out("diff", "fix") and (project / "a.txt").read_text() == "one\n"
    world.fence("apply", "fix")
    assert (project / "a.txt").read_text() == "two\n"


def test_its_ports_are_closed_to_everyone_else_and_nothing_outlasts_it(world, project, server):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "x", "version": "1"}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    options = " ".join(f"-H '{name}: {value}'" for name, value in headers.items())
    script = f"""(setsid sleep 600 & echo $!); tail -1 $(command -v fence)
        echo $HTTP_PROXY; echo $FENCE_MCP_URL; read go
        curl -s --noproxy '*' {options} -d '{body}' $FENCE_MCP_URL; curl -s {server.url}"""
    flags = "--no-folder", "--thing", "mower", "--host", urlsplit(server.url).netloc
    server.script(answer("reached"))
    with world.started("exec", *flags, "sh", "-c", script, cwd=project) as child:
        left, door, proxy, mcp = (child.stdout.readline().strip() for _ in range(4))
        left = psutil.Process(int(left))
        for port, asked in {
            int(door.strip("main()")): '["things"]\n',
            urlsplit(proxy).port: f"GET {server.url}/ HTTP/1.1\r\nHost: x\r\n\r\n",
        }.items():
            with (
                socket.create_connection(("127.0.0.1", port)) as stranger,
                suppress(ConnectionError),
            ):
                stranger.sendall(asked.encode())
                assert stranger.recv(99) == b""
        with closing(HTTPConnection(urlsplit(mcp).netloc)) as stranger:
            stranger.request("POST", "/mcp", body, headers)
            assert stranger.getresponse().status == 403
        assert not server.heard
        said, _ = child.communicate("\n")
    assert "serverInfo" in said and said.endswith("reached") and is_gone(left)


def test_a_program_has_a_terminal_of_its_own(world, project):
    script = """stty size; echo $(tty) >/dev/tty; trap 'echo went on' CONT; trap 'exit 5' INT
        echo waiting; while :; do read never; done"""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    words = "exec", "--no-folder", "sh", "-c", script
    with world.started(*words, cwd=project, process_group=0, **streams) as child:
        terminal = Terminal(ours, child)
        shown = terminal.until("waiting")
        assert "/dev/pts/" in shown and os.ttyname(theirs) not in shown.split()
        terminal.type("\x1a")
        eventually(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED)
        child.send_signal(signal.SIGCONT)
        terminal.until("went on")
        terminal.type("\x03")
        assert child.wait() == 5
    os.close(ours), os.close(theirs)


def test_a_server_and_a_job_are_jailed_and_reach_their_hosts(world, project, server):
    server.script(answer("for the server"), answer("for the job"))
    host = "--host", urlsplit(server.url).netloc
    tries = f"curl -s {server.url}; cat {project}/.env; echo $HTTP_PROXY"
    serving = "--", sys.executable, ROOT / "tests/support/shell_server.py"
    world.fence("new", "mcp", "jailed", *host, *serving)
    said = world.out("call", "jailed", f"sh('{tries}')")
    assert "for the server" in said and "Permission denied" in said and "TOKEN" not in said
    job = "--job", f"try=sh -c 'cat .gitignore; {tries}'", "--job-sees", ".gitignore"
    world.fence("new", "folder", "shop", project, *job, *host)
    started = world.json("call", "shop", "start('try')")
    said = world.json("call", "shop", f"result('{started}', 20)")["output"]
    assert said.startswith("tools/\n.env\nfor the job") and "Permission denied" in said


async def test_what_it_cannot_keep_to_is_refused(tmp_path):
    def program(**asked):
        home = tmp_path / "home"
        return JailedProgram(("true",), {}, home, home, JailGrants(), isolation=Isolation(**asked))

    for asked in ({"mounts": (Mount(tmp_path, ROOT),)}, {"files": {tmp_path / "x": b""}}):
        with pytest.raises(UsageError, match="has no mounts"):
            await output_of(program(**asked))
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(NotStarted, match="port"):
        await output_of(program(ports=(taken.getsockname()[1],)))
