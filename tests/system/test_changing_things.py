"""`fence change`, and what `fence remove` says and keeps."""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import trio
from support import mcp_server
from support.guides import follow
from support.remote_mcp import RemoteMcp
from support.web_apis import stored_text
from support.web_server import WebServer, answer
from support.world import cut_cells, failure, lend, new_mower, optional, thing, verdict

import fence
from fence.backups.archive import belongs
from fence.owner import changing, replacing
from vats.errors import Failed, UsageError
from vats.files import private_folder
from vats.sandbox.programs import why_no_jail
from vats.things.folder.folders import Folders
from vats.things.mcp.refetching import old_packages_kept

SERVER = [sys.executable, mcp_server.__file__]
DAY = {"start": "2027-03-01", "end": "2027-03-02"}


@pytest.fixture
def jail():
    optional(not why_no_jail(), why_no_jail())


async def planned(owner, name, *without, yard_key=None, **given):
    return await changing.plan(owner, name, given, without, Path.cwd(), os.environ, yard_key)


async def change(owner, name, *without, **given):
    return await changing.carry_out(owner, await planned(owner, name, *without, **given))


async def said(server, method, /, **args):
    return json.loads((await server.call(method, **args))["content"][0]["text"])


async def new_folder(owner, top, **terms):
    return await owner.new("folder", top.name, needs=[str(top), json.dumps(terms)])


async def output(folder, job):
    return (await folder.call("result", run=await folder.call("start", name=job), wait=20))[
        "output"
    ]


def kept(world, name):
    (folder,) = (world.home.path / "removed").glob(f"{name}-*")
    return folder


async def test_a_server_keeps_its_keys_counts_and_data(world, owner, jail, tmp_path):
    (note := tmp_path / "note").write_text("hello")
    world.fence("new", "mcp", "s", "-e", "A=1", "-e", "B=2", "--", *SERVER)
    lent = await lend(owner, world.home.keyring.get("s"), "max_calls(20)", to="helper")
    server = await thing(owner, lent)
    packages = private_folder(Path((await said(server, "environment"))["HOME"], "packages"))
    (memory := packages / "memory.json").write_text("[1]")
    assert await verdict(server, "read_file", path=str(note)) == "failed"

    flags = ["--allow-read", note, "-e", "API_TOKEN=typed-out", "--without", "env=A"]
    asked = world.fence("change", "s", *flags, status=1).stderr
    assert "(helper)" in asked and "--yes" in asked and "typed-out" not in asked
    assert world.out("change", "s").splitlines()[1:] == ["--env A=1", "--env B=2"]
    world.fence("change", "s", *flags, "--yes")
    assert await said(server, "read_file", path=str(note)) == "hello"
    assert "17 of 20" in world.out("inspect", lent.reveal())
    world.restart("mcp")
    given = await said(await thing(owner, lent), "environment")
    assert (given.get("A"), given["B"], given["API_TOKEN"]) == (None, "2", "{secret:s-API_TOKEN}")
    entries = [e["args"] for e in world.ledger("--all", "--thing", "s") if e["kind"] == "thing"]
    env, read = {"added": ["API_TOKEN"], "removed": ["A"]}, {"added": [str(note)]}
    assert entries[1:] == [
        {"change": {"env": env, "allow_read": read}},
        {"changed": ["env", "allow_read"]},
    ]

    told = world.fence("remove", "s", "--dry-run").stderr
    assert "(helper)" in told and "(its private home) is kept" in told and memory.exists()
    assert str(tmp_path.parent) in world.fence("remove", "s").stderr.splitlines()[-1]
    assert (kept(world, "s") / "packages/memory.json").read_text() == "[1]"
    assert not belongs(str(kept(world, "s").relative_to(world.home.path)))


async def test_a_new_command_changes_no_tool_until_it_is_accepted(world, owner, jail, tmp_path):
    (note := tmp_path / "note").touch()
    world.fence("new", "mcp", "t", "--allow-read", tmp_path, "--", *SERVER)
    key, before = world.home.keyring.get("t"), world.home.secrets.names()
    server = await thing(owner, lent := await lend(owner, key, f'arg(path, equals="{note}")'))
    options = (await owner.details(key)).options
    with pytest.raises(Failed):
        await change(owner, "t", command=["false"], env={"KEY": "typed-out"})
    assert (await owner.details(key)).options == options and world.home.secrets.names() == before
    assert "error" in world.ledger("--all", "--thing", "t")[-1]["args"]
    assert await verdict(server, "read_file", path=str(note)) == "ok"

    renamed = {"read_file": {"inputSchema": mcp_server.takes(file=mcp_server.TEXT)}}
    (tools := tmp_path / "tools.json").write_text(json.dumps(renamed))
    [told] = await change(owner, "t", command=[*SERVER, str(tools)])
    assert "`fence accept t`: read_file" in told
    assert "has changed" in (await failure(server.call("read_file", path=str(note))))["error"]
    world.fence("accept", "t", "--yes")
    world.fence("call", lent.reveal(), f'read_file(file="{tools}")', status=3)


def test_a_new_fetch_loses_nothing_that_a_server_wrote_beside_its_code(tmp_path):
    def fetch(code):
        shutil.rmtree(packages, ignore_errors=True)
        private_folder(packages / "dist").joinpath(code).touch()
        for path in (packages / "dist" / code, packages):
            os.utime(path, (len(code), len(code)))

    def files(folder):
        return {each.name: each.read_text() for each in (folder / "dist").iterdir()}

    packages = (home := tmp_path / "home") / "packages"
    fetch("old")
    (packages / "dist/memory").write_text("mine")
    with pytest.raises(Failed), old_packages_kept(home):
        fetch("broken")
        raise Failed("no")
    with old_packages_kept(home) as copy_written:
        copy_written()  # The new command needed no fetch.
    assert files(packages) == {"old": "", "memory": "mine"} and list(home.iterdir()) == [packages]
    with old_packages_kept(home) as copy_written:
        fetch("newer")
        copy_written()
    assert files(packages) == {"newer": "", "memory": "mine"}
    assert [files(each) for each in home.glob("packages-*")] == [{"old": "", "memory": "mine"}]
    assert list(tmp_path.iterdir()) == [home]


async def test_jobs_are_changed_and_their_runs_stay(owner, jail, tmp_path):
    (top := tmp_path / "store").mkdir()
    (top / "a").write_text("inside")
    (outside := tmp_path / "b").write_text("outside")
    show = ["V=1", "sh", "-c", f"echo $V; cat a {outside} 2>/dev/null"]
    folder = await thing(owner, key := await new_folder(owner, top, jobs={"show": show}))
    await folder.call("result", run=(run := await folder.call("start", name="show")), wait=20)
    await change(owner, "store", job={"hi": "echo hi"}, job_sees=["./a", str(outside)])
    assert [await output(folder, job) for job in ("show", "hi")] == ["1\ninsideoutside", "hi\n"]
    assert (await folder.call("result", run=run))["output"] == "1\n"
    assert await verdict(folder, "write", path=".git/x", text="") == "failed"
    await change(owner, "store", "job=hi", f"job-sees={outside}", job_seconds=9, write_git=True)
    assert await output(folder, "show") == "1\ninside"
    assert await verdict(folder, "write", path=".git/x", text="") == "ok"
    options = (await owner.details(key)).options
    assert (list(options.job), options.job_sees, options.job_seconds) == (["show"], ["a"], 9)


async def test_a_record_that_does_not_list_what_jobs_see_is_changed_too(jail, tmp_path, nursery):
    records, top, tools = (private_folder(tmp_path / name) for name in ("records", "top", "tools"))
    terms = {"jobs": {"t": [sys.executable]}, "sees": [".", str(tools)]}
    Folders(records, [], nursery).make("f", [str(top), json.dumps(terms)])
    older = json.loads((record := records / "f.json").read_text())
    del older["listed"]
    record.write_text(json.dumps(older))
    options = (folders := Folders(records, [], nursery)).details("f").options
    assert options.job_sees == [".", str(tools)]
    await folders.change("f", replace(options, job_sees=["."]), [os.defpath])
    in_place = json.loads(record.read_text())["jobs"]["t"]["in_place"]
    assert [str(tools), *in_place] == older["jobs"]["t"]["in_place"]


async def test_what_a_borrower_wrote_does_not_widen_a_job_that_stays(world, owner, jail, tmp_path):
    (top := tmp_path / "planted").mkdir()
    (top / "run").write_text("#!/bin/sh\ncat " + str(top / "node_modules/secret"))
    (top / "run").chmod(0o700)
    await new_folder(owner, top, jobs={"run": ["./run"]}, sees=["run"])
    [record] = [r for r in world.home.folder("folder").glob("*.json") if "planted" in r.read_text()]
    before = json.loads(record.read_text())["jobs"]["run"]
    (top / "node_modules").mkdir()
    (top / "run").write_text("#!/usr/bin/env node\n")
    await change(owner, "planted", job={"other": "true"})
    assert json.loads(record.read_text())["jobs"]["run"] == before


async def test_a_job_cannot_come_to_see_what_a_loan_may_not(owner, jail, tmp_path):
    (top := tmp_path / "guarded").joinpath("src").mkdir(parents=True)
    (top / ".env").touch()
    key = await new_folder(owner, top, jobs={"t": ["true"]})
    await lend(owner, key, 'path(except_=[".env"])', "deny(start)", to="reader")
    coder = await lend(owner, key, 'path(except_=[".env"])', to="coder")
    with pytest.raises(UsageError, match=r"would see \.env, which \w+ \(coder\) may not"):
        await planned(owner, "guarded", unjailed=True)
    told = changing.warnings(await planned(owner, "guarded", job_sees=["."]), ())
    assert "(reader) and" in told[0] and "less what its `path` rules hide" in told[1]
    await owner.revoke(coder)
    await change(owner, "guarded", unjailed=True)


async def test_a_servers_headers_do_not_follow_it_to_another_origin(world, owner):
    with RemoteMcp() as first, RemoteMcp() as second:
        world.fence("new", "mcp", "moving", first.url, "-H", "X-Key: one", "-H", "X-Token: two")
        await change(owner, "moving", url=f"{first.url}/v2")
        with pytest.raises(UsageError, match=r"^X-Token would go to http://127"):
            await change(owner, "moving", url=second.url, header={"x-key": "three"})
        assert not second.methods
        listed = world.out("secret", "list").splitlines()
        assert {"moving-X-Key", "moving-X-Token"} <= set(listed)
        await change(owner, "moving", "header=X-Token", url=second.url, header={"x-key": "three"})
        assert "tools/list" in second.methods


async def test_a_web_apis_headers_change_and_its_base_does_not(world, owner):
    with WebServer() as server:
        key = await owner.new("http", "api", needs=[server.url, "X-A: 1", "X-B: 1"])
        api = await thing(owner, await lend(owner, key, 'url("/**", except_=["/admin/**"])'))
        server.script(answer("first"), answer("typed-out"))
        await api.call("get", path="/")
        await change(owner, "api", "header=X-B", header={"X-A": "2", "Authorization": "typed-out"})
        assert "typed-out" not in json.dumps(await api.call("get", path="/")) + stored_text(world)
        heard = server.heard[1].headers
        assert (heard["x-a"], heard["authorization"], "x-b" in heard) == ("2", "typed-out", False)
        refused = world.fence("change", "api", f"{server.url}/admin", "--yes", status=2)
        assert "rules were written for that place" in refused.stderr
    assert [e["kind"] for e in world.ledger("--all", "--thing", "api")].count("note") == 4
    await replacing.remove(owner, "api")
    assert [each.read_text() for each in kept(world, "api").iterdir()] == ["typed-out"]


async def test_a_yards_removal_names_its_mowers_and_they_can_move(world, owner):
    key, yard_key = await new_mower(owner)
    [name], [yard] = map(world.home.keyring.names_of, (key, yard_key))
    await owner.new("mower", "borrowing", await lend(owner, yard_key))
    _, other_key = await new_mower(owner)
    mower = await thing(owner, key)
    await mower.call("start")
    await mower.call("push", cells=1)
    assert world.out("change", name) == f"--yard {yard}"
    assert f"--yard KEY`: {name} and borrowing." in world.fence("remove", yard).stderr
    assert len(json.loads((kept(world, yard) / "cells.json").read_text())) == 2
    world.fence("change", name, "--yard", other_key.reveal())
    await mower.call("push", cells=1)
    assert await cut_cells(owner, other_key) == {(20, 18)}
    assert other_key.token not in json.dumps(world.ledger("--all", "--thing", name))


async def test_calls_that_race_a_change_all_land(owner):
    key = await owner.new("calendar", "busy", needs=["", "UTC"])
    calendar, stale = await thing(owner, key), await planned(owner, "busy", zone="Asia/Tokyo")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: change(owner, "busy", zone="Europe/Berlin"))
        for number in range(30):
            nursery.start_soon(lambda n=number: calendar.call("add", title=f"{n}", **DAY))
            await trio.sleep(0.001)
    assert len(await calendar.call("events", **DAY)) == 30
    with pytest.raises(Failed, match="changed meanwhile"):
        await changing.carry_out(owner, stale)


@pytest.mark.parametrize(
    ("without", "given", "cause"),
    [
        ([], {"zone": "UTC"}, "it has no option --zone"),
        ([], {"job_second": 1}, "--job-seconds"),
        ([], {"job_sees": "src"}, "bad job_sees"),
        ([], {"job_sees": ["."]}, "name one with --job"),
        ([], {"job": {"t": "a | b"}}, "no shell"),
        ([], {"job": {"t": "nowhere!"}, "unjailed": True}, "no program"),
        ([], {"command": ["/elsewhere"]}, "cannot be changed"),
        (["job=t"], {}, "it has no --job t"),
    ],
)
async def test_a_bad_change_is_named_and_changes_nothing(owner, tmp_path, without, given, cause):
    key = await new_folder(owner, tmp_path)
    before = await owner.details(key)
    with pytest.raises(fence.FenceError, match=cause):
        await change(owner, tmp_path.name, *without, **given)
    assert await owner.details(key) == before


async def test_only_the_owners_key_changes_a_thing(owner):
    key = await owner.new("calendar", "mine", needs=["", "UTC"])
    plan = await planned(owner, "mine", zone="Asia/Tokyo")
    with pytest.raises(Failed, match="owner's key"):
        await owner.change(await lend(owner, key), plan.thing.options, plan.new, [])


def test_a_python_things_variables_change(world, tmp_path):
    code = "import os\ndef word() -> str:\n    return os.environ['WORD']\nTOOLS = MORE = [word]\n"
    (file := tmp_path / "tools.py").write_text(code)
    world.fence("new", "python", "py", f"{file}:TOOLS", "-e", "WORD=old")
    world.fence("change", "py", f"{file}:MORE", "-e", "WORD=new")
    assert world.json("call", "py", "word()") == "new"
    assert world.json("change", "py", "--json")["target"] == f"{file}:MORE"


def test_the_guides_commands_print_what_it_shows(world, tmp_path):
    follow("docs/guides/changing.md", world, tmp_path)


def test_a_program_changes_and_removes_a_thing(world):
    with fence.open(world.home.path) as home:
        lent = home.lend(home.new("diary", "calendar"), to="helper")
        home.call(lent, "add", "Tea", "2027-03-01T12:00Z", "2027-03-01T13:00Z")
        assert "(helper)" in home.change("diary", zone="Asia/Tokyo")[0]
        with pytest.raises(fence.Failed, match="no time zone"):
            home.change("diary", zone="Mars/Base")
        assert home.options("diary") == {"zone": "Asia/Tokyo"}
        assert home.call(lent, "events", **DAY)[0]["start"] == "2027-03-01T21:00:00+09:00"
        home.remove("diary")
        assert "Tea" in (kept(world, "diary") / "calendar.ics").read_text()
        home.new("scrap", "calendar")
        assert "deleted for good" in home.remove("scrap", delete_data=True)[0]
    assert not list(world.home.path.glob("removed/scrap-*"))
