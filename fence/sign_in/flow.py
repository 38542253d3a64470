"""The authorization code flow, which the SDK runs, with our checks on where it leads."""

import logging
import shlex
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

import httpx2
from mcp.client.oauth import (
    AuthorizationServerMetadata,
    Challenge,
    Discovery,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    PendingAuthorization,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    authorize_in_browser,
)

from vats import urls
from vats.credentials import Credentials, Secrets
from vats.errors import Failed, FenceError, UsageError
from vats.hosts import LOOPBACK, one_spelling
from vats.oauth.network import OAuthNetwork
from vats.oauth.refreshing import with_tokens
from vats.oauth.stored import SignIn

WAIT_SECONDS = 300
_GIVEN_CLIENTS_REDIRECT = f"http://{LOOPBACK}:0/callback"


@dataclass(frozen=True)
class Visit:
    """Where the owner has to go."""

    pending: PendingAuthorization
    # On loopback, and leads to `pending.url`. Anyone can read a browser's arguments.
    short_url: str


Show = Callable[[Visit], Awaitable[object]]  # It is cancelled once the redirect has come.


async def signed_in(wanted: SignIn, secrets: Secrets, network: OAuthNetwork, show: Show) -> SignIn:
    """`wanted`, with tokens. Nothing is kept yet."""
    logging.getLogger("mcp.client.oauth").addHandler(logging.NullHandler())
    _check(wanted)
    steps = _Steps(wanted, network, Credentials(secrets).fill(wanted.client.client_secret))
    app = OAuthApp(
        "Good Fences",
        store=InMemoryOAuthStore(),
        server_settings={wanted.url: _settings(wanted)},
        steps=steps,
        http_client_factory=network.client,
    )
    auth = app.auth(wanted.url, user_id="owner")
    try:
        open_url = partial(steps.show, show)
        await authorize_in_browser(auth, _start(wanted), open_url=open_url, timeout=WAIT_SECONDS)
    except PreRegistrationRequiredError as error:
        raise Failed(
            f"{error.issuer} registers no clients by itself; register one there, and add"
            f" --client-id ID --issuer {shlex.quote(error.issuer)}"
        ) from None
    except OAuthError as error:
        if isinstance(error.__cause__, FenceError):  # From one of our own steps.
            raise error.__cause__ from None
        raise Failed(f"not signed in: {_explained(error, wanted.client.issuer)}") from None
    tokens = await auth.get_tokens()
    assert tokens is not None
    return with_tokens(wanted, tokens)


async def wants_oauth(wanted: SignIn, network: OAuthNetwork) -> bool:
    """Whether an MCP server answers a stranger with a 401, and says where to sign in."""
    ping = {"jsonrpc": "2.0", "id": 0, "method": "ping"}
    accept = {"Accept": "application/json, text/event-stream"}
    origin = urls.resolve("", wanted.url).origin
    try:
        async with network.client() as http:
            # The older transport takes only a GET there.
            for method, body in (("POST", ping), ("GET", None)):
                async with http.stream(method, wanted.url, json=body, headers=accept) as answer:
                    if challenge := Challenge.from_response(answer, wanted.url):
                        break
            if challenge is None or challenge.resource_metadata_url:
                return challenge is not None
            path = httpx2.URL(wanted.url).path.rstrip("/")
            for name in (f"protected-resource{path}", "protected-resource", "authorization-server"):
                async with http.stream("GET", f"{origin}/.well-known/oauth-{name}") as answer:
                    if answer.is_success:
                        return True
    except httpx2.HTTPError:
        pass
    return False


class _Steps(OAuthSteps):
    def __init__(self, wanted: SignIn, network: OAuthNetwork, client_secret: str) -> None:
        self._given, self._network, self._secret = wanted.client, network, client_secret

    async def discover(self, ctx: StepContext, /) -> Discovery:
        if not self._given.token_url:
            return await super().discover(ctx)
        server = AuthorizationServerMetadata(
            issuer=self._given.issuer or urls.resolve("", self._given.token_url).origin,
            authorization_endpoint=self._given.authorize_url,
            token_endpoint=self._given.token_url,
            code_challenge_methods_supported=("S256",),
        )
        return Discovery(authorization_server=server, resource=ctx.server_url)

    async def get_client(
        self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /
    ) -> RegisteredClient:
        server, given = discovery.authorization_server, self._given
        for url in filter(None, (server.authorization_endpoint, server.token_endpoint)):
            await self._network.addresses(url)
        if not given.client_id:
            return await super().get_client(ctx, discovery, scopes)
        # Or a server could name itself, and be sent the secret and the code of another's client.
        if not (given.issuer or given.token_url):
            raise UsageError(
                "say where your client is registered. If that is where the server says to sign in,"
                f" add --issuer {shlex.quote(server.issuer)}"
            )
        return RegisteredClient(
            issuer=server.issuer, client_id=given.client_id, client_secret=self._secret or None
        )

    async def start_authorization(
        self,
        ctx: StepContext,
        discovery: Discovery,
        client: RegisteredClient,
        scopes: Sequence[str],
        /,
        **params: str | None,
    ) -> PendingAuthorization:
        self._pending = await super().start_authorization(ctx, discovery, client, scopes, **params)
        return self._pending

    async def show(self, show: Show, short_url: str) -> None:
        await show(Visit(self._pending, short_url))


def _check(wanted: SignIn) -> None:
    given = wanted.client
    if bool(given.authorize_url) != bool(given.token_url):
        raise UsageError("--authorize-url and --token-url go together")
    if (given.client_secret or given.token_url) and not given.client_id:
        raise UsageError("--client-secret and --token-url go with --client-id")
    typed = {"--issuer": given.issuer, "--token-url": given.token_url}
    for what, text in (typed | {"--authorize-url": given.authorize_url, "URL": wanted.url}).items():
        try:
            url = urls.resolve("", text or wanted.url)
        except Failed as error:
            raise UsageError(f"bad {what}: {error}") from None
        if url.scheme != "https" and one_spelling(url.host) not in (LOOPBACK, "::1"):
            raise UsageError(f"OAuth takes https://, except on this machine, and not {url.origin}")


def _settings(wanted: SignIn) -> ServerSettings:
    given, extra = wanted.client, wanted.extra_params
    redirect_uri = given.redirect_uri or (_GIVEN_CLIENTS_REDIRECT if given.client_id else None)
    try:
        return ServerSettings(
            issuer=given.issuer or None,
            resource=wanted.url if "resource" in extra else None,  # Whatever its metadata says.
            scopes=given.scope.split() or None,
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=bool(given.issuer or given.client_id),
            authorization_params=extra,
            token_params=extra,
            assume_pkce_support=bool(given.issuer),
        )
    except ValueError as error:
        if given.redirect_uri and "redirect_uri" in str(error):
            raise UsageError("--redirect-uri goes with --issuer or --client-id") from None
        raise UsageError(f"cannot sign in with that: {error}") from None


def _start(wanted: SignIn) -> Challenge | None:
    """With no challenge the SDK asks for one in MCP, which another API is not to be sent."""
    if wanted.is_mcp:
        return None
    metadata = f"{urls.resolve('', wanted.url).origin}/.well-known/oauth-protected-resource"
    return Challenge(server_url=wanted.url, params={"resource_metadata": metadata})


def _explained(error: OAuthError, issuer: str) -> str:
    """Some of the SDK's messages advise a programmer."""
    if issuer and error.reason == "metadata_not_found":
        return (
            f"no OAuth metadata was found for {issuer}; --issuer is the `issuer` in that metadata"
        )
    if error.error_code == "invalid_client":
        return "its server refused the client (invalid_client); check --client-id and its secret"
    said = {
        "access_denied": "access was denied",
        "expired": f"no answer came within {WAIT_SECONDS // 60} minutes",
        "invalid_settings": "--redirect-uri is http://, localhost or 127.0.0.1, a port and a path",
        "metadata_not_found": "it publishes no OAuth metadata; give --issuer, or else --client-id,"
        " --authorize-url and --token-url",
        "pkce_not_advertised": "its authorization server does not offer PKCE with S256",
        "resource_mismatch": "its OAuth metadata is for another URL",
        "unsafe_url": f"{error}; if that is your own authorization server, name it with --issuer",
    }
    return said.get(error.reason) or str(error)
