"""Joins pycapnp's buffered protocol to a trio stream."""

from contextlib import suppress
from typing import Any

import trio

from vats.rpc.loop import Loop

_FLUSH_SECONDS = 1.0  # How long a closing connection may spend sending its last bytes.
_MAX_UNSENT_BYTES = 64 << 20  # A peer that falls this far behind in reading is dropped.
_STREAM_ERRORS = (trio.BrokenResourceError, trio.ClosedResourceError)


class Transport:
    def __init__(self, loop: Loop, stream: trio.abc.Stream) -> None:
        self.protocol: Any = None
        self.closed = trio.Event()
        self._loop, self._stream = loop, stream
        self._scope = trio.CancelScope()
        self._inbox, self._outbox = bytearray(), bytearray()
        self._reading = False
        self._reader, self._writer = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()

    def pause_reading(self) -> None:
        self._reading = False

    def resume_reading(self) -> None:
        self._reading = True
        self._feed()
        if self._reading:
            self._reader.unpark()

    def write(self, data: bytes) -> None:
        self._outbox += data
        self._writer.unpark()
        if len(self._outbox) > _MAX_UNSENT_BYTES:
            self.close()

    def is_closing(self) -> bool:
        return self.closed.is_set()

    def close(self) -> None:
        if not self.closed.is_set():
            self.closed.set()
            self._writer.unpark()
            self._scope.deadline = trio.current_time() + _FLUSH_SECONDS

    def can_write_eof(self) -> bool:
        return True

    write_eof = close  # RPC half-closes only when it is finished, as after a protocol error.

    def disconnect(self) -> None:
        # Also used for end of file: a read that starts after eof_received() is fatal.
        self.close()
        self._reading = False
        self.protocol.connection_lost("connection closed")
        self._loop.drain()

    def _feed(self) -> None:
        # The buffer is C++ memory, valid only while a read is pending: never hold it
        # across an await. buffer_updated() pauses reading once the read is satisfied.
        while self._reading and self._inbox:
            buffer = self.protocol.get_buffer(-1)
            size = min(len(buffer), len(self._inbox))
            buffer[:size] = self._inbox[:size]
            del self._inbox[:size]
            self.protocol.buffer_updated(size)

    async def _receive(self) -> None:
        with suppress(*_STREAM_ERRORS):
            while data := await self._stream.receive_some():
                self._inbox += data
                self._feed()
                self._loop.drain()
                while not self._reading:
                    await self._reader.park()
        self.disconnect()

    async def _send(self) -> None:
        with suppress(*_STREAM_ERRORS):
            while self._outbox or not self.closed.is_set():
                if self._outbox:
                    data, self._outbox = self._outbox, bytearray()
                    await self._stream.send_all(data)
                else:
                    await self._writer.park()

    async def run(self) -> None:
        with self._scope, suppress(*_STREAM_ERRORS):  # Closing a stream can fail too.
            async with self._stream, trio.open_nursery() as nursery:
                nursery.start_soon(self._receive)
                try:
                    await self._send()
                finally:
                    self.disconnect()
                nursery.cancel_scope.cancel()
