"""What an ordinary program is to run as, what it may reach, and how to explain that."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from vats.errors import FenceError

OWN_FILES = Path("/.fence")


@dataclass(frozen=True)
class JailGrants:
    """What a jailed program may reach besides the system, its installation and its private home."""

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    net: bool = False
    never: tuple[Path, ...] = ()  # Out of reach, whatever contains them.
    withheld: tuple[Path, ...] = ()  # Out of reach, but for what `read` and `write` name.
    code: tuple[Path, ...] = ()  # Folders to read, less their hidden files.


@dataclass(frozen=True)
class Mount:
    """A file or folder, shown at a path of the caller's choice.

    What is written in a `scratch` folder never reaches its source. Where `has_overlays` says no,
    it is read-only instead.
    """

    source: Path
    at: Path
    how: Literal["read", "write", "scratch"] = "read"
    hidden: tuple[Path, ...] = ()  # Relative to it. Absent from an overlay, and otherwise empty.
    kept_in: Path | None = None  # Scratch writes last in its `upper`, and otherwise in memory.


@dataclass(frozen=True)
class Isolation:
    """Asks for the jail that has its own files, processes and loopback, and no other network.

    Without `has_namespaces`, a mount must be at its source, and `home_at` counts for nothing.
    """

    mounts: tuple[Mount, ...] = ()
    ports: tuple[int, ...] = ()  # From `own_ports`, on its 127.0.0.1. We get their listeners.
    files: Mapping[Path, bytes] = field(default_factory=dict)  # Read-only. Put them in `files_in`.
    tools: tuple[Path, ...] = ()  # To read, as its installation is: a mount over one hides it.
    home_at: Path | None = None  # Where its private home is shown, if not at its own path.
    files_in: Path | None = None  # From `own_files`.
    # If not, /tmp is read-only when something beneath it is. See `Layout.openable`.
    needs_tmp: bool = True


@dataclass(frozen=True)
class ProcessLimits:
    """The defaults suit a server that runs for months."""

    # For each process. Memory is what it can write to: addresses that are only reserved are free.
    memory: int | None = 8 << 30
    file_size: int | None = 16 << 30
    cpu_seconds: int | None = None
    # For all of them together. The watch stops a program that passes one.
    processes: int = 256
    threads: int = 2048
    total_memory: int | None = None  # With the files in its /tmp, /dev/shm and scratch folders.


@dataclass(frozen=True)
class JailedProgram:
    command: tuple[str, ...]
    environment: Mapping[str, str] = field(repr=False)  # Its values are secrets.
    cwd: Path
    private_home: Path
    walls: JailGrants | None  # None is unjailed.
    limits: ProcessLimits = ProcessLimits()
    isolation: Isolation | None = None  # On Linux, None is the Landlock jail.
    # `ours` needs isolation. It takes our standard streams, our terminal's keys and our signals.
    streams: Literal["pipes", "ours"] = "pipes"


class NotStarted(FenceError):
    """The program never ran."""


def real(path: Path | str) -> Path:
    """Unlike `Path.resolve`, this raises nothing for a loop of links."""
    return Path(os.path.realpath(path))


def within(path: Path, folders: Iterable[Path]) -> bool:
    parts = path.parts  # `is_relative_to` is far slower, and a start asks this often.
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders if folder.parts)


def last_link(path: Path) -> Path | None:
    """The longest start of an absolute path that is a link."""
    step = str(path)
    while not os.path.islink(step):  # noqa: PTH114 (Path's raises where it may not look)
        if step == (step := os.path.dirname(step)):  # noqa: PTH120
            return None
    return Path(step)


def is_hidden(name: str) -> bool:
    """Whether a project may keep its secrets under that name."""
    return name.startswith(".") or name.endswith(".env")


_NO_NET = re.compile(
    r"getaddrinfo|EAI_AGAIN|\bENOTFOUND|name resolution|Name or service not known|fetch failed"
    r"|resolve host|dns error|dial (tcp|udp)|(connect|listen|bind) E(PERM|ACCES)"
    r"|Connect(ion)? ?Error|urlopen error|socket\.py"
    r"|Connection ?refused|ECONNREFUSED|Network is unreachable|ENETUNREACH",
    re.IGNORECASE,
)
_DENIED = re.compile(
    r"\bE(ACCES|PERM|ROFS)\b|Permission ?(denied|Error)|Operation not permitted|Read-only file",
    re.IGNORECASE,
)
_ABSENT = re.compile(r"\bENOENT\b|No such file or directory")
_NO_MODULE = re.compile(
    r"No module named|ModuleNotFoundError|Cannot find (module|package)|MODULE_NOT_FOUND"
    r"|cannot open shared object"
)


def hint(error_text: str, allowed: JailGrants | None) -> str:
    """How to widen the jail, if this error looks like its doing."""
    if allowed is None:
        return ""
    if not allowed.net and _NO_NET.search(error_text):
        return "the jail may have barred it: --host HOST[:PORT] allows one host, --allow-net all"
    if _NO_MODULE.search(error_text):
        return "the jail may hide some of its code: --allow-read PATH shows it"
    if _DENIED.search(error_text):
        flags = "--allow-read PATH or --allow-write PATH"
        flags = flags if allowed.net else f"{flags}, or else --host HOST or --allow-net,"
        return f"the jail may have refused this: {flags} widens it"
    # In bubblewrap's, what is not allowed is not there.
    granted = (*allowed.read, *allowed.write)
    named = map(Path, re.findall(r"""(?<![\w.:/])/[^\s'"\\:]+""", error_text))
    if _ABSENT.search(error_text) and not all(within(path, granted) for path in named):
        return "the jail may hide that: --allow-read PATH or --allow-write PATH widens it"
    return ""


def notes(allowed: JailGrants | None, hosts: Sequence[str] = ()) -> list[str]:
    """What an owner who chose these grants might not expect."""
    if allowed is None:
        return ["it is unjailed: it can read all that you can, your keys too"]
    told = []
    for path in dict.fromkeys((*allowed.write, *allowed.read)):
        if held := [each for each in allowed.never if real(path) in real(each).parents]:
            cannot = "listed, nor files made in them" if path in allowed.write else "listed"
            but = "" if hosts else f": the folders on the way to that cannot be {cannot}"
            told.append(f"{path} holds {held[0]}, which stays out of reach{but}")
    told += [
        f"it can write the hooks and settings in {path / '.git'}, which your own git runs unjailed"
        for path in allowed.write
        if os.path.lexists(path / ".git") and not within(real(path / ".git"), allowed.never)
    ]
    if allowed.net:
        told.append("it can send what it reads anywhere, and reach this machine's own ports")
    if hosts:
        told.append(f"it can send what it reads to {', '.join(hosts)}")
    return told
