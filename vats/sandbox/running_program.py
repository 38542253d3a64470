"""A program that has started, whichever jail it is in."""

import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

import trio

Address = tuple[str, int]
Admits = Callable[[Address, Address], Awaitable[bool]]  # Takes a connection's far end, and ours.


@dataclass(eq=False)
class RunningProgram:
    pid: int  # Of a process of ours, from which all of the program's descend.
    stdin: trio.abc.SendStream | None
    stdout: trio.abc.ReceiveStream | None
    stderr: trio.abc.ReceiveStream | None
    send_signal: Callable[[int], None]  # SIGKILL ends all of its processes.
    listeners: Mapping[int, trio.SocketListener] = field(default_factory=dict)
    admits: Admits | None = None  # If others can reach them too: whether a connection is its own.
    inside: Sequence[int] = ()  # For the `ResourceWatch`.
    tell: Callable[[str], None] = lambda _: None  # If it has our streams: a line for the owner.
    returncode: int | None = None  # Negative for a signal.
    stopped: str = ""  # Why, if `stop` ended it.
    _ended: trio.Event = field(default_factory=trio.Event)

    async def wait(self) -> int:
        """Until it and all its descendants have ended."""
        await self._ended.wait()
        assert self.returncode is not None
        return self.returncode

    def has_ended(self, returncode: int) -> None:
        self.returncode = returncode
        self._ended.set()

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def stop(self, why: str) -> None:
        if self.returncode is None:
            self.stopped = self.stopped or why
            self.kill()


async def is_admitted(stream: trio.SocketStream, admits: Admits | None) -> bool:
    try:
        return not admits or await admits(stream.socket.getpeername(), stream.socket.getsockname())
    except OSError:  # It has hung up.
        return False


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode
