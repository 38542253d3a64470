"""OAuth on each request to a server. A session outlives its tokens."""

import httpx2
from mcp.client.oauth import Challenge

from vats.errors import Failed
from vats.oauth.bearer import Bearer


class NoToken(httpx2.RequestError):
    """The request had no effect. The SDK hands this to its one caller, as its error's cause."""


class WithToken(httpx2.AsyncHTTPTransport):
    """Not an `Auth`, which would hear of a 401 only after our hook had made an error of it."""

    def __init__(self, bearer: Bearer) -> None:
        super().__init__(trust_env=False)
        self._bearer = bearer

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = None
        try:
            response = await self._sent(request)
            challenge = response.headers.get("WWW-Authenticate", "")
            if response.status_code == 401 and await self._bearer.should_resend(
                request.headers["Authorization"], request.method, challenge
            ):
                await response.aclose()
                response = await self._sent(request)
            if (asked := Challenge.from_response(response, "")) and asked.insufficient_scope:
                raise self._bearer.needs_scope(" ".join(asked.scopes))
        except Failed as error:
            if response is not None:
                await response.aclose()
            raise NoToken(str(error), request=request) from None
        return response

    async def _sent(self, request: httpx2.Request) -> httpx2.Response:
        request.headers["Authorization"] = await self._bearer.header()
        return await super().handle_async_request(request)
