"""Opening a session with a server at a URL: by streamable HTTP, or else by the older HTTP+SSE."""

import logging
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, NoReturn, TypeVar

import httpx2
import trio
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import CONNECTION_CLOSED, ErrorData

from vats.errors import Failed
from vats.oauth.bearer import Bearer
from vats.tasks import background
from vats.things.mcp.tokens import NoToken
from vats.things.mcp.transports import MAX_MESSAGE_BYTES, BadStatus, client_options, over_http

Opened = TypeVar("Opened")

_MAY_BE_OLDER = (400, 404, 405)  # The specification's, as the answer to `initialize`.
_ENDPOINT_SECONDS = 10

# They log what a server sent, which may echo a credential. Whoever called is told, scrubbed.
for _name in ("mcp.client.sse", "mcp.client.streamable_http"):
    logging.getLogger(_name).disabled = True


@asynccontextmanager
async def open_remote(
    url: str,
    headers: Mapping[str, str],
    bearer: Bearer | None,
    open_session: Callable[..., AbstractAsyncContextManager[Opened]],
) -> AsyncIterator[Opened]:
    """If neither will do, the error is the newer one's, unless the older refused a credential."""
    async with AsyncExitStack() as stack:

        async def opened(transport: Callable[..., object], **options: bool) -> Opened:
            try:
                session = open_session(partial(transport, url, headers, bearer), **options)
                return await stack.enter_async_context(session)
            except Exception as error:
                if isinstance(cause := _cause(error), NoToken):
                    raise Failed(str(cause)) from None
                raise

        try:
            session = await opened(over_http)
        except Exception as error:
            if not (isinstance(bad := _cause(error), BadStatus) and bad.status in _MAY_BE_OLDER):
                raise
            try:
                session = await opened(over_sse, initialize_first=True)
            except Exception as older:
                raise older if isinstance(older, Failed) else error from None
        yield session


def _cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error if isinstance(error, httpx2.RequestError) else error.__cause__ or error


@asynccontextmanager
async def over_sse(
    url: str, headers: Mapping[str, str], bearer: Bearer | None
) -> AsyncIterator[Any]:
    """Raises Failed, into the block, when the stream ends. The SDK posts only within the origin."""
    client = _SseClient(**client_options(headers, bearer, has_one_stream=True))

    async def watch() -> NoReturn:
        await client.ended.wait()
        raise Failed("the server's stream of events ended, or had too long a message")

    def factory(*_: object, **__: object) -> httpx2.AsyncClient:
        return client

    with trio.move_on_after(_ENDPOINT_SECONDS) as waiting:
        async with (
            sse_client(
                url, httpx_client_factory=factory, max_sse_event_size=MAX_MESSAGE_BYTES
            ) as both,
            background() as nursery,
        ):
            waiting.deadline = math.inf
            nursery.start_soon(watch)
            yield both
        return
    raise trio.TooSlowError


class _PostFailed(ConnectionClosedError, OAuthError):
    """An `OAuthError` is the one sort by which a POST fails alone, and its caller hears of it."""

    def __init__(self) -> None:
        self.error = ErrorData(code=CONNECTION_CLOSED, message="the request failed")


class _SseClient(httpx2.AsyncClient):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.ended = trio.Event()

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method == "POST":
            try:
                options["stream"] = False  # So that a failure to read it is caught here too.
                return await super().send(request, **options)
            except httpx2.RequestError as error:
                if isinstance(error, BadStatus):
                    error.is_session_lost = error.status == 404 and not error.said
                raise _PostFailed from error
        response = await super().send(request, **options)
        if response.status_code in (401, 403):
            await response.aclose()
            raise Failed(f"it answered {response.status_code}; check its --header and secret")
        if response.is_success:
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Events(response.stream, self.ended)
        return response


class _Events(httpx2.AsyncByteStream):
    def __init__(self, inner: httpx2.AsyncByteStream, ended: trio.Event) -> None:
        self._inner, self._ended = inner, ended

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._inner:
            yield data
            await trio.sleep(len(data) / 5e6)  # One that floods is slowed, and we are not.

    async def aclose(self) -> None:
        self._ended.set()
        await self._inner.aclose()
