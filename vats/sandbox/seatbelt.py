"""Runs a program in the jail on macOS, which has no mounts and no loopback of its own.

So each file is at its own path, and the ports are the machine's. The program can connect to no
others, and `admits` tells its connections from those of anyone else on the machine.
"""

import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import trio

from vats.errors import UsageError
from vats.hosts import LOOPBACK
from vats.sandbox import seatbelt_gate
from vats.sandbox.grants import grants, writable
from vats.sandbox.installation import Installation, redirected
from vats.sandbox.layout import PYTHON, ROOT
from vats.sandbox.monitored import monitored, orders_for
from vats.sandbox.program_spec import OWN_FILES, Isolation, JailedProgram, NotStarted, real, within
from vats.sandbox.running_program import Address, RunningProgram
from vats.sandbox.seatbelt_profile import MARK, Profile, members
from vats.sandbox.streams import Streams


def has_namespaces() -> bool:
    """Whether an isolated program has paths and a loopback of its own on this platform."""
    return not seatbelt_gate.is_used()


def own_files() -> Path:
    """For `Isolation.files_in`."""
    if has_namespaces():
        return OWN_FILES
    return real(tempfile.gettempdir()) / f"fence-jail-{secrets.token_hex(8)}"


def own_ports(usual: Sequence[int]) -> tuple[int, ...]:
    """Those, or as many that are free. If another takes one meanwhile, nothing starts."""
    if has_namespaces():
        return tuple(usual)
    with ExitStack() as held:
        bound = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in usual]
        return tuple(each.getsockname()[1] for each in bound)


def _grants(program: JailedProgram, own: Installation, folder: Path) -> dict[str, list[str]]:
    assert program.walls
    allowed, asked = program.walls, program.isolation or Isolation()
    changeable = writable(allowed, program.private_home)
    for mount in asked.mounts:
        if mount.at != mount.source or mount.hidden or mount.how == "scratch":
            raise UsageError(f"{mount.source} cannot be mounted: Seatbelt has no mounts")
        if redirected(mount.source, [*changeable, *map(real, allowed.never)]):
            raise NotStarted(
                f"{mount.source} is behind a link that a program could make: remove it"
            )
    changeable += [real(mount.source) for mount in asked.mounts if mount.how == "write"]
    own.readable.update(real(path) for path in asked.tools if not redirected(path, changeable))
    if program.isolation:
        own.readable.update(map(real, Installation([str(PYTHON)], "", ROOT, []).readable))
    granted = grants(allowed, program.private_home.absolute(), own)
    granted["read"].append(str(folder))
    for mount in asked.mounts:
        granted[mount.how].append(str(real(mount.source)))
    # On macOS a program has to list its folder to learn which that is.
    if not within(cwd := real(program.cwd), map(real, (*allowed.never, *allowed.withheld))):
        granted["list"].append(str(cwd))
    return granted


def _lay_files(asked: Isolation, kept: ExitStack) -> Path:
    folder = asked.files_in or own_files()
    folder.mkdir(mode=0o700)
    kept.callback(shutil.rmtree, folder, ignore_errors=True)
    for path, content in {**asked.files, folder / MARK: b""}.items():
        if folder not in path.parents:
            raise UsageError(f"nothing can be put at {path}: Seatbelt has no mounts")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o500 if content.startswith(b"#!") else 0o400)
    return folder


def _listener(port: int, kept: ExitStack) -> trio.SocketListener:
    try:
        bound = socket.create_server((LOOPBACK, port), backlog=socket.SOMAXCONN)
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise NotStarted(f"port {port} cannot be opened for the jail: {why}") from None
    return trio.SocketListener(kept.enter_context(trio.socket.from_stdlib_socket(bound)))


def _holds(monitor: int, folder: str, theirs: Address, ours: Address) -> bool:
    """Whether a process of the jail has the far end of that connection."""
    import psutil

    for pid in members(monitor, folder):
        with suppress(psutil.Error):  # It may have just ended.
            for each in psutil.Process(pid).net_connections("tcp"):
                ends = [end for end in (each.laddr, each.raddr) if end]
                if [(ip.removeprefix("::ffff:"), port) for ip, port in ends] == [theirs, ours]:
                    return True
    return False


@asynccontextmanager
async def in_seatbelt(
    program: JailedProgram, environment: Mapping[str, str], own: Installation
) -> AsyncIterator[RunningProgram]:
    assert program.walls
    asked = program.isolation or Isolation()
    with ExitStack() as kept:
        try:
            folder = _lay_files(asked, kept)
            granted = await trio.to_thread.run_sync(_grants, program, own, folder)
            streams = Streams(program.streams == "ours", kept)
            terminal = streams.terminal.open_own(kept) if streams.terminal else None
        except OSError as error:
            raise NotStarted(f"cannot use {error.filename or 'a file'}: {error.strerror}") from None
        listeners = {port: _listener(port, kept) for port in sorted(set(asked.ports))}
        profile = Profile(
            grants=granted,
            net=program.walls.net,
            ports=list(listeners),
            own=str(folder),
            terminal=os.ttyname(terminal) if terminal else None,
        )
        orders = orders_for(program, environment) | {"seatbelt": profile}
        async with monitored(orders, streams, terminal) as run:
            holds = partial(_holds, run.pid, str(folder))
            run.listeners, run.admits = listeners, partial(trio.to_thread.run_sync, holds)
            yield run
