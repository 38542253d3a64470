"""A response whose work stops when its client hangs up."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

import trio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from vats.tasks import background

Write: TypeAlias = Callable[[str], None]


class WhileConnected(Response):
    """`work` either writes a stream, which never waits for the client, or gives a whole response.
    The status is sent with the first write, so until then `work` may still raise a `Problem`."""

    def __init__(
        self, work: Callable[[Write], Awaitable[Response | None]], media_type: str
    ) -> None:
        self._work, self._type = work, media_type

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Unbounded, because the limits on a turn and on a tenant's output already bound it.
        written, unsent = trio.open_memory_channel[str](math.inf)
        all_sent = trio.Event()

        async def keep_sending() -> None:
            headers: list[tuple[bytes, bytes]] | None = [(b"content-type", self._type.encode())]
            async for first in unsent:
                if headers is not None:
                    await send({"type": "http.response.start", "status": 200, "headers": headers})
                    headers = None
                pieces = [first]
                with suppress(trio.WouldBlock, trio.EndOfChannel):
                    while True:
                        pieces.append(unsent.receive_nowait())
                body = "".join(pieces).encode()
                await send({"type": "http.response.body", "body": body, "more_body": True})
            all_sent.set()

        async def stop_on_hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            nursery.cancel_scope.cancel()

        async with background() as nursery:
            nursery.start_soon(keep_sending)
            nursery.start_soon(stop_on_hang_up)
            with written:
                whole = await self._work(written.send_nowait)
            await all_sent.wait()
        if not all_sent.is_set():
            return
        if whole is None:
            await send({"type": "http.response.body"})
        else:
            await whole(scope, receive, send)
