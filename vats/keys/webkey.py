"""A webkey: where a vat listens, and the token that it trades for a capability."""

from dataclasses import dataclass, field, replace
from posixpath import basename, dirname, join
from urllib.parse import quote, unquote

from vats.errors import FenceError, UsageError

SCHEME = "capnp://"
_LOCAL = SCHEME + "insecure@"


@dataclass(frozen=True)
class Webkey:
    """Printing one shows no token. The key itself is `reveal()`, so that leaks are easy to find."""

    socket: str
    token: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Webkey":
        """Takes a key as pasted: a byte order mark, quotes, spaces and line breaks are dropped."""
        text = "".join(text.replace("\ufeff", "").split()).strip("\"'`<>")
        if text.startswith(SCHEME + "sha-256:"):
            raise FenceError("that key is for another machine, and this version has no TLS")
        address, _, token = text.removeprefix(_LOCAL).rpartition("/")
        socket = unquote(address, errors="surrogateescape")
        if not text.startswith(_LOCAL) or not socket or "\0" in socket:
            raise UsageError(
                f"that is not a webkey, which starts with {SCHEME} and ends in a token"
            )
        return cls(socket, token)

    def reveal(self) -> str:
        return f"{_LOCAL}{quote(self.socket, errors='surrogateescape')}/{self.token}"

    def with_token(self, token: str) -> "Webkey":
        return replace(self, token=token)

    def stored(self, sockets: str) -> str:
        """The form to keep in a home whose vats listen in `sockets`. It survives a move."""
        ours = dirname(self.socket) == sockets
        return (replace(self, socket=basename(self.socket)) if ours else self).reveal()

    @classmethod
    def from_stored(cls, text: str, sockets: str) -> "Webkey":
        key = cls.parse(text)
        return replace(key, socket=join(sockets, key.socket))
