"""Turns a jail's grants into the list of files and folders that Landlock or Seatbelt is to allow.

Landlock can only allow, and what it allows on a folder holds for all beneath. So to keep something
back, we allow its siblings and those of each folder above it, and nothing on those folders.
"""

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from vats.errors import UsageError
from vats.sandbox.installation import Installation, redirected
from vats.sandbox.program_spec import JailGrants, is_hidden, real, within

_SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /etc /nix/store /snap /dev/random /dev/urandom
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /proc/version
    /proc/filesystems /proc/sys/vm/overcommit_memory /proc/sys/kernel/osrelease
    /sys/devices/system/cpu /sys/kernel/mm/transparent_hugepage
"""
# Not /System/Volumes, under which the whole disk appears again.
_SYSTEM_ON_MACOS = """
    /usr /bin /sbin /etc /nix/store /dev/random /dev/urandom /System/Library /System/Cryptexes
    /System/Volumes/Preboot/Cryptexes /Library/Apple /Library/Frameworks /Library/Java
    /Library/Developer/CommandLineTools /Applications/Xcode.app
    /Library/Preferences/com.apple.dt.Xcode.plist /var/db/dyld /var/db/timezone /var/select
    /opt/homebrew/bin /opt/homebrew/sbin /opt/homebrew/Cellar /opt/homebrew/lib /opt/homebrew/opt
    /opt/homebrew/share /opt/homebrew/etc/openssl@3 /opt/homebrew/etc/ca-certificates
"""
_FOR_NAMES = "/etc/resolv.conf /run/systemd/resolve"
_SETTINGS = ("/etc", "/usr/etc", "/usr/local/etc")
# Anyone may read these, yet people keep their own work and their credentials in them.
_NOT_THE_SYSTEMS = "/usr/src /usr/local/src /usr/local/var /etc/environment /etc/uv"
_REGISTRY_SETTINGS = ("npmrc", "pip.conf")
_FILLED_BY_TOOLS = ("node_modules", "site-packages", "__pycache__")


def writable(allowed: JailGrants, private_home: Path) -> list[Path]:
    return [real(path) for path in (private_home, *allowed.write)]


def system_paths(net: bool) -> list[Path]:
    system = _SYSTEM_ON_MACOS if sys.platform == "darwin" else _SYSTEM
    return list(map(Path, (system + (_FOR_NAMES if net else "")).split()))


def private_in_system() -> Iterator[Path]:
    yield from map(Path, _NOT_THE_SYSTEMS.split())
    for folder in _SETTINGS:
        yield from _private_in(folder)


def grants(allowed: JailGrants, private_home: Path, own: Installation) -> dict[str, list[str]]:
    """Paths to `read`, to `write` and only to `list`. None passes through a link."""
    never = [real(path) for path in allowed.never]
    changeable = writable(allowed, private_home)
    for path in (*allowed.read, *allowed.write):
        check_grant(path, never, changeable)
    system = set(map(real, system_paths(allowed.net)))
    withheld = [*never, *map(real, allowed.withheld)]
    code = [path for path in {*own.code, *allowed.code} if real(path) == path]
    installed = {path for path in own.readable if real(path) == path}
    # A project may lie in a folder that is otherwise granted whole, such as /usr/local.
    outer = (system | installed) & {above for each in own.listable for above in each.parents}
    exposed = [project for project in own.listable if within(project, outer)]
    hidden = [path for project in exposed for path in entries(project) if is_hidden(path.name)]
    kept_back = [*withheld, *hidden, *map(real, private_in_system())]
    # File by file, since a grant on `src` would hold for a `src/.env`, even a later one.
    code_files = [path for folder in code for path in entries(folder) if not is_hidden(path.name)]
    read = [
        *around(system, kept_back),
        *around(installed & outer, [*withheld, *hidden]),
        *around([*(installed - outer), *code_files], withheld),
        *around(map(real, allowed.read), never),
    ]
    write = [real(private_home), *around(map(real, allowed.write), never)]
    listed = [
        folder
        for folder in (*own.listable, *code)
        if not within(folder, withheld) and not any(folder in each.parents for each in withheld)
    ]
    paths = {"read": read, "write": write, "list": listed}
    return {access: sorted(set(map(str, each))) for access, each in paths.items()}


def check_grant(path: Path, never: Sequence[Path], changeable: Sequence[Path]) -> None:
    target = real(path)
    if within(target, changeable[:1]):
        return
    if inside := [each for each in never if target.is_relative_to(each)]:
        raise UsageError(f"{path} cannot be allowed: {inside[0]} is always out of reach")
    if not os.access(target, os.F_OK):
        raise UsageError(f"{path} cannot be allowed, as it is not there: make it, or leave it out")
    if redirected(path, changeable) and not within(target, changeable):
        raise UsageError(f"{path} is a link that the program can change: allow {target} itself")


def entries(folder: Path) -> Iterator[Path]:
    """Its files at any depth. A folder that is hidden, or that a tool fills, comes whole."""
    for parent, folders, files in os.walk(folder):
        whole = [name for name in folders if is_hidden(name) or name in _FILLED_BY_TOOLS]
        folders[:] = set(folders).difference(whole)
        yield from map(Path(parent).joinpath, [*files, *whole])


def _private_in(folder: str) -> Iterator[Path]:
    """What an ordinary user could not read there, which root can for being its owner."""
    with suppress(OSError), os.scandir(folder) as listing:
        for entry in listing:
            if entry.is_symlink():
                continue
            needed = stat.S_IROTH | (stat.S_IXOTH if entry.is_dir() else 0)
            try:
                public = entry.stat().st_mode & needed == needed
            except OSError:
                public = False
            if not public or entry.name in _REGISTRY_SETTINGS:
                yield Path(entry)
            elif entry.is_dir():
                yield from _private_in(entry.path)


def around(paths: Iterable[Path], kept_back: Sequence[Path]) -> Iterator[Path]:
    kept, above = set(kept_back), {folder for path in kept_back for folder in path.parents}
    # A rule holds for a file under all its names.
    kept_files = {None, *map(_identity, kept)}
    waiting = [path for path in paths if kept.isdisjoint(path.parents)]
    while waiting:
        path = waiting.pop()
        if path in kept or _identity(path) in kept_files:
            continue
        if path in above:
            with suppress(OSError):
                waiting += path.iterdir()
        else:
            yield path


def _identity(path: Path) -> tuple[int, int] | None:
    """None for a link, which is judged by where it leads, and for what is not there."""
    try:
        status = path.lstat()
    except OSError:
        return None
    return None if stat.S_ISLNK(status.st_mode) else (status.st_dev, status.st_ino)
