"""Finds bubblewrap, spells a `Layout` as its options, and says how to mend it if it fails."""

import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from vats.sandbox.commands import SYSTEM_PATH
from vats.sandbox.layout import DEV, ROOT, Empty, Entry, Link
from vats.sandbox.program_spec import Mount, NotStarted, real

# Root is an ordinary user inside: tar, Chromium and agents all behave otherwise for root.
_IN_PLACE_OF_ROOT = 1000
_OLDEST_KERNEL = (5, 14)  # For the `connect_broker`.
_SECONDS_TO_PROBE = 30
_INSTALL = "run `sudo apt install bubblewrap` (it has that name for dnf, pacman, zypper and apk)"
_APPARMOR = (
    "run `sudo apt install apparmor-profiles && sudo install -m 644"
    " /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/"
    " && sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`"
)
_CONTAINER = (
    "start it with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined"
    " --security-opt systempaths=unconfined` (for Podman, `--security-opt unmask=ALL`)"
)
_NO_NAMESPACES = r"new namespace|[ug]id map|setgroups|loopback: |mount proc|/ slave|pivot_root"
_SYSCTLS = {"user.max_user_namespaces": 15000, "kernel.unprivileged_userns_clone": 1}


@dataclass(frozen=True)
class NoIsolation:
    why: str
    fix: str

    def __str__(self) -> str:
        return f"{self.why}: {self.fix}"


def found() -> str | None:
    folders = [folder for folder in os.get_exec_path() if folder.startswith("/")]
    return shutil.which("bwrap", path=os.pathsep.join([*folders, *SYSTEM_PATH]))


def user_inside() -> tuple[int, int]:
    return os.getuid() or _IN_PLACE_OF_ROOT, os.getgid() or _IN_PLACE_OF_ROOT


class Options:
    """Bubblewrap's options, and the descriptors that they name, which close with `kept`."""

    def __init__(self, entries: Mapping[Path, Entry], kept: ExitStack) -> None:
        self.descriptors: list[int] = []
        self._kept = kept
        user, group = user_inside()
        self.words: list[object] = ["--unshare-user", "--uid", user, "--gid", group]
        self.words += [f"--unshare-{name}" for name in ("pid", "net", "ipc", "uts", "cgroup-try")]
        self.words += ["--cap-drop", "ALL", "--as-pid-1", "--proc", "/proc"]
        for at in sorted(entries.keys() - {ROOT}):
            self.words += [*self._spelt(at, entries[at]), at]
        # /proc too, since root owns the machine's settings there, capabilities or none.
        self._sealed = [*(at for at, entry in entries.items() if entry == Empty()), "/proc"]

    def command(self, program: str, *command: str) -> list[str]:
        words = [*self.words, *(word for at in self._sealed for word in ("--remount-ro", at))]
        listed = self._holding(b"".join(os.fsencode(str(word)) + b"\0" for word in words))
        return [program, "--args", str(listed), *command]

    def close_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())

    def _keep(self, descriptor: int) -> int:
        if not self.descriptors:
            self._kept.callback(self.close_descriptors)
        self.descriptors.append(descriptor)
        return descriptor

    def _holding(self, content: bytes) -> int:
        descriptor = self._keep(os.memfd_create("jail"))
        os.pwrite(descriptor, content, 0)
        return descriptor

    def _spelt(self, at: Path, entry: Entry) -> list[object]:
        match entry:
            case Empty():
                return ["--dev" if at == DEV else "--tmpfs"]
            case Link(target):
                return ["--symlink", target]
            case bytes():
                mode = "0555" if entry.startswith(b"#!") else "0444"
                return ["--perms", mode, "--ro-bind-data", self._holding(entry)]
            case Mount(how="scratch"):
                return self._overlay(entry)
        source = self._keep(os.open(entry.source, os.O_PATH | os.O_NOFOLLOW))
        opened = Path(f"/proc/self/fd/{source}").readlink()
        if opened != entry.source or stat.S_ISLNK(os.fstat(source).st_mode):
            raise NotStarted(f"{entry.source} has just become a link: remove that")
        return ["--bind-fd" if entry.how == "write" else "--ro-bind-fd", source]

    def _overlay(self, mount: Mount) -> list[object]:
        words: list[object] = ["--overlay-src", mount.source]
        if mount.hidden:
            whiteouts = Path(self._kept.enter_context(TemporaryDirectory(dir="/dev/shm")))
            for path in mount.hidden:
                with suppress(FileExistsError, NotADirectoryError):  # Its folder is hidden.
                    (whiteouts / path).parent.mkdir(parents=True, exist_ok=True)
                    os.mknod(whiteouts / path, stat.S_IFCHR, 0)
            words += ["--overlay-src", whiteouts]
        if mount.kept_in is None:
            return [*words, "--tmp-overlay"]
        layers = mount.kept_in / "upper", mount.kept_in / "work"
        for folder in layers:
            if real(folder) != folder:
                raise NotStarted(f"there is a link on the way to {folder}: remove it")
            folder.mkdir(parents=True, exist_ok=True)
        return [*words, "--overlay", *layers]


def _sysctl(name: str) -> int | None:
    with suppress(OSError, ValueError):
        return int(Path("/proc/sys", *name.split(".")).read_text())
    return None


def _set(name: str, value: int) -> str:
    return f"run `sudo sysctl -w {name}={value}`, and put that setting in /etc/sysctl.d to keep it"


def _in_a_container() -> bool:
    signs = ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io")
    return any(map(os.path.exists, signs))


def plainly_missing() -> NoIsolation | None:
    """What can be told without starting anything."""
    if sys.platform != "linux":
        return NoIsolation("bubblewrap needs Linux", "run Good Fences in a Linux virtual machine")
    if not found():
        return NoIsolation("bubblewrap is not installed", _INSTALL)
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < _OLDEST_KERNEL:
        return NoIsolation("this kernel is too old", "boot Linux 5.14 or later (on Windows, WSL 2)")
    if (_sysctl(scope := "kernel.yama.ptrace_scope") or 0) > 1:
        return NoIsolation("the jail may not look at its programs' connections", _set(scope, 1))
    return None


def seccomp_missing() -> NoIsolation | None:
    try:
        from vats.sandbox.syscalls import isolation_filters

        isolation_filters()
    except (RuntimeError, OSError, AttributeError):
        fix = "run `sudo apt install libseccomp2`, or `sudo dnf install libseccomp`"
        return NoIsolation("the jail needs seccomp, and libseccomp 2.5 or later", fix)
    return None


def explained(said: str) -> NoIsolation | None:
    """What is wrong with this machine, if that is why bubblewrap said this."""
    if "Unknown option" in said:
        fix = "upgrade it to 0.10 or later, or to your distribution's latest security update"
        return NoIsolation(f"this bubblewrap is too old ({said})", fix)
    if not re.search(_NO_NAMESPACES, said):
        return None
    for name, value in _SYSCTLS.items():
        if _sysctl(name) == 0:
            return NoIsolation("user namespaces are turned off", _set(name, value))
    if _in_a_container():
        return NoIsolation("this container does not let bubblewrap make a jail", _CONTAINER)
    if _sysctl("kernel.apparmor_restrict_unprivileged_userns") == 1:
        return NoIsolation("AppArmor does not let bubblewrap make a jail", _APPARMOR)
    fix = "allow user namespaces here (in a systemd service, RestrictNamespaces=no)"
    return NoIsolation(f"bubblewrap cannot make a jail ({said})", fix)


def _complaint(program: str, entries: Mapping[Path, Entry]) -> str:
    """What bubblewrap says against a jail with these, in which only `true` runs."""
    system: dict[Path, Entry] = {
        path: Link(path.readlink()) if path.is_symlink() else Mount(path, path)
        for path in ROOT.iterdir()
        if re.fullmatch(r"usr|s?bin|lib.*|nix|etc", path.name)
    }
    true = shutil.which("true", path=os.pathsep.join([*SYSTEM_PATH, *os.get_exec_path()]))
    try:
        with ExitStack() as kept:
            options = Options({**system, DEV: Empty(True), **entries}, kept)
            ran = subprocess.run(
                options.command(program, str(real(Path(true or "true").parent) / "true")),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={},
                pass_fds=options.descriptors,
                timeout=_SECONDS_TO_PROBE,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (one_line(ran.stderr) or f"status {ran.returncode}") if ran.returncode else ""


def one_line(said: bytes) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in os.fsdecode(said)).split())[:400]


def why_no_isolation() -> NoIsolation | None:
    """Tries it."""
    return plainly_missing() or seccomp_missing() or _refusal(str(found()))


@cache
def _refusal(program: str) -> NoIsolation | None:
    if not (said := _complaint(program, {})):
        return None
    return explained(said) or NoIsolation(f"bubblewrap fails ({said})", "reinstall it")


def has_overlays(kept_in: Path | None = None) -> bool:
    """Whether a scratch mount can be written, if it keeps its writes on that folder's disk."""
    if plainly_missing():
        return False
    on_disk = kept_in and next(path for path in (kept_in, *kept_in.parents) if path.is_dir())
    return _overlays_work(str(found()), on_disk and real(on_disk))


@cache
def _overlays_work(program: str, disk: Path | None) -> bool:
    with suppress(OSError), TemporaryDirectory(dir=disk) as made:
        (source := real(made) / "source").mkdir()
        mount = Mount(source, Path("/scratch"), "scratch", (Path("x"),), disk and real(made))
        return not _complaint(program, {mount.at: mount})
    return False
