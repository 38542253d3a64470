"""`fence doctor`: each check passes where it should, and fails where it should, with a fix."""

import errno
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from importlib.util import find_spec

import pytest
from support.scripted_model import ScriptedModel
from support.world import ROOT, WITHOUT_SYSCALL, eventually, optional

from fence.doctor import home_checks, machine_checks, model_check
from fence.home import stores
from fence.home.settings import Settings
from fence.home.status import running_in
from vats.errors import FenceError
from vats.ledger.postgres.place import PostgresLocation, Progress, Witness
from vats.rpc import loop
from vats.sandbox.programs import NoJail, why_no_jail

# Runs a command on a kernel that answers one system call with an error.


@pytest.fixture(scope="module")
def up_flags(model):
    return ["--model", "the-only-one", "--base-url", model.url]


@pytest.fixture
def jailed():
    optional(not why_no_jail(), why_no_jail())


@pytest.fixture
def copy(world, new_world, tmp_path):
    """A used home, whose vats are down."""
    shutil.copytree(world.home.path, tmp_path / "copy", ignore=shutil.ignore_patterns("run"))
    Settings(furnished=True).save((made := new_world("copy")).home)
    return made


def checks(world, status, **options):
    report = world.json("doctor", "--json", status=status, **options)
    assert report["ok"] == (status == 0)
    for each in report["checks"].values():
        assert bool(each["fix"]) == (each["status"] in ("warning", "failed")), each
    return {name: "{status}: {found}; {fix}".format(**e) for name, e in report["checks"].items()}


def test_a_sound_home_passes_and_nothing_is_asked_of_the_model(world, model, jailed):
    before, found = world.ledger("--all"), checks(world, 0)
    passed = {name for name, line in found.items() if line.startswith("ok")}
    assert passed >= {"permissions", "home", "disk", "settings", "store", "clock", "keys", "vats"}
    assert passed >= {"model", "tenants", "jail"}
    page = (ROOT / "docs/reference/commands.md").read_text().partition("## Doctor")[2]
    assert all(f"`{name}`" in page for name in found)
    assert model.requests == [] and world.ledger("--all") == before


def test_a_new_user_is_told_what_to_do_next_and_nothing_has_failed(idle):
    lines = idle.out("doctor").splitlines()
    at = lines.index("warning  vats          they are not running")
    assert lines[at + 1].strip() == "fix: run `fence up --detach`"
    assert lines[at + 2].startswith("warning  model         none is set")


def test_each_of_many_faults_is_named_with_its_fix(copy, tmp_path):
    copy.home.path.chmod(0o755)
    copy.home.store.unlink()
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        Settings(model="m", base_url=url, port=taken.getsockname()[1]).save(copy.home)
        env = {"PATH": str(tmp_path), "TZ": "XYZ-3", "MONTY_BIN": str(tmp_path / "absent")}
        found = checks(copy, 1, env=env)
    for name, status, words in [
        ("permissions", "warning", f"chmod -R go-rwx {copy.home.path}"),
        ("ports", "failed", "another --port"),
        ("store", "failed", "ledger.sqlite is missing"),
        ("keys", "skipped", "it needs the store"),
        ("model", "failed", "cannot reach the endpoint"),
        ("tenants", "failed", "unset MONTY_BIN"),
        ("npx", "warning", "install Node.js"),
        ("uvx", "warning", "install uv"),
        ("time-zone", "warning", "set TZ"),
    ]:
        assert found[name].startswith(status) and words in found[name], found[name]


def test_damaged_settings_and_things_fail(copy):
    (copy.home.path / "settings.json").write_text('{"port": "eighty"}')
    (thing := next(copy.home.folder("governor").glob("things/*.json"))).write_text("{")
    found = checks(copy, 1)
    assert found["settings"].startswith("failed") and "has a bad port" in found["settings"]
    assert found["keys"].startswith(f"failed: {thing} is damaged; put it back")
    assert found["model"].startswith("skipped")


def test_a_folder_that_cannot_be_a_home_is_left_alone_and_the_machine_is_checked(idle, tmp_path):
    tmp_path.chmod(0o755)
    found = checks(idle, 1, env={"FENCE_HOME": str(tmp_path)})
    assert found["home"].startswith("failed") and "set FENCE_HOME" in found["home"]
    assert found["disk"].startswith("skipped") and not found["jail"].startswith("skipped")
    assert tmp_path.stat().st_mode & 0o777 == 0o755
    assert "no such user" in idle.fence("doctor", status=1, env={"FENCE_HOME": "~no-one/x"}).stderr


@pytest.mark.parametrize(
    ("options", "status", "wanted"),
    [
        ("size=128k", 1, {"disk": "failed: the home's disk is full"}),
        ("size=8m,noexec", 0, {"disk": "warning: only 7 MiB", "tenants": "off a noexec disk"}),
    ],
)
def test_a_disk_that_is_full_small_or_noexec(idle, jailed, options, status, wanted):
    private = ["unshare", "--map-root-user", "--mount"]
    optional(not subprocess.call([*private, "true"]), "a small disk needs user namespaces")
    mount = f'mount -t tmpfs -o {options} none "$FENCE_HOME"; exec "$@"'
    idle.inside = [*private, "sh", "-ec", mount, "sh"]
    found = checks(idle, status)
    assert all(words in found[name] for name, words in wanted.items()), found


@pytest.mark.parametrize(
    ("call", "error", "status", "fix"),
    [
        ("landlock_create_ruleset", errno.ENOSYS, 0, "boot Linux 5.13"),
        ("landlock_create_ruleset", errno.EOPNOTSUPP, 0, "boot with lsm=landlock"),
        ("landlock_create_ruleset", errno.EPERM, 0, "seccomp profile of this container"),
        ("landlock_restrict_self", errno.EPERM, 1, "the jail cannot be applied"),
    ],
)
def test_each_way_to_lack_landlock_has_its_own_fix(idle, jailed, call, error, status, fix):
    idle.inside = [sys.executable, "-c", WITHOUT_SYSCALL, call, str(error)]
    found = checks(idle, status)
    assert fix in found["jail"] and found["tenants"].startswith("warning")


async def test_the_other_ways_to_lack_a_jail(jailed, monkeypatch, tmp_path):
    import pyseccomp

    monkeypatch.setattr(pyseccomp, "get_api", lambda: 4)
    assert "upgrade libseccomp" in (await machine_checks.jail()).fix
    (tmp_path / "pyseccomp.py").write_text("raise RuntimeError('Unable to find libseccomp')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pyseccomp")
    assert "apt install libseccomp2" in (await machine_checks.jail()).fix
    monkeypatch.setattr(sys, "platform", "freebsd14")
    assert "--unjailed" in (await machine_checks.jail()).fix
    assert machine_checks._JAIL_FIXES.keys() == set(NoJail)


async def test_a_missing_extra_is_a_warning_until_the_model_needs_it(idle, rpc, monkeypatch):
    Settings(model="local:/nowhere/model.gguf").save(idle.home)
    if (await machine_checks.extra("local")).status == "ok":
        assert "there is no file" in (await model_check.model(idle.home, {})).found
    for extra, module in [("local", "xllamacpp"), ("postgres", "psycopg")]:
        monkeypatch.setitem(sys.modules, module, None)
        found = await machine_checks.extra(extra)
        assert found.status == "warning" and f"pip install '.[{extra}]'" in found.fix
    found = await model_check.model(idle.home, {})
    assert found.status == "failed" and "[local]" in found.fix


async def test_a_time_zone_with_no_name_or_no_database(monkeypatch):
    monkeypatch.setattr(machine_checks, "local_zone", str)
    assert "has no name" in (await machine_checks.time_zone()).found
    monkeypatch.setattr(machine_checks, "available_timezones", set)
    assert (await machine_checks.time_zone()).status == "failed"


async def test_sockets_that_are_elsewhere_or_cannot_be_made(new_world):
    deep = new_world("d" * 100).home
    found = await home_checks.sockets(deep)
    assert found.status == "warning" and str(deep.sockets) in found.found
    deep.socket(f"d{os.getpid()}").mkdir()
    with pytest.raises(OSError):
        await home_checks.sockets(deep)


async def test_files_that_are_damaged_shared_or_another_users(copy, monkeypatch):
    home = copy.home
    (key := home.path / "keyring/mower").write_text("no key")
    assert (await home_checks.keys(home)).found == "these are damaged: mower"
    key.chmod(0o644)
    assert (await home_checks.permissions(home.path)).found == f"{key} is open to other users"
    (home.folder("yard") / "secret").write_bytes(b"short")
    with pytest.raises(FenceError, match="secret is damaged"):
        await home_checks.keys(home)
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    found = await home_checks.permissions(home.path)
    assert found.status == "failed" and f"chown -R 54321 {home.path}" in found.fix


async def test_a_clock_that_was_set_back_and_a_store_that_is_not_one(copy, monkeypatch):
    monkeypatch.setattr(home_checks, "local_now", lambda: datetime(2001, 1, 1, tzinfo=UTC))
    assert (await home_checks.clock(copy.home)).status == "warning"
    for each in copy.home.store.parent.glob("ledger.sqlite*"):
        each.write_bytes(b"not a database" * 1000)
    with pytest.raises(FenceError, match="store failed"):
        await home_checks.store(copy.home)


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("ollama:the-only-one", "ok", "which its endpoint lists"),
        ("ollama:qwen3", "failed", "ollama pull qwen3"),
        ("other", "warning", "lists only the-only-one"),
    ],
)
async def test_a_model_is_looked_for_at_its_endpoint(idle, rpc, model, name, status, words):
    Settings(model=name, base_url=model.url).save(idle.home)
    found = await model_check.model(idle.home, {})
    assert found.status == status and words in f"{found.found} {found.fix}"


async def test_an_endpoint_that_wants_a_key_or_has_no_list(idle, rpc):
    with ScriptedModel() as other:
        handler = other._server.RequestHandlerClass
        Settings(model="m", base_url=other.url).save(idle.home)
        for code, status, fix in [(401, "failed", "OPENAI_API_KEY"), (404, "warning", "/v1")]:
            handler.do_GET = lambda self, code=code: self.answer(code, {"error": {"message": "no"}})
            found = await model_check.model(idle.home, {})
            assert found.status == status and fix in found.fix


def test_a_database_that_is_out_of_reach_fails_and_its_password_is_not_shown(idle):
    optional(find_spec("psycopg"), "install the `postgres` extra")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"postgresql://me:hunter22@127.0.0.1:{deaf.getsockname()[1]}/db"
        stores.remember(idle.home.folder("governor"), PostgresLocation(url, f"fence_{'0' * 16}_1"))
        Witness(idle.home.folder("governor")).begin(Progress())
        found = checks(idle, 1)
    assert "start its database" in found["store"] and "hunter22" not in str(found)


def test_vats_that_hang_do_not_start_or_lack_their_model(idle, model, monkeypatch):

    idle.fence("up", "--detach")
    replace(Settings.load(idle.home), base_url=model.url).save(idle.home)
    found = loop.run(lambda: model_check.model(idle.home, {}))
    assert (found.status, "started without it" in found.found) == ("failed", True)
    monkeypatch.setattr(home_checks, "_PATIENCE", 0.2)
    with idle.stalled("governor"), pytest.raises(FenceError, match="did not answer"):
        loop.run(lambda: home_checks.vats(idle.home))
    (idle.home.folder("yard") / "secret").write_bytes(b"short")
    idle.kill("yard")
    eventually(lambda: "yard" not in running_in(idle.home).vats)
    found = loop.run(lambda: home_checks.vats(idle.home))
    assert found.found == "these are not ready: yard" and "yard.log" in found.fix
