"""Which headers pass between a program and an API. Rules do not see them, so few do."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from vats.errors import UsageError

OF_ANSWERS = re.compile(
    r"content-(type|language)|location|link|retry-after|last-modified|allow|deprecation|sunset"
    r"|(x-)?rate-?limit.*|x-(total.*|(next-|prev-|per-)?page)|(x-)?request-id"
)
OF_REQUESTS = re.compile(r"accept|accept-language|user-agent")
OF_ONE_HOP = re.compile(r"connection|keep-alive|proxy-.*|te|trailer|upgrade|expect|fence-.*")
# These frame a message, or would make it another request than the one that was judged.
_NEVER = re.compile(
    rf"{OF_ONE_HOP.pattern}|host|content-(length|encoding)|transfer-encoding|accept-encoding"
    r"|.*-(method|override)|(x-)?(forwarded|original|rewrite).*|x-host|destination"
)
_CREDENTIAL = re.compile(r".*(auth(orization)?|api-?key|token|cookie|secret|password)")


def read_name(typed: str, _: object = None) -> str:
    name = typed.strip().strip("\"'").removesuffix(":").lower()
    if not re.fullmatch(r"[a-z0-9_][a-z0-9_.-]{1,59}\*?", name):
        raise UsageError("--pass-header takes a header's name alone, or its start and then *")
    if _NEVER.fullmatch(_plain(name)):
        raise UsageError(f"{name} cannot pass: it would change a request after it was judged")
    return name


def is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.fullmatch(_plain(name)))


def is_listed(name: str, listed: Sequence[str]) -> bool:
    """No wildcard takes in a credential."""
    if _NEVER.fullmatch(_plain(name)):
        return False
    return name in listed or (not is_credential(name) and any(fnmatchcase(name, n) for n in listed))


def _plain(name: str) -> str:
    return re.sub(r"[_.]", "-", name)  # CGI and its heirs cannot tell them apart.
