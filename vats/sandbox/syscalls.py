"""The system calls that any jailed program may make, and what an isolated one may make besides."""

import errno
import os
import socket
import termios
from functools import cache

import pyseccomp
from pyseccomp import ALLOW, EQ, ERRNO, MASKED_EQ, NOTIFY, Arg

# Allowing a list shuts out ptrace, io_uring, keyctl, mounts, System V IPC and whatever comes next.
_SYSCALLS = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek creat close
    close_range dup dup2 dup3 pipe pipe2 sendfile splice tee copy_file_range flock fsync fdatasync
    sync_file_range ftruncate fallocate fadvise64 readahead memfd_create umask
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat
    renameat2 link linkat symlink symlinkat mknod mknodat
    getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd eventfd2 signalfd signalfd4 timerfd_create timerfd_settime timerfd_gettime
    inotify_init inotify_init1 inotify_add_watch inotify_rm_watch
    brk mmap mremap munmap mprotect madvise msync mincore mlock mlock2 munlock membarrier
    pkey_alloc pkey_free pkey_mprotect get_mempolicy set_mempolicy mbind
    fork vfork execve execveat exit exit_group wait4 waitid pidfd_open prctl arch_prctl
    futex futex_waitv rseq set_robust_list set_tid_address restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack
    pause alarm getitimer setitimer timer_create timer_settime timer_gettime timer_getoverrun
    timer_delete nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    getpid getppid gettid getpgid getpgrp getsid getuid geteuid getgid getegid getgroups getresuid
    getresgid setuid setgid setreuid setregid setresuid setresgid capget
    getrlimit setrlimit getrusage getpriority getcpu getrandom uname sysinfo
    sched_yield sched_getaffinity sched_getparam sched_getscheduler sched_getattr
    sched_get_priority_max sched_get_priority_min
    sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg shutdown getsockname getpeername getsockopt
    setsockopt seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self
"""
XATTRS = "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"
# Numbered alike on every machine. Told that one is missing, libraries fall back on an older call.
_RECENT_SYSCALLS = range(424, 512)
_NEW_NAMESPACES = 0x7E020000
SOCKET_KIND = 0xF
# In namespaces of its own, these reach only what is the program's.
_WHEN_ISOLATED = """
    open openat openat2 truncate ioctl fcntl sync syncfs chmod fchmod fchmodat fchmodat2 chown
    lchown fchown fchownat utime utimes utimensat futimesat setsid setpgid setgroups setfsuid
    setfsgid capset kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal prlimit64
    setpriority sched_setaffinity sched_setscheduler sched_setparam sched_setattr
    sched_rr_get_interval ioprio_get ioprio_set ptrace process_vm_readv process_vm_writev
    get_robust_list mlockall munlockall shmget shmat shmdt shmctl semget semop semtimedop semctl
    msgget msgsnd msgrcv msgctl bind listen accept accept4
"""
_INT = 0xFFFFFFFF  # The kernel ignores the rest of such an argument, so a rule must too.
_SET_DUMPABLE, _NO_RANDOM_ADDRESSES, _KERNEL_EVENTS = 4, 0x40000, 15


class AllowList:
    def __init__(self) -> None:
        self._filter = pyseccomp.SyscallFilter(ERRNO(errno.EPERM))
        self._named: set[int] = set()
        self.add(ALLOW, _SYSCALLS)
        self.add(ALLOW, "clone", Arg(0, MASKED_EQ, _NEW_NAMESPACES, 0))

    def add(self, action: int, names: str, *conditions: Arg) -> None:
        for name in names.split():
            number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
            if number >= 0:  # Otherwise this machine, or this libseccomp, has no such call.
                self._named.add(number)
                self._filter.add_rule(action, number, *conditions)

    def finished(self) -> pyseccomp.SyscallFilter:
        for number in set(_RECENT_SYSCALLS) - self._named:
            self._filter.add_rule(ERRNO(errno.ENOSYS), number)
        return self._filter


@cache
def isolation_filters() -> tuple[bytes, bytes]:
    """As BPF: an allow list, which refers `connect` to the `connect_broker`, and its exceptions."""
    rules = AllowList()
    rules.add(ALLOW, f"{_WHEN_ISOLATED} {XATTRS}")
    rules.add(NOTIFY, "connect")
    # No Unix datagrams: they are sent to a name with no `connect`, where seccomp cannot read it.
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        connected = Arg(0, EQ, socket.AF_UNIX), Arg(1, MASKED_EQ, SOCKET_KIND, kind)
        rules.add(ALLOW, "socket socketpair", *connected)
    for family in (socket.AF_INET, socket.AF_INET6):
        rules.add(ALLOW, "socket", Arg(0, EQ, family))
    for protocol in (socket.NETLINK_ROUTE, _KERNEL_EVENTS):
        rules.add(ALLOW, "socket", Arg(0, EQ, socket.AF_NETLINK), Arg(2, EQ, protocol))
    for persona in (0, _NO_RANDOM_ADDRESSES, _INT):  # For debuggers.
        rules.add(ALLOW, "personality", Arg(0, MASKED_EQ, _INT, persona))

    exceptions = pyseccomp.SyscallFilter(ALLOW)
    for request in (termios.TIOCSTI, termios.TIOCLINUX, termios.TIOCSETD):
        exceptions.add_rule(ERRNO(errno.EPERM), "ioctl", Arg(1, MASKED_EQ, _INT, request))
    # The broker could not connect for a process that hid its memory.
    exceptions.add_rule(ERRNO(0), "prctl", Arg(0, MASKED_EQ, _INT, _SET_DUMPABLE))
    return compiled(rules.finished()), compiled(exceptions)


def compiled(rules: pyseccomp.SyscallFilter) -> bytes:
    with os.fdopen(os.memfd_create("filter"), "w+b", buffering=0) as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


def number_of(name: str) -> int:
    return int(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name))
