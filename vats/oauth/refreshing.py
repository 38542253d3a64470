"""Trading a refresh token for new tokens, by the SDK."""

import json
from dataclasses import replace
from typing import Any

from mcp.client.oauth import (
    AuthorizationRequiredError,
    OAuthError,
    OAuthSteps,
    ServerSettings,
    StepContext,
    Tokens,
)

from vats.credentials import Credentials, Secrets
from vats.errors import Failed
from vats.oauth.network import OAuthNetwork
from vats.oauth.stored import SignIn

_TOKEN_SECONDS = 15


async def refreshed(sign_in: SignIn, secrets: Secrets) -> SignIn:
    """With new tokens, or with a `problem`. Raises `Failed` if a later try may do better.

    It goes to the endpoint that gave the tokens, whatever the server has named since.
    """
    tokens = Tokens.model_validate_json(json.dumps(sign_in.tokens))
    if tokens.client and sign_in.client.client_secret:
        secret = Credentials(secrets).fill(sign_in.client.client_secret)
        client = tokens.client.model_copy(update={"client_secret": secret})
        tokens = tokens.model_copy(update={"client": client})
    context = StepContext(
        server_url=sign_in.url,
        settings=ServerSettings(token_timeout=_TOKEN_SECONDS, token_params=sign_in.extra_params),
        http_client_factory=OAuthNetwork(sign_in).client,
    )
    try:
        return with_tokens(sign_in, await OAuthSteps().refresh(context, tokens))
    except AuthorizationRequiredError as error:
        # After any other refusal, such as of a client's secret, the refresh token is still good.
        left = {} if error.error_code == "invalid_grant" else sign_in.tokens
        why = f"its token could not be refreshed ({error.error_code or error.reason})"
        return replace(sign_in, tokens=left, problem=why)
    except OAuthError as error:
        raise Failed(f"its token could not be refreshed just now: {error}") from None


def with_tokens(sign_in: SignIn, tokens: Tokens) -> SignIn:
    """Only what a refresh needs is kept: no ID token, and no copy of the owner's client secret."""
    of_client = {"extra"} | ({"client_secret"} if sign_in.client.client_secret else set())
    left_out: dict[str, Any] = {"extra": True, "client": of_client}
    return replace(sign_in, tokens=tokens.model_dump(mode="json", exclude=left_out), problem="")
