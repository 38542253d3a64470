"""Takes keys out of text, on its way to a model, a log, the ledger or an error."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from vats.keys import identifiers

HIDDEN = "[key]"
_SIGNATURE_CHARS = 43

_WEBKEY = re.compile(r"capnp://[^\s\"'`<>\\@]{0,60}@[^\s\"'`<>\\]+")
# A version 2 macaroon starts with the bytes 2, then 1 or 2.
_MACAROON = re.compile(r"Ag[EI][A-Za-z0-9_-]{10,}={0,2}")
# How our identifiers read in base64, at each alignment. They tell a token from other base64.
_MARKS = [
    base64.urlsafe_b64encode(bytes(shift) + start).decode()[
        2 * shift : 4 * (shift + len(start)) // 3
    ]
    for start in (identifiers.OWNER, identifiers.THING, identifiers.BARE)
    for shift in range(3)
]


def redact(text: str) -> str:
    """Replace each webkey, and each token that stands alone."""
    return _MACAROON.sub(_hide_if_ours, _WEBKEY.sub(HIDDEN, text))


def _hide_if_ours(match: re.Match[str]) -> str:
    return HIDDEN if any(mark in match[0] for mark in _MARKS) else match[0]


def without(tokens: Iterable[str], text: str) -> str:
    """`redact`, and also what only knowing the keys can find: the end of a token, which is its
    signature, where a line break has parted it from its start; and that signature in hex."""
    for token in tokens:
        if len(token) < _SIGNATURE_CHARS or not _MACAROON.fullmatch(token):
            continue
        ending = token.rstrip("=")[-_SIGNATURE_CHARS:]
        text = re.sub(r"\s{0,9}".join(map(re.escape, ending)), HIDDEN, text)
        with suppress(ValueError):
            signature = base64.urlsafe_b64decode(token + "==")[-32:].hex()
            text = re.sub(signature, HIDDEN, text, flags=re.IGNORECASE)
    return redact(text)


def redact_all(value: Any) -> Any:
    """The same for every string in a plain value."""
    match value:
        case str():
            return redact(value)
        case bytes():
            return redact(value.decode("latin-1")).encode("latin-1")
        case list():
            return [redact_all(item) for item in value]
        case dict():
            return {redact_all(name): redact_all(item) for name, item in value.items()}
    return value
