"""Runs a program in bubblewrap's jail: our side of `jail_init`."""

import marshal
import os
import pwd
import resource
import signal
import socket
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import trio

from vats.sandbox import bubblewrap
from vats.sandbox.installation import Installation
from vats.sandbox.layout import DEV, PYTHON, ROOT, TMP, Empty, Layout
from vats.sandbox.program_spec import OWN_FILES, Isolation, JailedProgram, Mount, NotStarted, real
from vats.sandbox.running_program import RunningProgram
from vats.sandbox.signals import follow, handled, pass_signals, suspend
from vats.sandbox.streams import Streams
from vats.tasks import background

if TYPE_CHECKING:
    from vats.sandbox.jail_init import Orders

_SECONDS_TO_START, _SECONDS_TO_END = 60, 10
_MOST_DESCRIPTORS = 253  # In one message.
_INIT = ("-ESsBXutf8", "-c", "from vats.sandbox.jail_init import main; main()")


def _no_jail(why: object) -> NotStarted:
    return NotStarted(f"nothing was run, as {why}")


def _user_name() -> str:
    with suppress(KeyError):  # A container may have no entry for its user.
        return pwd.getpwuid(os.getuid()).pw_name if os.getuid() else "tenant"
    return "tenant"


def own_variables(program: JailedProgram, isolation: Isolation) -> dict[str, str]:
    home, user = isolation.home_at or real(program.private_home), _user_name()
    return {"HOME": str(home), "TMPDIR": str(TMP), "USER": user, "LOGNAME": user}


def _layout(program: JailedProgram, isolation: Isolation, own: Installation, home: str) -> Layout:
    scratch = [mount for mount in isolation.mounts if mount.how == "scratch"]
    kept_in = next((mount.kept_in for mount in scratch if mount.kept_in), None)
    layout = Layout(program, own, bool(scratch) and bubblewrap.has_overlays(kept_in))
    (user, group), name = bubblewrap.user_inside(), _user_name()
    for path, content in {
        "/etc/passwd": f"root:x:0:0::/root:/bin/sh\n{name}:x:{user}:{group}::{home}:/bin/bash\n"
        "nobody:x:65534:65534::/:/bin/false\n",
        "/etc/group": f"root:x:0:\n{name}:x:{group}:\nnogroup:x:65534:\n",
        "/etc/hosts": f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n",
    }.items():
        layout.replace_file(Path(path), os.fsencode(content))
    for module in ("jail_init.py", "connect_broker.py"):
        source = Path(__file__).with_name(module).read_bytes()
        layout.entries[OWN_FILES / "vats/sandbox" / module] = source
    return layout


def _orders(
    program: JailedProgram, environment: Mapping[str, str], layout: Layout, streams: Streams
) -> "Orders":
    if missing := bubblewrap.seccomp_missing():
        raise _no_jail(missing)
    from vats.sandbox.syscalls import isolation_filters, number_of

    limits = {
        resource.RLIMIT_CORE: 0,  # A core would put its secrets in a file.
        resource.RLIMIT_DATA: program.limits.memory,
        resource.RLIMIT_FSIZE: program.limits.file_size,
        resource.RLIMIT_CPU: program.limits.cpu_seconds,
    }
    terminal = streams.terminal
    if layout.entries[TMP] == Empty() and environment["TMPDIR"] == str(TMP):
        environment = {**environment, "TMPDIR": str(DEV / "shm")}
    return {
        "command": list(program.command),
        "environment": dict(environment),
        "cwd": str(program.cwd.absolute()),
        "limits": {kind: most for kind, most in limits.items() if most is not None},
        "ports": sorted(set((program.isolation or Isolation()).ports)),
        "streams": streams.kinds,
        "terminal": (terminal.settings, terminal.size) if terminal else None,
        "in_memory": [str(at) for at in (ROOT, TMP, DEV) if isinstance(layout.entries[at], Empty)],
        "overlays": [
            str(at)
            for at, entry in layout.entries.items()
            if isinstance(entry, Mount) and entry.how == "scratch"
        ],
        "openable": layout.openable(),
        "filters": isolation_filters(),
        "seccomp": number_of("seccomp"),
    }


class _Jail:
    """Bubblewrap's process, and the socket to the first process inside."""

    def __init__(self, process: trio.Process, control: socket.socket) -> None:
        self.process, self._control = process, control
        control.setblocking(False)

    async def start(self, orders: "Orders", streams: Streams) -> list[int]:
        """Gives the descriptors that it hands out."""
        with os.fdopen(os.memfd_create("orders"), "wb") as written, suppress(OSError):
            written.write(marshal.dumps(cast(Any, orders)))
            written.flush()
            socket.send_fds(self._control, [b"."], [written.fileno(), *streams.given])
        streams.close_given()
        with trio.move_on_after(_SECONDS_TO_START):
            said, descriptors = await self.heard()
            if said == b"started":
                return descriptors
            if said:
                raise NotStarted(bubblewrap.one_line(said.removeprefix(b"failed")))
            assert self.process.stderr
            why = bubblewrap.one_line(b"".join([data async for data in self.process.stderr]))
            raise _no_jail(bubblewrap.explained(why) or f"the jail did not start ({why})")
        raise _no_jail(f"the jail did not start in {_SECONDS_TO_START} seconds")

    async def heard(self) -> tuple[bytes, list[int]]:
        """Nothing, if it has gone."""
        while True:
            await trio.lowlevel.wait_readable(self._control)
            # A reset comes first if it left a signal unread, and its last words after that.
            with suppress(BlockingIOError, ConnectionResetError):
                said, descriptors, _, _ = socket.recv_fds(self._control, 4096, _MOST_DESCRIPTORS)
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                return said, descriptors

    def send_signal(self, number: int) -> None:
        with suppress(OSError):
            if number == signal.SIGKILL:
                self._control.shutdown(socket.SHUT_WR)
            else:
                self._control.send(bytes([number]))

    async def end(self) -> None:
        self.send_signal(signal.SIGKILL)
        with trio.CancelScope(shield=True):
            with trio.move_on_after(_SECONDS_TO_END):
                await self.process.wait()
            self.process.kill()
            await self.process.wait()
            assert self.process.stderr
            await self.process.stderr.aclose()


async def _spawned(layout: Layout, kept: ExitStack) -> _Jail:
    options = bubblewrap.Options(layout.entries, kept)
    options.words += [word for folder in layout.folders for word in ("--dir", folder)]
    options.words += ["--chdir", OWN_FILES]
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    kept.enter_context(ours)
    with theirs:
        # Not --die-with-parent: that watches the thread which started it, and trio's end.
        process = await trio.lowlevel.open_process(
            options.command(str(bubblewrap.found()), str(PYTHON), *_INIT),
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={},
            cwd="/",
            pass_fds=options.descriptors,
            start_new_session=True,
        )
    options.close_descriptors()
    return _Jail(process, ours)


@asynccontextmanager
async def isolated(
    program: JailedProgram, environment: Mapping[str, str], own: Installation
) -> AsyncIterator[RunningProgram]:
    assert program.isolation and program.walls
    if missing := bubblewrap.plainly_missing():
        raise _no_jail(missing)
    ours = program.streams == "ours"
    with ExitStack() as kept:
        try:
            streams = Streams(ours, kept)
            layout = await trio.to_thread.run_sync(
                _layout, program, program.isolation, own, environment["HOME"]
            )
            signals = kept.enter_context(trio.open_signal_receiver(*handled())) if ours else None
            jail = await _spawned(layout, kept)
        except OSError as error:
            raise NotStarted(f"cannot use {error.filename or 'a file'}: {error.strerror}") from None
        try:
            orders = _orders(program, environment, layout, streams)  # While it starts.
            descriptors = await jail.start(orders, streams)
            run = _running(jail, descriptors, orders, streams, ours, kept)
            async with background() as nursery:
                nursery.start_soon(follow, run, streams, partial(_returncode, jail, run, streams))
                if signals:
                    nursery.start_soon(pass_signals, signals, run, streams.terminal)
                yield run
        finally:
            await jail.end()


def _running(
    jail: _Jail,
    descriptors: list[int],
    orders: "Orders",
    streams: Streams,
    ours: bool,
    kept: ExitStack,
) -> RunningProgram:
    rest = iter(descriptors)
    inside = [next(rest) for _ in ("/proc", *orders["in_memory"])]
    listeners = {}
    for port in orders["ports"]:
        listening = trio.socket.from_stdlib_socket(socket.socket(fileno=next(rest)))
        listeners[port] = trio.SocketListener(kept.enter_context(listening))
    for descriptor in inside:
        kept.callback(os.close, descriptor)
    pipes = {} if ours else streams.pipes
    stdin, stdout, stderr = map(pipes.get, range(3))
    pid = jail.process.pid
    run = RunningProgram(pid, stdin, stdout, stderr, jail.send_signal, listeners, inside=inside)
    if ours:
        run.tell = streams.tell
    if terminal := streams.terminal:
        kept.callback(os.close, master := next(rest))
        kept.callback(lambda: terminal.restore(killed=run.returncode is None))
        terminal.join(master)
    return run


async def _returncode(jail: _Jail, run: RunningProgram, streams: Streams) -> int:
    while (said := (await jail.heard())[0]) == b"stopped":
        if streams.terminal and streams.terminal.is_raw:
            await suspend(run, streams.terminal)
    await jail.process.wait()
    return int(said.split()[1]) if said.startswith(b"ended ") else -signal.SIGKILL
