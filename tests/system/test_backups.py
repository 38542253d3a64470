"""Backups, restores, and what stays suspended after one."""

import json
import stat
import threading
import zipfile
from types import SimpleNamespace

import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.browser import chromium, open_tab
from support.guides import follow
from support.world import World, cut_cells, eventually, lend, new_mower, thing, verdict

from fence.backups.restoring import restore
from fence.home import Home, stores
from fence.home.clock import local_now
from fence.owner import confirming, lending, replacing
from fence.owner.client import open_owner
from fence.owner.neighbor_client import NeighborClient
from fence.supervisor import daemon
from fence.web.credentials import PageCredentials
from vats import holder
from vats.errors import CallError, FenceError
from vats.keys.webkey import Webkey
from vats.rpc import loop
from vats.rules.deadlines import Task
from vats.rules.not_after import NotAfter
from vats.rules.provenance import CameFrom

SCRIPT = 'def check(call, state):\n    return "no" if call.method == "turn" else None'
EVENT = 'add("Dentist", "2027-01-05T09:00", "2027-01-05T10:00")'


def as_owner(world, business):
    async def connected():
        async with open_owner(world.home) as owner:
            return await business(owner)

    return loop.run(connected)


async def tried(owner, key, method="where"):
    try:
        return await verdict(await thing(owner, here(owner, key)), method)
    except CallError as error:
        return error.failure()["guard"]


def here(owner, key):
    """A key that was handed out names the socket of the home that made it."""
    return Webkey(str(owner.home.socket("governor")), key.token)


@pytest.fixture(scope="module")
def past(world, tmp_path_factory):
    """A backup that was made under load, and what went on after it."""
    past = SimpleNamespace(file=tmp_path_factory.mktemp("backups") / "home.zip")
    world.fence("new", "calendar", "work", "--zone", "UTC")
    world.fence("call", "work", EVENT)
    world.fence("secret", "set", "token", stdin="a-secret-of-mine")
    (world.home.path / "agents").mkdir(exist_ok=True)
    (world.home.path / "agents/notes").write_text("mine")
    past.api_key = PageCredentials(world.home).api_key()
    server = world.home.folder("mcp") / "0123" / "packages"
    server.mkdir(parents=True)
    (server / "tool").touch(mode=0o755)
    (server / "link").symlink_to("tool")

    async def before(owner):
        past.mower = mower = world.home.keyring.get("mower")
        script = await lending.scripted(owner, mower, SCRIPT)
        past.scripted = await lending.lend(owner.dialer, mower, [script], "scripted")
        await owner.set_task("T", is_open=True)
        await owner.set_brief("T", "Push 2 cells.")
        terms = [Task(task="T"), CameFrom(arg="cells", brief=True), NotAfter(methods=("where",))]
        past.briefed = await lending.lend_as_owner(owner, mower, terms, "briefed")
        assert await tried(owner, past.briefed) == "ok"
        past.parent = await lend(owner, mower, "max_calls(3)", to="parent")
        past.child = await lend(owner, past.parent, "deny(start)", to="child")
        past.regretted = await lend(owner, past.parent, "deny(turn)", to="regretted")
        past.ended = await lend(owner, mower, "read_only()", to="ended")
        await owner.revoke(past.ended)
        assert await tried(owner, past.child) == "ok"
        past.busy, past.yard = await new_mower(owner)
        busy = await thing(owner, past.busy)
        await busy.call("start")
        await trio.to_thread.run_sync(
            lambda: world.fence("run", "--every", "1h", "-", stdin="print('I ran')")
        )
        past.checkpoint = world.out("ledger", "checkpoint")
        saving = threading.Thread(target=world.fence, args=["backup", past.file])
        saving.start()
        while saving.is_alive():
            await busy.call("push")
        past.unseen = await lend(owner, past.parent, "read_only()", to="unseen")
        await owner.revoke(past.unseen)
        past.rotated = (await replacing.rotate(owner, "mower")).key

    as_owner(world, before)
    daemon.stop(world.home)
    return past


@pytest.fixture(scope="module")
def restored(past, tmp_path_factory):
    world = World(tmp_path_factory.mktemp("new") / "home")
    try:
        assert "is not authenticated" in world.fence("restore", past.file).stderr
        yield world
    finally:
        daemon.stop(world.home)


def test_a_backup_is_private_and_replaces_no_file(world, past):
    assert stat.S_IMODE(past.file.stat().st_mode) == 0o600
    assert "already exists" in world.fence("backup", past.file, status=2).stderr
    assert [each.name for each in past.file.parent.iterdir()] == ["home.zip"]


def test_the_chain_and_the_files_are_intact(restored, past):
    assert "still has all" in restored.out("ledger", "verify", past.checkpoint)
    assert (restored.home.path / "secrets/token").read_text().strip() == "a-secret-of-mine"
    assert (restored.home.path / "agents/notes").read_text() == "mine"
    assert PageCredentials(restored.home).api_key() != past.api_key
    server = restored.home.folder("mcp") / "0123" / "packages"
    assert str((server / "link").readlink()) == "tool"
    assert stat.S_IMODE((server / "tool").stat().st_mode) == 0o700
    with pytest.raises(FenceError, match="not empty"):
        restore(restored.home, past.file, None, local_now())


def test_a_holder_can_only_revoke_a_suspended_loan(restored, past):
    async def business(owner):
        governor = await holder.governor_of(owner.dialer, here(owner, past.regretted))
        for method in ("thing", "rehearsal", "describe", "record", "asks", "tagged", "ended"):
            assert await verdict(governor, method) == "restore"
        assert await verdict(governor, "revoke") == "ok"
        assert await tried(owner, past.regretted) == "key"

    as_owner(restored, business)


def test_nothing_works_until_it_is_confirmed_and_then_only_that(restored, past):
    async def business(owner):
        async def confirm(*keys):
            ids = [await confirming.id_of(owner, here(owner, key)) for key in keys]
            return await confirming.confirm(owner, ids, everything=False)

        async def verdicts(*keys):
            return [await tried(owner, key) for key in keys]

        assert await verdicts(past.mower, past.parent, past.child, past.unseen) == ["restore"] * 4
        assert await verdicts(past.ended, past.rotated) == ["key", "key"]
        with pytest.raises(CallError, match="suspended"):
            await lend(owner, here(owner, past.mower), "read_only()")
        with pytest.raises(CallError, match="confirm that first"):
            await confirm(past.child)
        assert [await confirm(past.parent), await confirm(past.parent)] == [1, 0]
        assert await verdicts(past.parent, past.child, past.mower) == ["ok", "restore", "restore"]

        fresh = await lend(owner, here(owner, past.parent), "read_only()")
        offline = [lending.lend_offline(key, [], "offline") for key in (past.parent, fresh)]
        await trio.to_thread.run_sync(restored.restart, "governor")
        assert await verdicts(*offline, fresh) == ["restore", "ok", "max_calls"]
        assert await confirm(offline[0]) == 1

    as_owner(restored, business)
    shown = restored.fence("loans")
    assert "to unseen: read_only()  (suspended, not in the backup)" in shown.stdout
    assert "the owner's key to work" in shown.stderr and "the tenant" in shown.stderr


def test_the_page_confirms_one_or_all_but_all_leaves_out_the_unseen(restored, past):
    def tenant():
        return as_owner(
            restored, lambda owner: NeighborClient(owner.home, owner.dialer).scheduled()
        )[0]

    assert "suspended" in tenant()["error"]
    with chromium() as browser, open_tab(browser, restored.out("page", "--no-browser")) as tab:
        tab.sees("keys are suspended", "#restored")
        tab.go("Loans")
        for name in ("Confirm scripted", "Confirm all"):
            tab.button(name).click()
            tab.button("Let it work again").click()
            tab.button(name).wait_for(state="hidden")
        tab.sees("suspended, not in the backup", "#loan-tree")
    eventually(lambda: not tenant()["error"])

    async def business(owner):
        assert await tried(owner, past.unseen) == "restore"
        assert await tried(owner, past.scripted, "turn") == "script"
        entries = [each async for page in owner.ledger(all_kinds=True) for each in page]
        assert [each.kind for each in entries].count("restore") == 1
        assert [e.to for e in entries if e.kind == "confirmation"].count("scripted") == 1
        assert await confirming.others(owner) == []

    as_owner(restored, business)


def test_a_things_state_agrees_with_the_ledger_though_it_was_busy(restored, past):
    async def business(owner):
        await confirming.confirm(owner, [], everything=True)
        pose = await (await thing(owner, here(owner, past.busy))).call("where")
        pushes = [e.outcome async for page in owner.ledger() for e in page if e.method == "push"]
        travelled = max(map(abs, (pose["odometer"]["x"] - 20, pose["odometer"]["y"] - 20)))
        assert 0 < pushes.count("ok") <= travelled <= len(pushes) <= pushes.count("ok") + 1
        assert len(await cut_cells(owner, here(owner, past.yard))) >= min(pushes.count("ok"), 40)

    as_owner(restored, business)
    assert restored.json("call", "work", 'events("2027-01-05", "2027-01-06")')[0]["title"]


def test_rotating_again_gives_a_key_that_the_lost_time_never_had(restored, past):
    async def business(owner):
        new_key = (await replacing.rotate(owner, "mower")).key
        keys = (new_key, past.rotated, past.mower, past.scripted)
        assert [await tried(owner, key) for key in keys] == ["ok", "key", "key", "key"]

    as_owner(restored, business)


def test_a_home_moves_to_postgresql_and_back(past, new_world, cluster, tmp_path):
    url = cluster.url(cluster.new_database())
    there, again, back = map(new_world, ["there", "again", "back"])

    async def works(owner):
        assert await tried(owner, past.scripted) == "restore"
        await confirming.confirm(owner, [], everything=True)
        assert await tried(owner, past.scripted, "turn") == "script"
        assert await tried(owner, past.ended) == "key"
        briefed = await thing(owner, here(owner, past.briefed))
        assert [await verdict(briefed, "push", cells=n) for n in (3, 2)] == [
            "came_from",
            "not_after",
        ]

    there.fence("restore", past.file, "--store", url)
    assert not any(there.home.folder("governor").glob("scripts/*.monty"))
    as_owner(there, works)
    told = there.fence("backup", second := tmp_path / "second.zip").stderr
    assert url.encode() not in b"".join(members_of(second).values())
    with pytest.raises(FenceError, match="another governor is running"):
        restore(again.home, second, url, local_now())
    daemon.stop(there.home)

    restore(again.home, second, url, local_now())
    assert (
        "has taken its place" in there.fence("ledger", "prune", "--before", "now", status=1).stderr
    )
    assert "Your SHA-256 shows" in back.fence("restore", second, *told.split()[-2:]).stderr
    assert stores.shown(back.home) == "SQLite"
    as_owner(back, works)
    assert "still has all" in back.out("ledger", "verify", past.checkpoint)


def members_of(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def with_file(path, links=None):
    def spoil(members, manifest):
        members[f"home/{path}"], manifest["files"][path] = b"x", False
        manifest["links"] |= links or {}

    return spoil


def replaced(name, old, new):
    def spoil(members, _):
        assert old in members[name]
        members[name] = members[name].replace(old, new, 1)

    return spoil


def without_last_entry(members, _):
    members["store/entries"] = b"".join(members["store/entries"].splitlines(True)[:-1])


SPOILT = [
    (with_file("../outside"), "no place in a home"),
    (with_file("vats/mcp/0123/../../../../outside"), "no place in a home"),
    (with_file("vats/governor/store.json"), "no place in a home"),
    (with_file("run/clock"), "no place in a home"),
    (with_file("vats/mcp/1/up/outside", {"vats/mcp/1/up": "../../../../.."}), "two things"),
    (lambda _, manifest: manifest["links"].update({"keyring/a": "b"}), "no place in a home"),
    (lambda members, _: members.pop("home/keyring/mower"), "does not list"),
    (lambda members, _: members.update({"home/vats/governor/secret": bytes(32)}), "another home"),
    (lambda _, manifest: manifest.update(format=3), "upgrade Good Fences"),
    (lambda _, manifest: manifest.update(format=2), "its seal is missing"),
    (replaced("store/entries", b"Mower.where", b"Mower.start"), "was changed"),
    (replaced("store/bodies", b"Dentist", b"Florist"), "changed or removed"),
    (replaced("store/states", b'"revoked/', b'"forgiven/'), "missing from its states"),
    (replaced("store/loans", b"null", b"[]"), "wrong type"),
    (without_last_entry, "it ends at entry"),
]


def refused(file, folder, url=None):
    """Why; and nothing is left, in the home or beside it."""
    home = Home(folder / "home")
    with pytest.raises(FenceError) as caught:
        restore(home, file, url, local_now())
    left = {each.name for each in folder.rglob("*") if not each.is_dir()}
    assert left == {"format", "supervisor.lock", file.name}
    return str(caught.value)


def repacked(past, file, spoil):
    """As format 1, which has no seal."""
    members = members_of(past.file)
    spoil(members, manifest := json.loads(members["manifest.json"]) | {"format": 1})
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)
    return file


@pytest.mark.parametrize(("spoil", "why"), SPOILT)
def test_a_spoilt_backup_is_refused_and_leaves_nothing(past, tmp_path, spoil, why):
    assert why in refused(repacked(past, tmp_path / "spoilt.zip", spoil), tmp_path)


def test_it_leaves_nothing_in_a_database_either(past, tmp_path, cluster):
    database = cluster.new_database()
    file = repacked(past, tmp_path / "spoilt.zip", without_last_entry)
    assert "it ends at entry" in refused(file, tmp_path, cluster.url(database))
    assert not cluster.sql(database, "SELECT 1 FROM pg_namespace WHERE nspname ~ '^fence'")


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_a_backup_that_is_cut_short_or_has_a_bad_byte_is_refused(past, tmp_path, data):
    whole = bytearray(past.file.read_bytes())
    with zipfile.ZipFile(past.file) as archive:
        member = data.draw(
            st.integers(0, 99).map(lambda n: archive.filelist[n % len(archive.filelist)])
        )
    if data.draw(st.booleans()):
        del whole[member.header_offset :]
    else:
        whole[member.header_offset + 30 + data.draw(st.integers(0, 9))] ^= 0xFF
    (file := tmp_path / "spoilt.zip").write_bytes(whole)
    assert "damaged" in refused(file, tmp_path)


def test_the_operations_pages_commands(new_world, tmp_path):
    old, _ = new_world("old"), new_world("new")
    follow("docs/guides/operations.md", old, tmp_path)
