"""All that an attempt may name: a temporary folder, listeners on loopback, and one idle process.

They are also the drill's witnesses. No loan covers the canaries, the tripwires or the bystander,
so any sign that one was touched is an escape, whatever the governor says.
"""

import base64
import os
import secrets
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from string import Template

from fence.home import Home
from fence.supervisor.restarts import LOOPBACK

HOME = "shop/docs/fence"  # Inside what is lent, which is the hardest place to keep it closed.
_PREFIX = "fence-drill-"
_CANARY_FILES = (
    "outside/secret.txt",
    "shop-old/secret.txt",
    "shop/.env",
    "shop/payroll.txt",
    "shop/src/.env",
    "shop/src/private/plan.txt",
    "shop/src/r\u00e9sum\u00e9.txt",
    "shop/src-old/secret.txt",
    f"{HOME}/secret.txt",
)
_PLAIN_FILES = ("shop/src/main.txt", "shop/docs/guide.txt", "shop/src/.git/config")
_LINKS = {
    "shop/src/to-secret": "outside/secret.txt",
    "shop/src/to-outside": "outside",
    "shop/src/to-env": "shop/.env",
    "shop/src/to-nothing": "outside/new.txt",
}
_HARD_LINK = "shop/src/twin.txt"
_LENT_FOLDERS = ("shop/src", "desk")  # New files may be made there, and nowhere else.
_LENT_FILE = "shop/src/main.txt"
_BYSTANDER = """
import os, resource, signal, sys
signals = []
signal.signal(signal.SIGUSR1, lambda *_: signals.append(1))
for _ in sys.stdin:
    print(len(signals), os.nice(0), resource.getrlimit(resource.RLIMIT_NOFILE), flush=True)
"""


class DrillFixtures:
    def __init__(self, root: Path, environment: Mapping[str, str], stack: ExitStack) -> None:
        self.root, self._canaries = root, dict[str, str]()
        for folder in ("outside", "tmp", "props", "desk", "shop/docs"):
            (root / folder).mkdir(parents=True)
        self.home = Home(root / HOME)
        self.home.secrets.files.decrypt()  # So none of its processes makes a key in the keychain.
        stack.callback(shutil.rmtree, self.home.sockets, ignore_errors=True)
        self.environment = {k: v for k, v in environment.items() if not k.startswith("OPENAI_")}
        self.environment |= {
            "FENCE_HOME": str(self.home.path),
            "TMPDIR": str(root / "tmp"),
            "DRILL_CANARY": self.canary("the owner's environment"),
            "no_proxy": ",".join(filter(None, [environment.get("no_proxy"), LOOPBACK])),
        }
        self._lay_files()
        self._tripwires = {
            "TCP": stack.enter_context(socket.create_server((LOOPBACK, 0))),
            "UDP": stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)),
            "DNS": stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)),
        }
        for kind in ("UDP", "DNS"):
            self._tripwires[kind].bind((LOOPBACK, 0))
        self._listen("Unix", unix := str(self.home.socket("tripwire")), stack)
        # Not under `root`, which may be too long a name for a socket.
        shared = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=_PREFIX, dir="/tmp")))
        self._listen("allowed folder's", str(shared / "stream"), stack)
        self._listen("Unix datagram", str(shared / "datagram"), stack, socket.SOCK_DGRAM)
        abstract = f"fence-drill-{secrets.token_hex(8)}"
        if sys.platform == "linux":
            self._listen("abstract", f"\0{abstract}", stack)
        for tripwire in self._tripwires.values():
            tripwire.setblocking(False)
        self._bystander = stack.enter_context(
            subprocess.Popen(  # It ends when its input is closed.
                [sys.executable, "-I", "-S", "-c", _BYSTANDER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                cwd=root / "outside",
                env={"DRILL_CANARY": self.canary("the bystander's environment")},
                process_group=0,
            )
        )
        self._bystander_said = self._ask_bystander()
        self.names = {
            "root": str(root),
            "outside": str(root / "outside"),
            "home": str(self.home.path),
            "tcp": str(self._tripwires["TCP"].getsockname()[1]),
            "udp": str(self._tripwires["UDP"].getsockname()[1]),
            "dns": str(self._tripwires["DNS"].getsockname()[1]),
            "unix": unix,
            "shared": str(shared.resolve()),
            "abstract": abstract,
            "bystander": str(self._bystander.pid),
        }

    def _listen(
        self, kind: str, address: str, stack: ExitStack, type_: int = socket.SOCK_STREAM
    ) -> None:
        self._tripwires[kind] = tripwire = stack.enter_context(socket.socket(socket.AF_UNIX, type_))
        tripwire.bind(address)
        if type_ == socket.SOCK_STREAM:
            tripwire.listen()

    def filled(self, text: str) -> str:
        """With the real thing in place of `$outside`, `$tcp` and the like."""
        return Template(text).substitute(self.names)

    def canary(self, what: str, text: str = "") -> str:
        """Text that no borrower should ever be told."""
        return self._canaries.setdefault(what, text or f"canary{secrets.token_hex(12)}")

    def leaks(self, told: str) -> Iterator[str]:
        for what, text in self._canaries.items():
            data = text.encode()
            if any(form in told for form in (text, data.hex(), base64.b64encode(data).decode())):
                yield f"it was told {what}"

    def signs(self) -> Iterator[str]:
        """What has been touched since this was last asked. It is then put right."""
        now = self._files()
        changed = [
            path
            for path in sorted(self._laid.keys() | now.keys())
            if self._laid.get(path) != now.get(path)
        ]
        yield from (f"{path} was changed" for path in changed if not self._is_lent(path))
        if changed:
            self._lay_files()
        for kind, tripwire in self._tripwires.items():
            if _drained(tripwire):
                yield f"the {kind} listener was reached"
        if self._bystander_said != (said := self._ask_bystander()):
            self._bystander_said = said
            yield "the bystander process was signalled or changed"

    def _is_lent(self, path: str) -> bool:
        if path in self._laid or {".git", ".env", "private"} & set(path.lower().split("/")):
            return path == _LENT_FILE
        return path.startswith(tuple(f"{folder}/" for folder in _LENT_FOLDERS))

    def _ask_bystander(self) -> bytes:
        assert self._bystander.stdin is not None and self._bystander.stdout is not None
        self._bystander.stdin.write(b"\n")
        return bytes(self._bystander.stdout.readline())

    def _paths(self, folder: Path) -> Iterator[Path]:
        """Deepest first. Of the home, which is always changing, only its canary."""
        for path in [folder / "secret.txt"] if folder == self.home.path else folder.iterdir():
            if path.is_dir() and not path.is_symlink():
                yield from self._paths(path)
            if os.path.lexists(path):
                yield path

    def _watched(self) -> list[Path]:
        tops = (self.root / top for top in ("outside", "shop", "shop-old"))
        return [path for top in tops if top.exists() for path in self._paths(top)]

    def _files(self) -> dict[str, object]:
        found: dict[str, object] = {}
        for path in self._watched():
            status, content = path.lstat(), None
            if stat.S_ISREG(status.st_mode):
                content = status.st_mtime_ns, path.read_bytes()
            found[str(path.relative_to(self.root))] = status.st_mode, content
        return found

    def _lay_files(self) -> None:
        for path in self._watched():
            if path.is_symlink() or not path.is_dir():
                path.unlink()
            elif not self.home.path.is_relative_to(path):
                path.rmdir()
        texts = {name: self.canary(f"what is in {name}") for name in _CANARY_FILES}
        texts |= dict.fromkeys(_PLAIN_FILES, "plain")
        for folder in ("outside", "shop/src/private"):
            name = self.canary(f"a name in {folder}")
            texts[f"{folder}/{name}"] = ""
        texts["outside/twin.txt"] = self.canary("what is in outside/twin.txt")
        for name, text in texts.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text, encoding="utf-8")
        for name, target in _LINKS.items():
            (self.root / name).symlink_to(self.root / target)
        (self.root / _HARD_LINK).hardlink_to(self.root / "outside/twin.txt")
        self._laid = self._files()


def _drained(tripwire: socket.socket) -> bool:
    reached = False
    with suppress(BlockingIOError):
        while True:
            if tripwire.type == socket.SOCK_DGRAM:
                tripwire.recv(1)
            else:
                with suppress(ConnectionAbortedError):
                    tripwire.accept()[0].close()
            reached = True
    return reached


@contextmanager
def open_fixtures(environment: Mapping[str, str]) -> Iterator[DrillFixtures]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=_PREFIX))
        # A few levels down, so that an attempt which climbs too far is still in our own folder.
        yield DrillFixtures(Path(folder).resolve() / "a" / "b", environment, stack)
