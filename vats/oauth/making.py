"""Giving a thing a sign-in, as it is made or afterwards."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from vats.credentials import Secrets
from vats.errors import FenceError, UsageError
from vats.oauth import stored
from vats.oauth.stored import SignIn


def require_no_authorization(headers: Mapping[str, str]) -> None:
    if has_authorization(headers):
        raise UsageError("it has an Authorization header, so it cannot sign in with OAuth too")


def has_authorization(headers: Mapping[str, str]) -> bool:
    return "authorization" in map(str.lower, headers)


@contextmanager
def kept_for_header(secrets: Secrets, sign_in: SignIn) -> Iterator[str]:
    """Keeps it as a new secret, and gives Authorization's value. It goes if the block fails."""
    names = (f"{sign_in.thing}{f'-{n}' * (n > 1)}{stored.SUFFIX}" for n in itertools.count(1))
    name = next(each for each in names if each not in secrets.names())
    stored.save(secrets, name, sign_in)
    try:
        yield stored.header_for(name)
    except FenceError:
        stored.forget(secrets, {"authorization": stored.header_for(name)})
        raise
