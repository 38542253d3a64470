"""Starts one ordinary program, and sees that nothing of it outlasts us: `monitor CONTROL-FD`.

Its orders come as a line of JSON on that socket, where no other process can see them. It answers
with a line that holds the program's process id, or why it did not start. When the program ends or
the socket closes, it ends every descendant, says so, and exits as the program did. If it is given a
terminal, that is the program's, and it says when the program stops.
"""

import ctypes
import fcntl
import json
import os
import resource
import select
import signal
import socket
import sys
import termios
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TypedDict

from vats.sandbox import seatbelt_profile

_LINUX = sys.platform == "linux"
_SET_PDEATHSIG, _SET_CHILD_SUBREAPER = 1, 36
_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Confinement(TypedDict):
    """The arguments of `confine`."""

    grants: dict[str, list[str]]
    net: bool
    abi: int


class Orders(TypedDict):
    command: list[str]
    environment: dict[str, str]
    cwd: str
    limits: dict[str, int | None]  # A `ProcessLimits`.
    jail: Confinement | None
    seatbelt: seatbelt_profile.Profile | None


def _prctl(option: int, value: int) -> None:
    if _LINUX:
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _limit(kind: int, most: int | None) -> None:
    if most is not None:
        hard = resource.getrlimit(kind)[1]
        most = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(kind, (most, most))


def _take_terminal() -> int | None:
    """As a shell would. Ctrl-Z stops nothing whose parent is in another session."""
    terminal = next(filter(os.isatty, range(3)), None)
    if terminal is not None:
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        os.dup(terminal)  # Kept open, since macOS lets go of a terminal at its last close.
    return terminal


def _become(orders: Orders, terminal: int | None, report: socket.socket) -> NoReturn:
    """In the child. `report` closes at the exec, and otherwise takes the reason."""
    doing = f"cannot work in {orders['cwd']}"
    try:
        if terminal is None:
            os.setsid()
        else:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            os.tcsetpgrp(terminal, os.getpid())
        _prctl(_SET_PDEATHSIG, signal.SIGKILL)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTTOU):
            signal.signal(ignored, signal.SIG_DFL)
        os.chdir(orders["cwd"])
        doing = "the jail cannot be applied, so nothing was run"
        if profile := orders["seatbelt"]:
            seatbelt_profile.apply(profile)
        if jail := orders["jail"]:
            from vats.sandbox.confinement import confine

            socket.send_fds(report, [b"\n"], [confine(**jail)])
        doing = f"cannot run {orders['command'][0]}"
        limits = orders["limits"]
        _limit(resource.RLIMIT_FSIZE, limits["file_size"])
        _limit(resource.RLIMIT_CPU, limits["cpu_seconds"])
        _limit(resource.RLIMIT_DATA, limits["memory"] if _LINUX else None)
        os.execvpe(orders["command"][0], orders["command"], orders["environment"])
    except Exception as error:
        why = getattr(error, "strerror", None) or error
        report.sendall(f"{doing}: {why}".encode(errors="replace"))
    finally:
        os._exit(127)


def _start(orders: Orders) -> tuple[int, list[int], str]:
    """Gives the program's id, its descriptor for the `SyscallBroker`, and why it failed if so."""
    ours, theirs = socket.socketpair()
    terminal = _take_terminal()
    program = os.fork()
    if program == 0:
        _become(orders, terminal, theirs)
    theirs.close()
    with ours, ours.makefile("rb") as rest:
        first, listeners, _, _ = socket.recv_fds(ours, 1, 1)
        return program, listeners, (first + rest.read()).decode().strip()


def _has_ended(program: int, stopped: Callable[[], None]) -> int | None:
    """Its wait status, if so. Orphans that we have inherited are reaped on the way."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
        if pid == program and os.WIFSTOPPED(status):
            stopped()
        elif pid in (0, program):
            return status if pid else None


def _watch(
    program: int, control: socket.socket, others: dict[int, Callable[[], None]]
) -> int | None:
    def stopped() -> None:
        with suppress(OSError):  # Whether or not we are heard, we must stay awake.
            control.send(b"stopped\n", socket.MSG_DONTWAIT)

    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_PASSED_ON):
        signal.signal(number, lambda *_: None)
    waiting = select.poll()
    for descriptor in (control.fileno(), woken, *others):
        waiting.register(descriptor, select.POLLIN)
    while (status := _has_ended(program, stopped)) is None:
        for descriptor, event in waiting.poll():
            if descriptor == control.fileno():
                return None
            if descriptor == woken:
                for passed_on in set(os.read(woken, 4096)).intersection(_PASSED_ON):
                    os.kill(program, passed_on)
            elif event & select.POLLIN:
                others[descriptor]()
            else:
                waiting.unregister(descriptor)
    return status


def _children() -> list[int]:
    children = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                children.append(int(process.name))
    return children


def _end_all(program: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(program, signal.SIGKILL)
    # Unjailed, one can leave the group. It falls to us when its parent dies, and then its own do.
    with suppress(ChildProcessError):
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            for child in _children():
                with suppress(PermissionError):
                    os.kill(child, signal.SIGKILL)
            os.wait()


def _exit_as(status: int | None) -> NoReturn:
    code = -signal.SIGKILL if status is None else os.waitstatus_to_exitcode(status)
    if code < 0:
        if code != -signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _serve(control: socket.socket) -> None:
    def say(**message: object) -> None:
        with suppress(OSError):
            control.sendall(json.dumps(message).encode() + b"\n")

    control.set_inheritable(False)
    orders = json.loads(control.makefile("rb").readline())
    _limit(resource.RLIMIT_CORE, 0)  # A core would put its secrets in a file.
    _prctl(_SET_CHILD_SUBREAPER, 1)
    if jail := orders["jail"]:
        from vats.sandbox.confinement import drop_powers
        from vats.sandbox.syscall_broker import SyscallBroker

        drop_powers()  # Ours too, since we act for it.
    program, listeners, failure = _start(orders)
    status = None
    try:
        with Path(os.devnull).open("r+b") as nothing, suppress(OSError):
            for pipe in range(3):  # The program's alone, so that its closing one is seen.
                os.dup2(nothing.fileno(), pipe)
            # Its rule for /proc/self holds only while the kernel keeps this folder in mind.
            os.open(f"/proc/{program}", os.O_RDONLY)
        say(program=program, failure=failure)
        referred = {
            listener: SyscallBroker(listener, program, jail["grants"]["write"]).answer_one
            for listener in listeners
        }
        status = _watch(program, control, referred)
    finally:
        if profile := orders["seatbelt"]:
            seatbelt_profile.signal_all(os.getpid(), profile["own"], signal.SIGKILL)
        _end_all(program)
    say(ended=True)
    _exit_as(status)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
