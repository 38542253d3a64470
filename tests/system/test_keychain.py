"""Secrets and backups, with a real Secret Service of the test's own."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support.runs import run
from support.web_apis import KEY
from support.web_server import WebServer
from support.world import eventually, optional

from fence.home.status import running_in
from fence.supervisor import daemon
from vats.keychain import SERVICE
from vats.sandbox.programs import PYTHON, why_no_jail

# It starts no service, so no dialog opens.
BUS = """<busconfig><type>session</type><listen>unix:path={}/bus</listen>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"""
START = "exec gnome-keyring-daemon --foreground --unlock --components=secrets"
CONNECT = "import socket, sys; print(socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1]))"


@pytest.fixture
def service(monkeypatch):
    optional(all(map(shutil.which, ["dbus-run-session", "gnome-keyring-daemon"])), "no keyring")
    import secretstorage

    with tempfile.TemporaryDirectory() as folder:  # A socket's path has to be short.
        (config := Path(folder, "bus.conf")).write_text(BUS.format(folder))
        session = subprocess.Popen(
            ["dbus-run-session", "--config-file", config, "--", "sh", "-c", START],
            env={"PATH": os.environ["PATH"], "HOME": folder, "XDG_RUNTIME_DIR": folder},
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={folder}/bus")
        monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.SecretService.Keyring")

        def unlocked():
            with suppress(Exception):
                bus = secretstorage.dbus_init()
                return not (found := secretstorage.Collection(bus)).is_locked() and found

        try:
            with session.stdin:
                session.stdin.write(b"the login password")
            with closing((collection := eventually(unlocked)).connection):
                yield SimpleNamespace(collection=collection, folder=folder)
        finally:
            os.killpg(session.pid, signal.SIGTERM)
            session.wait()


def test_a_secret_is_encrypted_used_locked_away_and_restored_elsewhere(
    service, new_world, tmp_path
):
    world, other = new_world("home"), new_world("other")
    assert "unencrypted" in world.fence("secret", "set", "token", stdin=KEY).stderr
    assert not list(service.collection.get_all_items())  # This home is in a temporary folder.
    world.fence("secret", "encrypt")
    (item,) = service.collection.search_items({"service": SERVICE})
    key = item.get_secret().decode()

    world.fence("up", "--detach")
    with WebServer() as server:
        server.script()
        for name, token in [("api", "{secret:token}"), ("typed", KEY)]:
            world.fence("new", "http", name, server.url, "--header", f"Authorization: {token}")
        world.fence("remove", "typed", "--yes")
        assert list(world.home.path.glob("removed/typed-*/*"))
        kept = b"".join(each.read_bytes() for each in world.home.path.rglob("*") if each.is_file())
        assert KEY.encode() not in kept and key.encode() not in kept
        for vat in map(psutil.Process, running_in(world.home).vats.values()):
            assert key not in str((vat.cmdline(), vat.environ()))
        if not why_no_jail():
            (project := tmp_path / "project").mkdir()
            words = ["--allow-read", service.folder, PYTHON, "-c", CONNECT]
            assert int(run(world, project, *words, f"{service.folder}/bus").stdout) != 0
        world.fence("backup", file := tmp_path / "b", "--passphrase-file", "-", stdin="mine\r\n")

        service.collection.lock()
        world.fence("call", "api", 'get("/")')  # Its vat has the key by now.
        assert server.heard[-1].headers["authorization"] == KEY
    (line,) = world.fence("secret", "set", "new", stdin="x", status=1).stderr.splitlines()
    assert "unlock it" in line and world.home.secrets.names() == ["token"]
    daemon.stop(world.home)

    flags = ["restore", file, "--passphrase-file", "-"]
    assert "is wrong" in other.fence(*flags, stdin="yours", status=1).stderr
    assert "Your passphrase shows" in other.fence(*flags, stdin="mine").stderr
    assert other.home.secrets.get("token") == KEY
