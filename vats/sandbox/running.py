"""Runs an ordinary program, watched: in bubblewrap's jail, Landlock's, Seatbelt, or none."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from vats.errors import Failed, UsageError
from vats.sandbox import bubblewrap, seatbelt_gate
from vats.sandbox.bubblewrap import NoIsolation
from vats.sandbox.commands import own_path
from vats.sandbox.grants import grants, writable
from vats.sandbox.installation import Installation
from vats.sandbox.isolated import isolated, own_variables
from vats.sandbox.monitored import monitored, orders_for
from vats.sandbox.program_spec import JailedProgram, JailGrants, NotStarted, real
from vats.sandbox.resource_watch import ResourceWatch
from vats.sandbox.running_program import RunningProgram
from vats.sandbox.seatbelt import has_namespaces, in_seatbelt
from vats.tasks import background

if TYPE_CHECKING:
    from vats.sandbox.monitor import Orders

_UNTRIED = NoIsolation(
    "Seatbelt, the jail on macOS, is off until the drill has passed on this machine",
    "run `fence drill`",
)
_SECCOMP_THAT_REFERS = 5
_MOST_OUTPUT = 256 << 20


class NoJail(StrEnum):
    """Why a machine has no jail."""

    NOT_LINUX = "the jail needs Linux"
    UNTRIED = str(_UNTRIED)
    NO_LANDLOCK = "the jail needs Landlock, which this kernel lacks"
    LANDLOCK_OFF = "the jail needs Landlock, which this kernel has turned off"
    LANDLOCK_FORBIDDEN = "the jail needs Landlock, which this process is not allowed to use"
    NO_LIBSECCOMP = "the jail needs libseccomp: install it (libseccomp2 on Debian and Ubuntu)"
    OLD_SECCOMP = "the jail needs seccomp in the kernel, and libseccomp 2.5 or later"


def _landlock_abi() -> int:
    from py_landlock import get_abi_version

    return get_abi_version()


def why_no_jail() -> str:
    """A `NoJail`, or empty if this machine has a jail."""
    if seatbelt_gate.is_used():
        return "" if seatbelt_gate.is_on() else NoJail.UNTRIED
    if sys.platform != "linux":
        return NoJail.NOT_LINUX
    from py_landlock import LandlockDisabledError, LandlockError, LandlockNotAvailableError

    try:
        _landlock_abi()
    except LandlockNotAvailableError:
        return NoJail.NO_LANDLOCK
    except LandlockDisabledError:
        return NoJail.LANDLOCK_OFF
    except (LandlockError, OSError):
        return NoJail.LANDLOCK_FORBIDDEN
    try:
        import pyseccomp
    except (RuntimeError, OSError, AttributeError):
        return NoJail.NO_LIBSECCOMP
    return NoJail.OLD_SECCOMP if pyseccomp.get_api() < _SECCOMP_THAT_REFERS else ""


def why_no_isolation() -> NoIsolation | None:
    """`running` says the same when it fails, so ask only in order to choose."""
    if seatbelt_gate.is_used():
        return None if seatbelt_gate.is_on() else _UNTRIED
    return bubblewrap.why_no_isolation()


def is_landlock_tighter() -> bool:
    """Before Linux 5.19 it cannot be used inside bubblewrap's jail. See `Layout.openable`."""
    return not why_no_jail() and _landlock_abi() < 2


def _settled(program: JailedProgram) -> tuple[dict[str, str], Installation | None]:
    """Makes its private home. Gives its whole environment and, if it is jailed, its own files."""
    if not program.command:
        raise UsageError("the command is empty: name a program to run")
    for name, value in program.environment.items():
        if not name or "=" in name or "\0" in name + value:
            shown = name.partition("=")[0]
            raise UsageError(f"the variable {shown!r} cannot be set: it has a NUL, or a bad name")
    cwd, home = program.cwd.absolute(), program.private_home.absolute()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.chmod(0o700)
    with suppress(FileExistsError):
        (home / "tmp").mkdir(mode=0o700)
    environment = {
        "HOME": str(home),
        "TMPDIR": str(home / "tmp"),
        "PATH": own_path(program.command, cwd),
        "LANG": "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8",
        **(
            own_variables(program, program.isolation)
            if program.isolation and has_namespaces()
            else {}
        ),
        **program.environment,
    }
    if program.walls is None:
        return environment, None
    own = Installation(program.command, environment["PATH"], cwd, _written(program))
    if own.user_base:
        environment.setdefault("PYTHONUSERBASE", str(own.user_base))
    return environment, own


def _written(program: JailedProgram) -> list[Path]:
    """Where a program's writing lands, now or when its draft is applied."""
    mounts = program.isolation.mounts if program.isolation else ()
    written = writable(program.walls or JailGrants(), program.private_home)
    written += [real(path) for m in mounts if m.how == "write" for path in (m.source, m.at)]
    return written + [mount.kept_in for mount in mounts if mount.kept_in]


def _orders(
    program: JailedProgram, environment: dict[str, str], own: Installation | None
) -> "Orders":
    orders = orders_for(program, environment)
    if (allowed := program.walls) and own:
        if why := why_no_jail():
            raise NotStarted(f"nothing was run, as {why}")
        granted = grants(allowed, program.private_home.absolute(), own)
        orders["jail"] = {"grants": granted, "net": allowed.net, "abi": _landlock_abi()}
    return orders


@asynccontextmanager
async def running(program: JailedProgram) -> AsyncIterator[RunningProgram]:
    """The program and all its descendants end with the block, or with us.

    Raises NotStarted, or UsageError for what it may not be given.
    """
    if program.isolation and program.walls is None:
        raise UsageError("an unjailed program cannot have mounts or ports of its own")
    if program.streams == "ours" and not program.isolation:
        raise UsageError("only an isolated program can have our streams")
    if program.isolation and program.walls and program.walls.net:
        raise UsageError("an isolated program cannot have the whole network: give it hosts")
    if program.walls and seatbelt_gate.is_used() and (why := why_no_jail()):
        raise NotStarted(f"nothing was run, as {why}")
    try:
        environment, own = await trio.to_thread.run_sync(_settled, program)
        if own and seatbelt_gate.is_used():
            starting = in_seatbelt(program, environment, own)
        elif own and program.isolation:
            starting = isolated(program, environment, own)
        else:
            orders = await trio.to_thread.run_sync(_orders, program, environment, own)
            starting = monitored(orders)
    except OSError as error:
        raise NotStarted(f"cannot use {error.filename}: {error.strerror}") from None
    watch = ResourceWatch(*_written(program), limits=program.limits)

    async def stop_if_too_much(run: RunningProgram) -> None:
        run.stop(await watch.too_much(run.pid, run.inside))

    async with starting as run, background() as nursery:
        nursery.start_soon(stop_if_too_much, run)
        yield run


@dataclass(frozen=True)
class Output:
    status: int
    out: bytes
    err: bytes


async def output_of(program: JailedProgram, stdin: bytes = b"", seconds: float = 60) -> Output:
    """Runs a short command to its end. Raises Failed if it had to be stopped."""
    said = bytearray(), bytearray()

    async def keep(stream: trio.abc.ReceiveStream, kept: bytearray) -> None:
        async for data in stream:
            kept += data
            if len(kept) > _MOST_OUTPUT:
                run.stop(f"it wrote over {_MOST_OUTPUT >> 20} MiB")
                return

    async with running(program) as run:
        assert run.stdin and run.stdout and run.stderr
        with trio.move_on_after(seconds):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(keep, run.stdout, said[0])
                nursery.start_soon(keep, run.stderr, said[1])
                with suppress(trio.BrokenResourceError):
                    await run.stdin.send_all(stdin)
                await run.stdin.aclose()
            status = await run.wait()
            if not run.stopped:
                return Output(status, bytes(said[0]), bytes(said[1]))
    why = run.stopped or f"it ran for over {seconds:g} s"
    raise Failed(f"{Path(program.command[0]).name} was stopped: {why}")
