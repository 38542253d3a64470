"""A CPython worker's jail: it reads the standard library, and has no other way to the world.

This is the only wall round such a worker, which can run any machine code that it likes. The rules
are made once, here, and each worker applies them to itself before it is given a program.
"""

import errno
import fcntl
import mimetypes
import mmap
import os
import socket
import sys
import sysconfig
import termios
import zoneinfo
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import py_landlock as landlock
from py_landlock import AccessFs
from py_landlock.abi import get_supported_fs
from pyseccomp import ALLOW, EQ, ERRNO, MASKED_EQ, Arg, SyscallFilter

from vats.sandbox.syscalls import SOCKET_KIND, compiled

# With no clone there are no processes or threads, and with no prlimit the host's limits stand.
# Another architecture's calls end the process, as libseccomp has it.
_SYSCALLS = """
    read write pread64 lseek close stat lstat fstat newfstatat getdents64 getcwd
    brk mremap munmap mprotect futex
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall
    clock_gettime clock_getres gettimeofday clock_nanosleep getrandom getpid gettid exit exit_group
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait getsockname recvfrom
"""
# Landlock does not judge O_PATH, and its older versions do not cover truncation.
_NOT_JUST_READING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC | os.O_PATH
_NOT_STANDARD = ("site-packages", "dist-packages", "sitecustomize.py")


def system_call_filter() -> bytes:
    rules = SyscallFilter(ERRNO(errno.EPERM))
    for name in _SYSCALLS.split():
        rules.add_rule(ALLOW, name)
    rules.add_rule(ALLOW, "openat", Arg(2, MASKED_EQ, _NOT_JUST_READING, os.O_RDONLY))
    # Shared memory stays held while one page of it is mapped, so it would escape the cap.
    rules.add_rule(ALLOW, "mmap", Arg(3, MASKED_EQ, mmap.MAP_SHARED, 0))
    for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL):
        rules.add_rule(ALLOW, "fcntl", Arg(1, EQ, command))
    for request in (termios.FIONBIO, termios.FIOCLEX):
        rules.add_rule(ALLOW, "ioctl", Arg(1, EQ, request))
    # For asyncio, which wakes itself through a pair. Nothing is ever sent to an address.
    stream = Arg(1, MASKED_EQ, SOCKET_KIND, socket.SOCK_STREAM)
    rules.add_rule(ALLOW, "socketpair", Arg(0, EQ, socket.AF_UNIX), stream)
    rules.add_rule(ALLOW, "sendto", Arg(4, EQ, 0))
    return compiled(rules)


def file_rules() -> int:
    """The descriptor of a Landlock ruleset. Raises OSError if there can be none."""
    try:
        handled = get_supported_fs(landlock.get_abi_version())
        ruleset = landlock.create_ruleset(landlock.RulesetAttr(handled, 0, 0))
        for path, access in _readable():
            with suppress(FileNotFoundError, PermissionError):
                opened = os.open(path, os.O_PATH)
                landlock.add_rule(ruleset, landlock.PathBeneathAttr(access, opened))
                os.close(opened)
    except landlock.LandlockError as error:
        raise OSError(str(error)) from None
    return int(ruleset)


def _readable() -> Iterator[tuple[Path, AccessFs]]:
    standard = Path(sysconfig.get_path("stdlib"))
    extensions = [Path(each) for each in sys.path if each.endswith("/lib-dynload")]
    for folder in (standard, *extensions):
        yield folder, AccessFs.READ_DIR
    files = [path for path in standard.iterdir() if path.name not in _NOT_STANDARD]
    files += [
        *extensions,
        *map(Path, (*zoneinfo.TZPATH, *mimetypes.knownfiles, "/etc/ld.so.cache")),
    ]
    # Extension modules, such as zlib, load libraries from beside the C library or Python's own.
    mapped = (Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines())
    libc = next(path for path in mapped if path.name.startswith(("libc.so", "libc-", "ld-musl")))
    for folder in {libc.parent, standard.parent}:
        files += folder.glob("lib*.so.*")
    for path in files:
        yield path, AccessFs.READ_FILE
