"""CPython workers. Each is a new process with nothing in its memory, and runs one program."""

import marshal
import os
import resource
import socket
import subprocess
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

import trio

from vats.errors import Failed
from vats.sandbox import cpython_messages as messages
from vats.sandbox.cpython_messages import HEADER_BYTES, BadMessage
from vats.tasks import background

_WARM = 2  # For a tenant, and one that it spawns.
_START_SECONDS = 60
_BOOT = (
    "import marshal, sys; read = sys.stdin.buffer.read;"
    " exec(marshal.loads(marshal.loads(read(int.from_bytes(read(4))))), {'__name__': '__worker__'})"
)
_RLIMITS = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: 0, resource.RLIMIT_NOFILE: 16}
_RLIMITS[resource.RLIMIT_CPU] = 60  # For when the host, which counts more closely, is stalled.


@cache
def as_code(source: str) -> bytes:
    """Our own source, compiled for a worker."""
    return marshal.dumps(compile(source, "<fence>", "exec"))


def _for_worker(value: Any) -> bytes:
    data = marshal.dumps(value)
    return len(data).to_bytes(4) + data


class CPythonWorker:
    """One process, and the socket that is its only way to the world."""

    def __init__(self, ruleset: int, greeting: bytes) -> None:
        ours, theirs = socket.socketpair()
        ours.sendall(greeting)  # It fits in the socket's buffer.
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
        self._heard = bytearray()
        with theirs:
            # Not from a thread, as trio would: the worker dies with the thread that started it.
            self._process = subprocess.Popen(
                [sys.executable, "-ISBXutf8", "-Wignore", "-c", _BOOT],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[ruleset],
                env={},
                cwd="/",
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    async def send(self, value: object) -> None:
        with suppress(trio.BrokenResourceError):  # The next `receive` says so.
            await self._stream.send_all(_for_worker(value))

    async def receive(self) -> tuple[bytes, bytes]:
        """The next frame's tag and data."""
        tag, length = messages.header(await self._exactly(HEADER_BYTES))
        if tag not in (b"m", b"p") or not 0 < length <= messages.MAX_FRAME_BYTES:
            raise BadMessage
        return tag, await self._exactly(length)

    async def _exactly(self, count: int) -> bytes:
        while len(self._heard) < count:
            try:
                more = await self._stream.receive_some()
            except trio.BrokenResourceError:
                more = b""
            if not more:
                raise Failed("the sandbox stopped: its Python crashed, or was made to exit")
            self._heard += more
        data = bytes(self._heard[:count])
        del self._heard[:count]
        return data

    def usage(self) -> tuple[float, int]:
        """Seconds of a processor so far, and bytes of address space, as the kernel counts them."""
        fields = Path(f"/proc/{self._process.pid}/stat").read_bytes().rpartition(b")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(fields[20])

    def limit(self, address_space: int) -> None:
        for kind, most in (_RLIMITS | {resource.RLIMIT_AS: address_space}).items():
            if (inherited := resource.getrlimit(kind)[1]) != resource.RLIM_INFINITY:
                most = min(most, inherited)
            if sys.platform == "linux":
                with suppress(ProcessLookupError):  # The next `receive` says so.
                    resource.prlimit(self._process.pid, kind, (most, most))

    def kill(self) -> None:
        self._process.kill()
        self._stream.socket.close()

    async def reap(self) -> None:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._process.wait)


class CPythonPool:
    no_jail = ""

    def __init__(self, ruleset: int, bpf: bytes, nursery: trio.Nursery) -> None:
        self.stopped_clock: Callable[[], datetime] | None = None  # For a test's home.
        code = as_code(Path(__file__).with_name("cpython_worker.py").read_text("utf-8"))
        terms = ruleset, bpf, messages.MAX_BYTES, messages.MAX_DEPTH
        self._start = partial(CPythonWorker, ruleset, _for_worker(code) + _for_worker(terms))
        self._nursery = nursery
        self._warm = deque[CPythonWorker]()  # They may still be starting.

    async def _replace(self, used: CPythonWorker) -> None:
        await used.reap()
        await trio.lowlevel.checkpoint_if_cancelled()
        with suppress(OSError):  # The next program will be told.
            while len(self._warm) < _WARM:
                self._warm.append(self._start())

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[CPythonWorker]:
        """One whose jail is closed."""
        while self._warm and not self._warm[0].is_alive:
            self._warm.popleft().kill()
        try:
            worker = self._warm.popleft() if self._warm else self._start()
        except OSError as error:
            raise Failed(f"the sandbox did not start: {error.strerror}") from None
        try:
            said: object = ("unjailed", f"it took over {_START_SECONDS} seconds")
            with trio.move_on_after(_START_SECONDS):
                said = messages.decoded((await worker.receive())[1])
            if said != ("ready",):
                why = said[-1] if isinstance(said, tuple) else said
                raise Failed(f"the sandbox did not start: {why}")
            yield worker
        finally:
            worker.kill()
            self._nursery.start_soon(self._replace, worker)

    async def close(self) -> None:
        for worker in self._warm:
            worker.kill()
        for worker in self._warm:
            await worker.reap()


@asynccontextmanager
async def open_cpython() -> AsyncIterator[CPythonPool | str]:
    """A pool whose first worker has closed its jail, or else the reason why there is none."""
    with ExitStack() as stack:
        try:
            if sys.platform != "linux":
                raise OSError("the jail needs Linux")
            from vats.sandbox import cpython_jail

            bpf = cpython_jail.system_call_filter()
            stack.callback(os.close, ruleset := cpython_jail.file_rules())
        except (ImportError, OSError, RuntimeError) as error:  # pyseccomp raises the last.
            why = str(error)
        else:
            pool = None
            try:
                async with background() as nursery:
                    pool = CPythonPool(ruleset, bpf, nursery)
                    if not (why := await _trial(pool)):
                        yield pool
                        return
            finally:
                if pool is not None:
                    await pool.close()
    yield why


async def _trial(pool: CPythonPool) -> str:
    try:
        async with pool.worker() as worker:
            worker.limit(worker.usage()[1])
    except (Failed, OSError) as error:
        return str(error)
    return ""
