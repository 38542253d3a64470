"""What every request passes first. It is refused unless it is known to be allowed.

Any web page can make a browser send requests to loopback, under its own name too (DNS rebinding),
hence the checks of Origin and Host. The page's credential is no cookie, because a browser would
send that to every other port on this machine.
"""

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fence.web.credentials import PageCredentials
from fence.web.problems import Problem

SIGN_IN = "/api/sign-in"
STATIC = "/static"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"x-dns-prefetch-control", b"off"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class Gate:
    """ASGI middleware that checks the Host, the Origin and the credential."""

    def __init__(self, app: ASGIApp, credentials: PageCredentials, port: int) -> None:
        self._app, self._credentials = app, credentials
        suffix = "" if port == 80 else f":{port}"
        self._hosts = [f"127.0.0.1{suffix}", f"localhost{suffix}"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        if scope["type"] == "lifespan" or (refusal := self._refusal(scope)) is None:
            await self._app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # Before the handshake, that is a 403.
        else:
            response = refusal.response()
            response.headers["connection"] = "close"  # Its body is unread, so Hypercorn may.
            await response(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Problem | None:
        headers, path = HTTPConnection(scope).headers, scope["path"]
        if (host := headers.get("host", "").lower()) not in self._hosts:
            return Problem(403, "foreign_host", f"the Host must be {' or '.join(self._hosts)}")
        if any(origin != f"http://{host}" for origin in headers.getlist("origin")):
            return Problem(403, "foreign_origin", "requests from other sites are refused")
        if scope["type"] == "http":
            if path in ("/", SIGN_IN) or path.startswith(f"{STATIC}/"):
                return None
            if path.startswith("/v1/"):
                if self._credentials.opens_chat(credential_of(scope)):
                    return None
                return Problem(401, "invalid_api_key", "wrong API key; `fence api-key` prints it")
        if self._credentials.opens_page(credential_of(scope)):
            return None
        return Problem(401, "not_signed_in", "`fence page` opens the page; the endpoint is at /v1")


def credential_of(scope: Scope) -> str:
    """A browser cannot set a WebSocket's headers, so there it comes as the last subprotocol."""
    if scope["type"] == "websocket":
        return "".join(scope["subprotocols"][-1:])
    scheme, _, credential = HTTPConnection(scope).headers.get("authorization", "").partition(" ")
    return credential.strip() if scheme.lower() == "bearer" else ""
