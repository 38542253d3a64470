"""Answers at the page's port while its process cannot start, or requests would wait for ever."""

import json
import socket
from contextlib import suppress

import trio

_ERROR = {
    "message": "the page did not start; see logs/page.log in the home",
    "type": "server_error",
    "param": None,
    "code": "no_page",
}
_BODY = json.dumps({"error": _ERROR})
_ANSWER = (
    "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nconnection: close\r\n"
    f"x-should-retry: false\r\ncontent-length: {len(_BODY)}\r\n\r\n{_BODY}"
).encode()


async def stand_in(listener: int, seconds: float) -> None:
    port = trio.socket.fromfd(listener, socket.AF_INET, socket.SOCK_STREAM)  # A copy.
    with port, trio.move_on_after(seconds):
        await trio.serve_listeners(_refuse, [trio.SocketListener(port)])


async def _refuse(stream: trio.SocketStream) -> None:
    with suppress(trio.BrokenResourceError):
        await stream.receive_some()
        await stream.send_all(_ANSWER)
        async for _ in stream:  # Closing on what is unread would take the answer back.
            pass
