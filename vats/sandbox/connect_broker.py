"""Makes each `connect` for an isolated program, so that it reaches no Unix socket but its own.

A network namespace does not cover sockets that are files, and an allowed folder may hold one of the
owner's. So we copy the address, open the file, see that it was bound in this jail, and connect the
program's socket to that very file: there is nothing to swap between the check and the use.

This runs in the jail's first process (see `jail_init`), which has only the standard library.
"""

import _thread
import ctypes
import errno
import fcntl
import os
import socket
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress

# From linux/seccomp.h, linux/netlink.h and linux/unix_diag.h.
_RECEIVE, _SEND, _STILL_WAITING = 0xC0502100, 0xC0182101, 0x80082102
_CALL, _ANSWER = struct.Struct("QI4x16x6Q"), struct.Struct("QqiI")
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # The same on every machine.
_SOCK_DIAG, _BY_FAMILY, _DUMP = 4, 20, 0x301
_LISTENING, _SHOW_FILE, _FILE = 1 << 10, 2, 1
_UNIX, _LONGEST_ADDRESS = struct.pack("H", socket.AF_UNIX), 128

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class ConnectBroker:
    def __init__(self, listener: int, own_mounts: set[int]) -> None:
        """`own_mounts` lead to no outside socket: an overlay shows one, but cannot reach it."""
        self._listener, self._own_mounts = listener, own_mounts

    def take_one(self) -> None:
        with suppress(FileNotFoundError, InterruptedError):  # The caller has stopped waiting.
            call = bytearray(_CALL.size)
            fcntl.ioctl(self._listener, _RECEIVE, call)
            _thread.start_new_thread(self._answer, _CALL.unpack(call)[:5])  # It may block.

    def _answer(self, ticket: int, caller: int, descriptor: int, pointer: int, size: int) -> None:
        error = 0
        try:
            with ExitStack() as opened:
                theirs = _descriptor_of(caller, ctypes.c_int(descriptor).value, opened)
                address = _read(caller, pointer, ctypes.c_uint(size).value, opened)
                # Its process id might otherwise have been another's by the time that we looked.
                fcntl.ioctl(self._listener, _STILL_WAITING, struct.pack("Q", ticket))
                if address[:2] == _UNIX and (path := address[2:].partition(b"\0")[0]):
                    address = _UNIX + b"/proc/self/fd/%d" % self._own(caller, path, opened)
                checked(libc.connect(theirs, address, len(address)))
        except Exception as failure:
            error = getattr(failure, "errno", None) or errno.EFAULT
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._listener, _SEND, _ANSWER.pack(ticket, 0, -error, 0))

    def _own(self, caller: int, path: bytes, opened: ExitStack) -> int:
        if path.startswith(b"/proc/self/"):
            path = b"/proc/%d/%s" % (caller, path.removeprefix(b"/proc/self/"))
        file = os.open(os.path.join(b"/proc/%d/cwd" % caller, path), os.O_PATH)
        opened.callback(os.close, file)
        status = os.fstat(file)
        if stat.S_ISSOCK(status.st_mode) and (
            _mount_of(file) in self._own_mounts or (status.st_dev, status.st_ino) in _listening()
        ):
            return file
        # As for a socket whose server has gone, which this may be.
        raise OSError(errno.ECONNREFUSED, "not the jail's own")


def _field(path: str, name: bytes) -> int:
    with open(path, "rb") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith(name))


def _mount_of(file: int) -> int:
    return _field(f"/proc/self/fdinfo/{file}", b"mnt_id:")


def mounts_at(folders: Iterable[str]) -> set[int]:
    """Before the program runs, and could move one. They stay open, so the ids stay theirs."""
    return {_mount_of(os.open(folder, os.O_PATH)) for folder in folders}


def _descriptor_of(thread: int, descriptor: int, opened: ExitStack) -> int:
    leader = _field(f"/proc/{thread}/status", b"Tgid:")
    process = checked(libc.syscall(_PIDFD_OPEN, leader, 0))
    opened.callback(os.close, process)
    copy = checked(libc.syscall(_PIDFD_GETFD, process, descriptor, 0))
    opened.callback(os.close, copy)
    return copy


def _read(caller: int, pointer: int, size: int, opened: ExitStack) -> bytes:
    if size > _LONGEST_ADDRESS:
        raise OSError(errno.EINVAL, "too long")
    memory = os.open(f"/proc/{caller}/mem", os.O_RDONLY)
    opened.callback(os.close, memory)
    return os.pread(memory, size, pointer)


def _listening() -> Iterator[tuple[int, int]]:
    """The device and inode of each file that a socket of this network namespace listens on."""
    request = struct.pack("B3xIII8x", socket.AF_UNIX, _LISTENING, 0, _SHOW_FILE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(request), _BY_FAMILY, _DUMP) + request)
        while True:
            data, start = kernel.recv(1 << 16), 0
            while start < len(data):
                length, kind = struct.unpack_from("IH", data, start)
                if kind != _BY_FAMILY:  # The end, or a kernel that cannot tell.
                    return
                if length >= 44:  # Two headers, and then the attribute that we asked for.
                    attribute, inode, device = struct.unpack_from("2xHII", data, start + 32)
                    if attribute == _FILE:
                        yield os.makedev(device >> 20, device & 0xFFFFF), inode
                start += (length + 3) & ~3
