"""One thing's use of its sign-in: a current token for each request, and what to do about a 401.

A vat and any number of `fence exec` may share a sign-in. So it is read at each use, and refreshed
under a lock on a file, which a crash lets go of.
"""

import fcntl
import os
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace

import trio

from vats import urls
from vats.credentials import Credentials, Secrets, mention
from vats.errors import Failed
from vats.files import try_lock
from vats.oauth import stored
from vats.oauth.stored import SignIn

_LOCK_SECONDS = 25
_HIDDEN_TOKENS = 16  # Of the latest. One that has been replaced may still be good.
_REJECTIONS_A_MINUTE = 5  # A borrower may know a request that always gets a 401.
_CHALLENGE = re.compile(r"(^|,)\s*bearer\b", re.IGNORECASE)


class SignInNeeded(Failed):
    def __init__(self, why: str, command: str) -> None:
        super().__init__(f"its owner has to sign in again, with `{command}`: {why}")


def bearer_for(
    headers: Mapping[str, str], url: str, secrets: Secrets, credentials: Credentials
) -> "Bearer | None":
    """If those headers have a sign-in. `url` is where they go."""
    name = stored.named_in(headers)
    return Bearer(name, url, secrets, credentials) if name else None


class Bearer:
    def __init__(
        self,
        name: str,
        url: str,
        secrets: Secrets,
        credentials: Credentials,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._name, self._url, self._secrets = name, url, secrets
        self._credentials, self._clock = credentials, clock
        self._hidden = deque[str](maxlen=_HIDDEN_TOKENS)
        self._rejections = deque([0.0] * _REJECTIONS_A_MINUTE, maxlen=_REJECTIONS_A_MINUTE)

    async def header(self) -> str:
        """The value of Authorization."""
        if (sign_in := self._load()) is None:
            return f"Bearer {self._credentials.fill(mention(self._name))}"
        if sign_in.is_due(self._clock()) or not sign_in.tokens:
            try:
                sign_in = await self._replaced(sign_in, "its token has expired")
            except Failed:
                if (sign_in := self._load()) is None or not sign_in.is_usable(self._clock()):
                    raise
        return _header(sign_in)

    async def should_resend(self, sent: str, method: str, challenge: str) -> bool:
        """After a 401 to the header `sent`. `challenge` is the answer's WWW-Authenticate.

        The token is replaced in any case. But only a challenge says that it was the token that was
        refused, before anything was done. Without one, only a read is sent again.
        """
        had_no_effect = method in ("GET", "HEAD") or bool(_CHALLENGE.search(challenge))
        try:
            if (sign_in := self._load()) is None:
                return False
            if not sign_in.tokens or _header(sign_in) == sent:
                if self._clock() < self._rejections[0] + 60:
                    return False
                await self._replaced(sign_in, "its token was refused", is_rejected=True)
        except Failed:
            if had_no_effect:
                raise
        return had_no_effect

    def needs_scope(self, scope: str) -> Failed:
        """`scope` is the server's text, and goes in a command only if it is plain."""
        sign_in = self._load()
        had = sign_in.tokens.get("requested_scopes", ()) if sign_in else ()
        scopes = " ".join(dict.fromkeys([*had, *scope.split()]))
        is_plain = scope and re.fullmatch(r"[\w:/. -]{1,500}", scopes, re.ASCII)
        command = sign_in.command if sign_in else "fence login NAME"
        flag = f"--scope '{scopes}'" if is_plain else "--scope SCOPE"
        return SignInNeeded("this call needs a scope that it lacks", f"{command} {flag}")

    def _load(self) -> SignIn | None:
        """None for an ordinary secret that only has such a name."""
        if (sign_in := stored.load(self._secrets, self._name)) is None:
            if self._name in self._secrets.names():
                return None
            raise SignInNeeded(f"the secret {self._name} is gone", "fence login NAME")
        if (origin := urls.resolve("", sign_in.url).origin) != urls.resolve("", self._url).origin:
            raise Failed(f"the sign-in {self._name} is for {origin}, and goes nowhere else")
        tokens = filter(None, map(sign_in.tokens.get, ("access_token", "refresh_token")))
        if new := [each for each in tokens if each not in self._hidden]:
            self._hidden.extend(new)
            self._credentials.hide(self._name, self._hidden)
        return sign_in

    async def _replaced(self, old: SignIn, why: str, *, is_rejected: bool = False) -> SignIn:
        async with locked(self._secrets, self._name):
            if (sign_in := self._load()) is None:
                raise Failed(f"the secret {self._name} has been replaced")
            if sign_in.tokens and sign_in.tokens != old.tokens:  # Another was first.
                return sign_in
            if not sign_in.tokens.get("refresh_token"):
                if is_rejected and not sign_in.problem:
                    self._save(replace(sign_in, problem=why))
                raise SignInNeeded(sign_in.problem or why, sign_in.command)
            from vats.oauth.refreshing import refreshed  # The SDK is slow to import.

            if is_rejected:
                self._rejections.append(self._clock())
            # A refresh token may be good only once, so it is not spent unless we can write.
            self._save(sign_in := replace(sign_in, tried_at=self._clock()))
            with trio.CancelScope(shield=True):
                new = await refreshed(sign_in, self._secrets)
            if self._load() != sign_in:
                raise Failed(f"the secret {self._name} has been replaced")
            self._save(new)
            self._load()
        if new.problem:
            raise SignInNeeded(new.problem, new.command)
        return new

    def _save(self, sign_in: SignIn) -> None:
        try:
            stored.save(self._secrets, self._name, sign_in)
        except OSError as error:
            raise Failed(f"a new token cannot be kept: {error.strerror}") from None


def _header(sign_in: SignIn) -> str:
    return f"Bearer {sign_in.tokens['access_token']}"


@asynccontextmanager
async def locked(secrets: Secrets, name: str) -> AsyncIterator[None]:
    """Against other tasks and other processes alike."""
    descriptor = os.open(secrets.lock_file(name), os.O_RDWR | os.O_CREAT, 0o600)
    deadline = trio.current_time() + _LOCK_SECONDS
    try:
        while not try_lock(descriptor, fcntl.LOCK_EX):
            if trio.current_time() > deadline:
                raise Failed("its token is being refreshed, and that takes too long")
            await trio.sleep(0.02)
        yield
    finally:
        os.close(descriptor)
