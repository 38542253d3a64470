"""The headers that an owner gives a thing. They are kept with `{secret:NAME}` in them."""

import re
from collections.abc import Callable, Mapping, Sequence

from vats.credentials import Credentials, mention, mentioned
from vats.errors import Failed

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,59}")
_VALUE = re.compile(r"[\t\x20-\x7e]+")
_OUR_OWN = {
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "accept-encoding",
}
_FOR_ANY_HOST = ("accept", "accept-language", "user-agent")
_NO_CREDENTIAL = re.compile(r"accept.*|user-agent|content-.*|referer|origin|prefer|.*version")
_CREDENTIAL = re.compile(r"auth|token|key|secret|cookie|pass|session|sign|credential|jwt")
_TOKEN = re.compile(r"(?=.*\d)\S{16,}")


def read_headers(lines: Sequence[str], *, has_base: bool) -> dict[str, str]:
    """Errors never quote a line, which may hold a credential."""
    headers: dict[str, str] = {}
    for line in lines:
        name, _, value = (part.strip() for part in line.partition(":"))
        if not (_NAME.fullmatch(name) and _VALUE.fullmatch(value)):
            raise Failed(
                "a header is one line of ASCII, like 'Authorization: Bearer {secret:NAME}'"
            )
        if (name := name.lower()) in _OUR_OWN:
            raise Failed(f"the thing sets {name} itself; leave that header out")
        if name in headers:
            raise Failed(f"the header {name} is given twice")
        if not has_base and (name not in _FOR_ANY_HOST or mentioned(value)):
            raise Failed(
                "with no base URL a header would go to every host, so it can only be"
                " Accept, Accept-Language or User-Agent, with no secret"
            )
        headers[name] = value
    return headers


def is_typed_credential(name: str, value: str) -> bool:
    if mentioned(value) or _NO_CREDENTIAL.fullmatch(name):
        return False
    return bool(_CREDENTIAL.search(name) or _TOKEN.fullmatch(value.split()[-1]))


def without_credential(name: str, value: str, keep: Callable[[str], str]) -> str:
    """`keep` makes a secret and gives its name. Each is a part that a server might echo alone."""
    part = r"(?<==)[^;]+" if name == "cookie" and "=" in value else r"\S+$"
    if name != "cookie" and len(value.split()) > 2:
        part = ".+"
    return re.sub(part, lambda found: mention(keep(found[0])), value)


def filled(headers: Mapping[str, str], credentials: Credentials) -> dict[str, str]:
    sent = {name: credentials.fill(value).strip() for name, value in headers.items()}
    for name, value in sent.items():
        if not _VALUE.fullmatch(value):
            raise Failed(f"the secret in the header {name} is not one line of ASCII; set it again")
    return sent
