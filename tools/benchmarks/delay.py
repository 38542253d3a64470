"""A relay between Unix sockets that holds every byte back, as a long wire would."""

import math
import socket
import sys
from contextlib import suppress

import trio


async def _carry(source: trio.SocketStream, sink: trio.SocketStream, seconds: float) -> None:
    send, receive = trio.open_memory_channel[tuple[float, bytes]](math.inf)

    async def deliver() -> None:
        async for due, data in receive:
            await trio.sleep_until(due)
            await sink.send_all(data)

    async with trio.open_nursery() as nursery, send:
        nursery.start_soon(deliver)
        async for data in source:
            send.send_nowait((trio.current_time() + seconds, bytes(data)))


async def relay(path: str, target: str, round_trip: float) -> None:
    async def serve(near: trio.SocketStream) -> None:
        with suppress(ExceptionGroup):  # Either end may hang up.
            async with await trio.open_unix_socket(target) as far, trio.open_nursery() as nursery:
                nursery.start_soon(_carry, near, far, round_trip / 2)
                nursery.start_soon(_carry, far, near, round_trip / 2)

    listener = trio.socket.socket(socket.AF_UNIX)
    await listener.bind(path)
    listener.listen()
    print(flush=True)
    await trio.serve_listeners(serve, [trio.SocketListener(listener)])


if __name__ == "__main__":
    trio.run(relay, sys.argv[1], sys.argv[2], float(sys.argv[3]))
