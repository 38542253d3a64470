"""A relay that holds every byte back, as a long wire would.

delay.py sockets NEAR FAR     listens at NEAR, and connects to FAR
delay.py stdio COMMAND...     stands between its own parent and that command
"""

import math
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

ROUND_TRIP = 0.020


async def _carry(source: trio.abc.ReceiveStream, sink: trio.abc.SendStream) -> None:
    send, receive = trio.open_memory_channel[tuple[float, bytes]](math.inf)

    async def deliver() -> None:
        async for due, data in receive:
            await trio.sleep_until(due)
            await sink.send_all(data)

    async with trio.open_nursery() as nursery, send:
        nursery.start_soon(deliver)
        async for data in source:
            send.send_nowait((trio.current_time() + ROUND_TRIP / 2, bytes(data)))


async def _between_sockets(path: str, target: str) -> None:
    async def serve(near: trio.SocketStream) -> None:
        with suppress(ExceptionGroup):  # Either end may hang up.
            async with await trio.open_unix_socket(target) as far, trio.open_nursery() as nursery:
                nursery.start_soon(_carry, near, far)
                nursery.start_soon(_carry, far, near)

    listener = trio.socket.socket(socket.AF_UNIX)
    await listener.bind(path)
    listener.listen()
    print(flush=True)
    await trio.serve_listeners(serve, [trio.SocketListener(listener)])


async def _round_a_command(*command: str) -> None:
    pipe = subprocess.PIPE
    far = await trio.lowlevel.open_process(command, stdin=pipe, stdout=pipe)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_carry, far.stdout, trio.lowlevel.FdStream(1))
        async with far.stdin:
            await _carry(trio.lowlevel.FdStream(0), far.stdin)


@contextmanager
def far_away(path: Path) -> Iterator[str]:
    """A socket that leads to the one at `path`, by a long wire."""
    near = str(path.with_name("far-away"))
    command = [sys.executable, __file__, "sockets", near, str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as relay:
        try:
            assert relay.stdout is not None and relay.stdout.readline()
            yield near
        finally:
            relay.kill()


if __name__ == "__main__":
    trio.run({"sockets": _between_sockets, "stdio": _round_a_command}[sys.argv[1]], *sys.argv[2:])
