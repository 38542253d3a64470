"""The first process in bubblewrap's jail. When it ends, the kernel ends all the others.

It has only the standard library, and a socket to us as its standard input. Its orders come there,
where no other process can see them. It binds the ports, makes the terminal, starts the program
under seccomp, and hands the descriptors out. Then it serves until the program ends or we hang up.

It says `started`, `failed WHY`, `stopped` and `ended STATUS`. We send it signals, a byte for each.
The program cannot signal it, since it is the first, nor read it, since it is not dumpable.
"""

import _thread
import ctypes
import errno
import fcntl
import marshal
import os
import resource
import select
import signal
import socket
import struct
import termios
from contextlib import suppress

from vats.sandbox.connect_broker import ConnectBroker, checked, libc, mounts_at

TYPE_CHECKING = False  # `typing` is slow to import.
if TYPE_CHECKING:
    from typing import Any, NoReturn, TypedDict

    class Orders(TypedDict):
        command: list[str]
        environment: dict[str, str]
        cwd: str
        limits: dict[int, int]  # By `resource`'s numbers.
        ports: list[int]
        streams: list[str]  # For each: "terminal", "null", or "given" with the orders.
        terminal: tuple[list[Any], tuple[int, int]] | None  # Its settings and its size.
        in_memory: list[str]  # Its own file systems.
        overlays: list[str]
        openable: dict[str, bool]  # Whether for writing too.
        filters: tuple[bytes, bytes]
        seccomp: int  # That system call's number.


_SET_DUMPABLE, _SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 4, 1, 8, 32
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # The same on every machine.
_WRITE_FILE, _READ_FILE, _REFER, _ABI_WITH_REFER = 2, 4, 1 << 13, 2
_FOR_ITS_GROUP = (signal.SIGINT, signal.SIGQUIT)  # As a terminal sends them.
_FOR_ALL = (signal.SIGSTOP, signal.SIGCONT)


def _load(orders: "Orders", program: bytes, flags: int) -> int:
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return checked(libc.syscall(orders["seccomp"], _SET_FILTER, flags, header))


def _restrict_opening(openable: dict[str, bool]) -> None:
    """With Landlock, if the kernel has one that lets files be moved."""
    if libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1) < _ABI_WITH_REFER:
        return
    handled = struct.pack("Q", _READ_FILE | _WRITE_FILE | _REFER)
    ruleset = checked(libc.syscall(_CREATE_RULESET, handled, ctypes.c_size_t(8), 0))
    for path, writable in openable.items():
        with suppress(FileNotFoundError, PermissionError):
            file = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            access = _READ_FILE | writable * (_WRITE_FILE | _REFER * os.path.isdir(file))
            checked(libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", access, file), 0))
            os.close(file)
    checked(libc.syscall(_RESTRICT_SELF, ruleset, 0))


def _confine(orders: "Orders") -> int:
    """Gives the descriptor on which its connections arrive."""
    _restrict_opening(orders["openable"])
    allowed, exceptions = orders["filters"]
    _load(orders, exceptions, 0)
    try:  # So that a signal does not make it ask again for what has been done.
        return _load(orders, allowed, _NEW_LISTENER | _WAIT_KILLABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Before Linux 5.19.
            raise
        return _load(orders, allowed, _NEW_LISTENER)


def _become(
    orders: "Orders", streams: list[int], terminal: int | None, report: socket.socket
) -> "NoReturn":
    """In the child. `report` closes at the exec, and otherwise takes the reason."""
    doing = f"cannot work in {orders['cwd']}"
    try:
        os.setpgid(0, 0)
        if terminal is not None:
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            os.tcsetpgrp(terminal, os.getpid())
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTTOU):
            signal.signal(ignored, signal.SIG_DFL)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.chdir(orders["cwd"])
        doing = "the jail cannot be applied, so nothing was run"
        socket.send_fds(report, [b"\n"], [_confine(orders)])
        doing = f"cannot run {orders['command'][0]}"
        for kind, most in orders["limits"].items():
            hard = resource.getrlimit(kind)[1]
            resource.setrlimit(kind, (most if hard < 0 else min(most, hard),) * 2)
        os.execvpe(orders["command"][0], orders["command"], orders["environment"])
    except Exception as error:
        why = getattr(error, "strerror", None) or error
        report.sendall(f"{doing}: {why}".encode(errors="replace"))
    finally:
        os._exit(127)


def _listener(port: int) -> int:
    try:
        return socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN).detach()
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise OSError(f"port {port} cannot be opened in the jail: {why}") from None


def _start(orders: "Orders", given: list[int], control: socket.socket) -> tuple[int, int]:
    """Gives the program's id, and the descriptor for the broker."""
    handed_out = [os.open(folder, os.O_RDONLY) for folder in ("/proc", *orders["in_memory"])]
    handed_out += map(_listener, orders["ports"])
    null, terminal = os.open(os.devnull, os.O_RDWR), None
    with suppress(PermissionError):  # It may lead its session already.
        os.setsid()
    if orders["terminal"]:
        master, terminal = os.openpty()
        termios.tcsetattr(terminal, termios.TCSANOW, orders["terminal"][0])
        termios.tcsetwinsize(terminal, orders["terminal"][1])
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        handed_out.append(master)
    own, rest = {"null": null, "terminal": terminal}, iter(given)
    streams = [own.get(kind) or next(rest) for kind in orders["streams"]]
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            os.set_inheritable(int(name), False)
    ours, theirs = socket.socketpair()
    if (program := os.fork()) == 0:
        _become(orders, streams, terminal, theirs)
    theirs.close()
    with ours, ours.makefile("rb") as report:
        first, referred, _, _ = socket.recv_fds(ours, 1, 1)
        if failure := (first + report.read()).decode().strip():
            raise OSError(failure)
    socket.send_fds(control, [b"started"], handed_out)
    for descriptor in (*handed_out, *given):
        os.close(descriptor)
    return program, referred[0]


def _serve(program: int, control: socket.socket, referred: int, broker: ConnectBroker) -> None:
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    waiting = select.poll()
    for descriptor in (control.fileno(), woken, referred):
        waiting.register(descriptor, select.POLLIN)
    suspended = False  # By us.
    while True:
        while (child := os.waitpid(-1, os.WNOHANG | (0 if suspended else os.WUNTRACED)))[0]:
            if child[0] != program:
                continue
            if not os.WIFSTOPPED(child[1]):
                control.send(b"ended %d" % os.waitstatus_to_exitcode(child[1]))
                return
            with suppress(BlockingIOError):  # Whether or not we are heard, we must stay awake.
                control.send(b"stopped", socket.MSG_DONTWAIT)
        for descriptor, event in waiting.poll():
            if descriptor == woken:
                os.read(woken, 4096)
            elif descriptor != referred:
                if not (order := control.recv(1)):
                    return
                suspended = order[0] == signal.SIGSTOP if order[0] in _FOR_ALL else suspended
                whom = -program if order[0] in _FOR_ITS_GROUP else program
                with suppress(ProcessLookupError):
                    os.kill(-1 if order[0] in _FOR_ALL else whom, order[0])
            elif event & select.POLLIN:
                broker.take_one()
            else:
                waiting.unregister(referred)


def main() -> "NoReturn":
    control = socket.socket(fileno=0)
    try:
        checked(libc.prctl(_SET_DUMPABLE, *map(ctypes.c_ulong, (0, 0, 0, 0))))
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        _thread.stack_size(1 << 18)
        _, (written, *given), _, _ = socket.recv_fds(control, 1, 4)
        orders = marshal.loads(os.pread(written, os.fstat(written).st_size, 0))
        own_mounts = mounts_at([*orders["in_memory"], *orders["overlays"]])
        program, referred = _start(orders, given, control)
        _serve(program, control, referred, ConnectBroker(referred, own_mounts))
    except Exception as error:
        control.send(f"failed {error}".encode(errors="replace")[:2000])
    finally:
        os._exit(0)
