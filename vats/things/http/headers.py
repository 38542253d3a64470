"""The headers that an owner gives a thing. They are kept with `{secret:NAME}` in them."""

from collections.abc import Mapping, Sequence

from vats.credentials import Credentials, mentioned
from vats.errors import Failed
from vats.typed_credentials import HEADER_VALUE, read_headers

MAX_BODY_BYTES = 5_000_000
# The `limit` of a proxy's call, or a rule that bounds that would pass an answer of any length.
NO_LIMIT = 2**32 - 1
FORM = "application/x-www-form-urlencoded"
_OUR_OWN = {
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "accept-encoding",
}
_FOR_ANY_HOST = ("accept", "accept-language", "user-agent")


def owners_headers(lines: Sequence[str], *, has_base: bool) -> dict[str, str]:
    headers = {name.lower(): value for name, value in read_headers(lines).items()}
    for name, value in headers.items():
        if name in _OUR_OWN:
            raise Failed(f"the thing sets {name} itself; leave that header out")
        if not has_base and (name not in _FOR_ANY_HOST or mentioned(value)):
            raise Failed(
                "with no base URL a header would go to every host, so it can only be"
                " Accept, Accept-Language or User-Agent, with no secret"
            )
    return headers


def filled(headers: Mapping[str, str], credentials: Credentials) -> dict[str, str]:
    sent = {name: credentials.fill(value).strip() for name, value in headers.items()}
    for name, value in sent.items():
        if not HEADER_VALUE.fullmatch(value):
            raise Failed(f"the secret in the header {name} is not one line of ASCII; set it again")
    return sent
