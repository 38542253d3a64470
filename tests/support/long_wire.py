"""`long_wire.py HOST PORT TARGET_PORT SECONDS`: a TCP relay that holds every byte back."""

import math
import sys
from contextlib import suppress

import trio


async def carry(source, sink, seconds):
    send, receive = trio.open_memory_channel(math.inf)

    async def deliver():
        async for due, data in receive:
            await trio.sleep_until(due)
            await sink.send_all(data)
        await sink.send_eof()

    async with trio.open_nursery() as nursery, send:
        nursery.start_soon(deliver)
        async for data in source:
            send.send_nowait((trio.current_time() + seconds, bytes(data)))


async def relay(host, port, target_port, seconds):
    async def serve(near):
        with suppress(ExceptionGroup, OSError):  # Either end may hang up.
            far = await trio.open_tcp_stream(host, int(target_port))
            async with far, trio.open_nursery() as nursery:
                nursery.start_soon(carry, near, far, float(seconds))
                nursery.start_soon(carry, far, near, float(seconds))

    listeners = await trio.open_tcp_listeners(int(port), host=host)
    print(flush=True)
    await trio.serve_listeners(serve, listeners)


if __name__ == "__main__":
    trio.run(relay, *sys.argv[1:])
