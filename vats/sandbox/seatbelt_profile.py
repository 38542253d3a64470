"""Closes Seatbelt round this process, which is about to become an ordinary program.

nono-py writes the profile. It denies by default, but then allows more than a jail can: every Mach
service but the keychain's, every sysctl (one gives any process's environment), shared memory, and,
even with the network blocked, DNS. `rules` takes those back.
"""

import ctypes
import errno
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

MARK = "mark"  # In the jail's own folder. Only its processes may read that folder and not this.

_DEVICES = ("/dev/null", "/dev/zero", "/dev/tty")
# Users' and groups' names, the temporary folder's name, and notice of a change of time zone.
_SERVICES = """
    system.opendirectoryd.libinfo system.opendirectoryd.membership bsd.dirhelper
    system.notification_center
"""
# These look names up and fetch certificates, each of which carries data out.
_NET_SERVICES = """
    dnssd.service trustd trustd.agent SystemConfiguration.configd
    SystemConfiguration.DNSConfiguration
"""
_SYSCTL_FAMILIES = "hw. machdep.cpu. kern.os kern.max kern.usrstack sysctl."
_SYSCTLS = """
    kern.argmax kern.boottime kern.hostname kern.ngroups kern.secure_kernel kern.version vm.loadavg
"""
_BY_PATH = 1  # For `sandbox_check`.


class Profile(TypedDict):
    grants: dict[str, list[str]]  # To `read`, to `write` and only to `list`.
    net: bool
    ports: list[int]  # Ours, on loopback.
    own: str  # The folder of its own files.
    terminal: str | None


def apply(profile: Profile) -> None:
    """For good."""
    from nono_py import AccessMode, CapabilitySet, apply

    allowed, grants = CapabilitySet(), profile["grants"]
    written = [*grants["write"], *_DEVICES, *filter(None, [profile["terminal"]])]
    for paths, mode in ((grants["read"], AccessMode.READ), (written, AccessMode.READ_WRITE)):
        for path in paths:
            with suppress(FileNotFoundError):
                (allowed.allow_path if Path(path).is_dir() else allowed.allow_file)(path, mode)
    # It follows links, and one may have been swapped in since the list was made. A path in the
    # wrong case is caught too, which we would not have known for a folder that holds the home.
    for each in allowed.fs_capabilities():
        if str(each.original) != str(each.resolved):
            raise OSError(errno.ELOOP, f"{each.original} is really {each.resolved}: name it so")
    for rule in rules(profile):
        allowed.platform_rule(rule)
    if sys.platform == "linux" and not profile["net"]:  # For the tests. Landlock reads no rules.
        allowed.block_network()
        for port in profile["ports"]:
            allowed.allow_localhost_port(port)
    apply(allowed)


def rules(profile: Profile) -> Iterator[str]:
    """In Seatbelt's language. One with a filter beats one without, and otherwise the later wins."""
    net, mark = profile["net"], _filter("literal", f"{profile['own']}/{MARK}")
    yield "(deny mach-lookup mach-per-user-lookup mach-task-name lsopen appleevent-send)"
    for name in (_SERVICES + _NET_SERVICES * net).split():
        yield f'(allow mach-lookup (global-name "com.apple.{name}"))'

    # Either of these two gives away other processes' environments.
    yield "(deny sysctl-read process-info*)"
    yield "(allow process-info* (target self) (target same-sandbox))"
    for kind, names in (("sysctl-name-prefix", _SYSCTL_FAMILIES), ("sysctl-name", _SYSCTLS)):
        yield from (f"(allow sysctl-read {_filter(kind, name)})" for name in names.split())

    yield "(deny ipc-posix-shm-read-data ipc-posix-shm-write-data ipc-posix-shm-write-create)"
    yield '(allow ipc-posix-shm-read-data (ipc-posix-name "apple.shm.notification_center"))'
    yield '(allow ipc-posix-sem* (ipc-posix-name-prefix "/mp-"))'  # Python's `multiprocessing`.

    # Without this no link can be followed, and a search of the PATH ends at its first refusal.
    yield "(allow file-read-metadata)"
    for folder in profile["grants"]["list"]:
        yield f"(allow file-read-data {_filter('literal', folder)})"
    yield f"(deny file-read* {mark})"
    yield '(allow file-read-data file-write-data (subpath "/dev/fd"))'
    # Only terminals that it has made: the kernel gives their maker that extension.
    made = '(require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty"))'
    yield f'(allow file-read* file-write* file-ioctl (literal "/dev/ptmx") {made})'

    # Not `block_network`, whose rule for DNS would come after ours and win. The mark is no socket,
    # and only makes these rules with a filter. No Unix socket is allowed even in its own home,
    # since it could move one of the owner's there.
    reached = [mark, *(f'(remote tcp "localhost:{port}")' for port in profile["ports"])]
    reached += ['(remote ip "*:*")', '(literal "/private/var/run/mDNSResponder")'] * net
    bound = [mark, *['(local ip "*:*")'] * net]
    for operations, but in (("network-outbound", reached), ("network-bind network-inbound", bound)):
        yield f"(deny {operations} (require-not (require-any {' '.join(but)})))"


def _filter(kind: str, text: str) -> str:
    if not text.isprintable():
        raise OSError(errno.EINVAL, f"Seatbelt cannot be told of {text!r}")
    return '({} "{}")'.format(kind, text.replace("\\", "\\\\").replace('"', '\\"'))


def members(monitor: int, own: str) -> list[int]:
    """The jail's processes. On macOS an orphan is nobody's descendant, but it is still jailed."""
    import psutil

    if sys.platform == "darwin":
        return [pid for pid in psutil.pids() if _denials(pid, own, f"{own}/{MARK}") == [0, 1]]
    with suppress(psutil.Error):
        return [each.pid for each in psutil.Process(monitor).children(recursive=True)]
    return []


def _denials(pid: int, *paths: str) -> list[int]:
    """For each: 0 if it may read it, and 1 if it may not."""
    system = ctypes.CDLL(None)
    check, quietly = system.sandbox_check, ctypes.c_int.in_dll(system, "SANDBOX_CHECK_NO_REPORT")
    check.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_int  # The path is a variadic one.
    return [check(pid, b"file-read-data", _BY_PATH | quietly.value, os.fsencode(p)) for p in paths]


def signal_all(monitor: int, own: str, number: int) -> None:
    """Until none has been missed, since they can fork meanwhile."""
    told: set[int] = set()
    while new := set(members(monitor, own)) - told:
        for pid in new:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
        if number == signal.SIGCONT:
            return
        told |= new
