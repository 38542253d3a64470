"""Everyday tools work under `fence exec`, for a user who is not root."""

import base64
import hashlib
import io
import json
import os
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from support.runs import repository
from support.web_server import WebServer, answer
from support.world import optional

from vats.sandbox.programs import why_no_isolation

_USER = {"user": 54321, "group": 54321, "extra_groups": []} if os.getuid() == 0 else {}
_TEST = """
import multiprocessing, socket, unittest
import tiny

class Test(unittest.TestCase):
    def test_it(self):
        with multiprocessing.Pool(1) as pool, socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()
            self.assertEqual(pool.apply(abs, [-tiny.ANSWER]), 42)
"""


def _wheel():
    info = "tiny-1.0.dist-info"
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42\n")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return data.getvalue()


def _tarball():
    files = {"package.json": '{"name": "tiny", "version": "1.0.0"}', "index.js": "exports.n = 43"}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (member := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


@pytest.fixture
def server(tmp_path):
    """A package index, an npm registry and a git server."""
    origin = repository(tmp_path, {"README": "cloned\n"}) / ".git"
    subprocess.run(["git", "update-server-info"], cwd=origin, check=True)
    with WebServer() as server:
        wheel, tarball = "/tiny-1.0-py3-none-any.whl", _tarball()
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(tarball).digest()).decode()}"
        dist = {"tarball": f"{server.url}/tiny.tgz", "integrity": integrity}
        versions = {"1.0.0": {"name": "tiny", "version": "1.0.0", "dist": dist}}
        files = [path for path in origin.rglob("*") if path.is_file()]
        pages = {
            "/simple/tiny/": answer(f'<a href="{wheel}">{wheel[1:]}</a>', type_="text/html"),
            wheel: answer(_wheel()),
            "/npm/tiny": answer({"dist-tags": {"latest": "1.0.0"}, "versions": versions}),
            "/tiny.tgz": answer(tarball),
            **{f"/git/{path.relative_to(origin)}": answer(path.read_bytes()) for path in files},
        }
        server.script(usual=lambda heard: pages.get(heard.target.split("?")[0], answer(status=404)))
        yield server


def _python_for_user(top):
    """Root's own Python may be closed to others. The system's can use our libraries."""
    if not _USER:
        return Path(sys.executable)
    system = Path("/usr/bin/python{}.{}".format(*sys.version_info))
    is_open = all(each.stat().st_mode & 0o001 for each in Path(sys.base_prefix, "bin").parents)
    optional(is_open or system.exists(), f"as root, this needs {system}")
    python = sys.executable if is_open else system
    subprocess.run([python, "-m", "venv", "--without-pip", top / "venv"], check=True)
    adding = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    (next(top.glob("venv/lib/*/site-packages")) / "ours.pth").write_text(adding)
    return top / "venv/bin/python"


def test_pip_npm_git_and_a_projects_tests_work(server):
    optional(not why_no_isolation(), "install bubblewrap")
    with tempfile.TemporaryDirectory() as folder:
        top, python = Path(folder), _python_for_user(Path(folder))
        files = {
            "test_it.py": _TEST,
            "package.json": "{}",
            ".gitignore": "lib\nnode_modules\n*.pyc\n",
        }
        project = repository(top / "project", files)
        (top / ".pip").mkdir()
        (top / ".pip/pip.conf").write_text(f"[global]\nindex-url = {server.url}/simple\n")
        (top / ".npmrc").write_text(f"registry={server.url}/npm\n")
        if _USER:
            subprocess.run(["chown", "-hR", "{user}:{group}".format(**_USER), top], check=True)
        env = {"HOME": folder, "FENCE_HOME": f"{folder}/home", "PATH": os.environ["PATH"]}
        env["MONTY_BIN"] = str(Path(sys.executable).with_name("monty"))

        def fence(*words):
            command = [python, "-P", "-m", "fence", *words]
            return subprocess.run(
                command, cwd=project, env=env, capture_output=True, text=True, **_USER
            )

        pip = Path(sysconfig.get_path("purelib"), "pip")
        script = f"""
            python3 {pip} install -q --no-compile --target lib tiny
            PYTHONPATH=lib python3 -m unittest -q
            npm install --silent --no-audit --no-update-notifier tiny
            node -p 'require("tiny").n'
            git clone -q {server.url}/git /tmp/clone; cat /tmp/clone/README; id -u
        """
        try:
            flags = "--host", "pypi", "--host", "npm", "--allow-read", pip
            done = fence("exec", "--apply", *flags, "sh", "-ec", script)
        finally:
            fence("down")
        assert done.returncode == 0, done.stderr
        assert done.stdout.split() == ["43", "cloned", str(_USER.get("user", os.getuid()))]
        assert "The vats are up" in done.stderr and "Ran 1 test" in done.stderr
        assert f"Reached: 127.0.0.1:{server.port}" in done.stderr
        assert json.loads((project / "package.json").read_text())["dependencies"] == {
            "tiny": "^1.0.0"
        }
        assert not (project / "node_modules").exists() and not (project / "lib").exists()
