"""Closes the jail round this process, which is about to become an ordinary program.

Landlock decides which files it reaches, and seccomp which system calls it makes. Calls that neither
can judge go to the monitor (see `syscall_broker`). `abi` is the version of Landlock to rely on:
what an older one leaves open, seccomp closes.
"""

import ctypes
import errno
import os
import socket
import stat
import termios
from collections.abc import Mapping, Sequence
from contextlib import suppress

import py_landlock as landlock
from py_landlock import AccessFs
from py_landlock.abi import get_supported_fs, get_supported_scope
from py_landlock.prctl import set_no_new_privs
from pyseccomp import ALLOW, EQ, ERRNO, MASKED_EQ, NE, NOTIFY, Arg

from vats.sandbox.syscall_broker import ON_FILES, ON_PROCESSES, SIGNALS
from vats.sandbox.syscalls import SOCKET_KIND, XATTRS, AllowList

_READ = AccessFs.READ_FILE | AccessFs.READ_DIR | AccessFs.EXECUTE
_ACCESS = {
    "list": AccessFs.READ_DIR,
    "read": _READ,
    "write": ~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK | AccessFs.IOCTL_DEV),
}
_ON_A_FILE = AccessFs.READ_FILE | AccessFs.EXECUTE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full")
_ABI_WITH_TRUNCATE, _ABI_WITH_SIGNALS = 3, 6

_IOCTLS = "TCGETS TIOCGWINSZ TIOCGPGRP FIONREAD FIONBIO FIOCLEX FIONCLEX"
# Flags, locks, pipe sizes and seals. Not F_SETOWN, which sends signals, nor leases.
_FCNTLS = (*range(8), 36, 37, 38, *range(1030, 1035))


def drop_powers() -> None:
    """Give up root's capabilities, and any way of gaining some."""
    set_no_new_privs()
    version_3_for_this_process, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    if ctypes.CDLL(None, use_errno=True).capset(version_3_for_this_process, none):
        raise OSError(ctypes.get_errno(), "its capabilities cannot be dropped")


def confine(grants: Mapping[str, Sequence[str]], net: bool, abi: int) -> int:
    """Jail this process for good. Gives the descriptor on which referred calls arrive."""
    _restrict_files(grants, landlock.ABIVersion(abi))
    _restrict_calls(net, abi)
    for descriptor in range(64):  # pyseccomp does not say which it is.
        with suppress(FileNotFoundError):
            if "seccomp" in os.readlink(f"/proc/self/fd/{descriptor}"):  # noqa: PTH115
                return descriptor
    raise OSError(errno.ENOSYS, "seccomp cannot refer calls to the monitor")


def _restrict_files(grants: Mapping[str, Sequence[str]], abi: landlock.ABIVersion) -> None:
    handled = get_supported_fs(abi)
    ruleset = landlock.create_ruleset(landlock.RulesetAttr(handled, 0, get_supported_scope(abi)))
    wanted = [(path, _ACCESS[kind]) for kind, paths in grants.items() for path in paths]
    wanted += [(path, _ACCESS["write"]) for path in _DEVICES]
    for path, access in [*wanted, (f"/proc/{os.getpid()}", _READ)]:
        try:
            opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, PermissionError):
            continue
        access &= handled if stat.S_ISDIR(os.fstat(opened).st_mode) else handled & _ON_A_FILE
        # A link may have been swapped in since the list was made.
        if access and os.readlink(f"/proc/self/fd/{opened}") == path:  # noqa: PTH115
            landlock.add_rule(ruleset, landlock.PathBeneathAttr(access, opened))
        os.close(opened)
    landlock.restrict_self(ruleset, None)
    os.close(ruleset)


def _restrict_calls(net: bool, abi: int) -> None:
    rules = AllowList()
    add = rules.add
    # All stay in one group, which one signal ends. Launchers give up if told that this failed.
    add(ERRNO(0), "setsid setpgid")
    for name in _IOCTLS.split():
        add(ALLOW, "ioctl", Arg(1, EQ, getattr(termios, name)))
    for command in _FCNTLS:
        add(ALLOW, "fcntl", Arg(1, EQ, command))

    add(NOTIFY, " ".join(ON_FILES))
    add(ERRNO(errno.ENOTSUP), XATTRS)
    add(ALLOW, " ".join(ON_PROCESSES), Arg(0, EQ, 0))
    add(NOTIFY, " ".join(ON_PROCESSES), Arg(0, NE, 0))
    add(ALLOW, "setpriority", Arg(0, EQ, os.PRIO_PROCESS), Arg(1, EQ, 0))
    if abi >= _ABI_WITH_SIGNALS:
        add(ALLOW, " ".join([*SIGNALS, "pidfd_send_signal"]))
    else:
        add(NOTIFY, " ".join(SIGNALS))
    if abi >= _ABI_WITH_TRUNCATE:
        add(ALLOW, "open openat truncate")
    else:  # Truncate only what is opened for writing.
        for name, flags in (("open", 1), ("openat", 2)):
            add(ALLOW, name, Arg(flags, MASKED_EQ, os.O_TRUNC, 0))
            for mode in (os.O_WRONLY, os.O_RDWR):
                add(ALLOW, name, Arg(flags, MASKED_EQ, os.O_ACCMODE, mode))

    # Not a pair for datagrams, which could be sent to any socket by its name.
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        add(ALLOW, "socketpair", Arg(0, EQ, socket.AF_UNIX), Arg(1, MASKED_EQ, SOCKET_KIND, kind))
    if net:
        add(ALLOW, "connect bind listen accept accept4")
        for family in (socket.AF_INET, socket.AF_INET6):
            add(ALLOW, "socket", Arg(0, EQ, family))
        # This lists the machine's addresses.
        add(ALLOW, "socket", Arg(0, EQ, socket.AF_NETLINK), Arg(2, EQ, socket.NETLINK_ROUTE))

    rules.finished().load()
