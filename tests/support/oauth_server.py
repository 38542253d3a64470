"""The MCP SDK's own authorization server on loopback, before an MCP server and a small web API.

The SDK checks clients, redirects, PKCE, scopes, expiry and audience. This keeps its records. A
refresh token is good once, and using one again ends the sign-in, as strict servers do.
"""

import secrets
import socket
import threading
import time
from functools import partial
from urllib.parse import parse_qsl

import httpx2
import trio
from hypercorn.config import Config
from hypercorn.trio import serve
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.middleware.bearer_auth import RequireAuthMiddleware
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route, request_response

from fence.sign_in.flow import signed_in
from vats.oauth.network import OAuthNetwork

CLIENT_SECRET = "client-secret-4471"


class OAuthServer:
    def __init__(self, path="/mcp"):
        """At /sse it speaks only the older transport."""
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.url, self.api = self.origin + path, f"{self.origin}/api"
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.ran, self.refreshes = [], [], 0
        self.denies = self.gives_no_refresh = self.expires_after_a_call = self.is_down = False
        self.while_refreshing = None  # Awaited once the old refresh token is spent.
        self.gate = RequireAuthMiddleware(request_response(self._api), ["notes"])

    def expire(self):
        for token in self.access.values():
            token.expires_at = int(time.time()) - 1

    def revoke(self):
        self.access.clear()
        self.refresh.clear()

    def register(self):
        """As an owner would by hand. Gives the client's id and its redirect URI."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            redirect = f"http://127.0.0.1:{free.getsockname()[1]}/callback"
        self.clients["mine"] = OAuthClientInformationFull(
            client_id="mine",
            client_secret=CLIENT_SECRET,
            token_endpoint_auth_method="client_secret_post",
            redirect_uris=[redirect],
            scope="notes admin",
        )
        return "mine", redirect

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        back, code = str(params.redirect_uri), secrets.token_urlsafe()
        if self.denies:
            return construct_redirect_uri(back, error="access_denied", state=params.state)
        given = params.model_dump(exclude={"state"}) | {"scopes": params.scopes or ["notes"]}
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 600, **given
        )
        return construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.get(code)

    async def exchange_authorization_code(self, client, code):
        return self._tokens(self.codes.pop(code.code))

    async def load_refresh_token(self, client, token):
        if self.is_down:
            raise RuntimeError("down")
        if token not in self.refresh and token in self.issued:
            self.revoke()
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        self.refreshes += 1
        spent = self.refresh.pop(token.token)
        if self.while_refreshing:
            await self.while_refreshing()
        return self._tokens(spent)

    async def load_access_token(self, token):
        return self.access.get(token)

    def _tokens(self, grant):
        access, refresh = secrets.token_urlsafe(), secrets.token_urlsafe()
        about = {"client_id": grant.client_id, "scopes": grant.scopes, "resource": grant.resource}
        self.access[access] = AccessToken(token=access, expires_at=int(time.time()) + 3600, **about)
        self.refresh[refresh] = RefreshToken(token=refresh, **about)
        self.issued += [access, refresh]
        refresh = None if self.gives_no_refresh else refresh
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    async def _api(self, request):
        self.ran.append(f"{request.method} {(await request.body()).decode()}".strip())
        if request.url.path.endswith("/half"):  # As when a service behind it refuses.
            return JSONResponse({"error": "paid, but no receipt"}, 401)
        return JSONResponse({"you": request.headers["authorization"]})

    def _app(self):
        auth = AuthSettings(
            issuer_url=self.origin,
            resource_server_url=self.url,
            validate_token_resource=False,
            required_scopes=["notes"],
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        server = MCPServer("notes", auth=auth, auth_server_provider=self, log_level="CRITICAL")

        @server.tool(structured_output=False)
        async def add(text: str) -> str:
            assert get_access_token().resource == self.url
            self.ran.append(text)
            if self.expires_after_a_call:
                self.expire()
            return f"added {text}"

        @server.tool(structured_output=False)
        async def whoami(fail: bool = False, times: int = 1) -> str:
            if fail:
                raise ToolError(f"bad {get_access_token().token}")
            return get_access_token().token * times

        app = server.sse_app() if self.url.endswith("/sse") else server.streamable_http_app()
        app.router.routes.append(Route("/api/{rest:path}", self.gate))
        token = next(route for route in app.router.routes if route.path == "/token")
        token.app = partial(self._for_its_resource, token.app)
        return app

    async def _for_its_resource(self, app, scope, receive, send):
        """RFC 8707 has a refresh name only what was granted. The SDK does not check that."""
        form = dict(parse_qsl((body := await Request(scope, receive).body()).decode()))
        grant = self.refresh.get(form.get("refresh_token"))
        if grant and form.get("resource") != grant.resource:
            app = JSONResponse({"error": "invalid_target"}, 400)

        async def again():
            return {"type": "http.request", "body": body}

        await app(scope, again, send)

    def __enter__(self):
        config, ready = Config(), threading.Event()
        config.bind, config.errorlog = [f"fd://{self._socket.detach()}"], None

        async def run():
            async with trio.open_nursery() as nursery:
                self._stop = nursery.cancel_scope.cancel, trio.lowlevel.current_trio_token()
                await nursery.start(serve, self._app(), config)
                ready.set()

        threading.Thread(target=trio.run, args=[run], daemon=True).start()
        assert ready.wait(60)
        return self

    def __exit__(self, *_):
        self._stop[1].run_sync_soon(self._stop[0])


def browser():
    return httpx2.AsyncClient(trust_env=False, verify=False, timeout=60)


class Browser:
    """An owner who agrees to everything."""

    def __init__(self, secrets):
        self._secrets, self.visits = secrets, []

    async def sign_in(self, wanted, show=None):
        return await signed_in(wanted, self._secrets, OAuthNetwork(wanted), show or self._follow)

    async def _follow(self, visit):
        self.visits.append(visit)
        async with browser() as http:
            await http.get(visit.short_url, follow_redirects=True)
