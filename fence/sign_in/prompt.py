"""The owner's part: a browser that comes back by itself, or an address or a code that is pasted."""

import os
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import trio

from fence import terminal
from fence.terminal.browser import open_in_browser
from vats.credentials import Secrets
from vats.oauth.options import unquoted
from vats.oauth.stored import SignIn

if TYPE_CHECKING:
    from fence.sign_in.flow import Visit

_LONGEST_LINE = 32_768


class TerminalSignIn:
    """See `SignsIn`. Its imports wait, since most things that are made need none of them."""

    def __init__(self, secrets: Secrets, environment: Mapping[str, str]) -> None:
        self._secrets, self._environment = secrets, environment

    async def is_wanted(self, wanted: SignIn) -> bool:
        from fence.sign_in.flow import wants_oauth
        from vats.oauth.network import OAuthNetwork

        return await wants_oauth(wanted, OAuthNetwork(wanted))

    async def sign_in(self, wanted: SignIn) -> SignIn:
        from fence.sign_in.flow import signed_in
        from vats.oauth.network import OAuthNetwork

        show = partial(self._show, wanted.thing)
        made = await signed_in(wanted, self._secrets, OAuthNetwork(wanted), show)
        if made.tokens.get("expires_at") and not made.tokens.get("refresh_token"):
            terminal.note(
                f"It gave no refresh token, so this token's expiry takes `{made.command}`."
                " Some servers give one only for the scope offline_access.",
                "yellow",
            )
        return made

    async def _show(self, thing: str, visit: "Visit") -> None:
        pending = visit.pending
        scopes = f", for {' '.join(pending.scopes)}" if pending.scopes else ""
        terminal.note(f"Sign {thing} in at {urlsplit(pending.url).netloc}{scopes}:")
        terminal.note(pending.url)
        terminal.note(
            "If your browser is on another machine, paste here the address that it ends at.", "dim"
        )
        open_in_browser(visit.short_url, self._environment)
        async for line in _lines():
            if unquoted(line) and not await deliver(line, visit):
                terminal.note("That is not the answer to this sign-in. Paste it again.", "yellow")


async def deliver(pasted: str, visit: "Visit") -> bool:
    """Hands it to our own listener, as the browser would have. False if it is not what is awaited.

    A code alone comes with no `state`. PKCE still ties it to this sign-in.
    """
    import httpx2

    pending, text = visit.pending, unquoted(pasted)
    found = dict(parse_qsl(text.partition("#")[0].split("?", 1)[-1]))
    if not found.keys() & {"code", "error"}:
        if "://" in text or " " in text:
            return False
        found = {"code": unquote(text)}
    if found.keys() == {"code"}:
        found |= {"state": pending.state, "iss": pending.discovery.authorization_server.issuer}
    if found.get("state") != pending.state:
        return False
    path = urlsplit(pending.redirect_uri).path
    url = urlsplit(visit.short_url)._replace(path=path, query=urlencode(found)).geturl()
    with suppress(httpx2.HTTPError):
        async with httpx2.AsyncClient(trust_env=False) as http:
            await http.get(url)
    return True


async def _lines() -> AsyncIterator[str]:
    """With no thread, which would go on to take the line that a later question waits for."""
    line = b""
    with suppress(OSError, ValueError, AttributeError):  # There may be no standard input.
        while len(line) < _LONGEST_LINE:
            with suppress(PermissionError):  # A file is always ready, and cannot be waited for.
                await trio.lowlevel.wait_readable(sys.stdin.fileno())
            line += (byte := os.read(sys.stdin.fileno(), 1))
            if byte in (b"\n", b""):
                yield line.decode(errors="replace")
                line = b""
            if not byte:
                return
