"""Version 2 binary macaroons with first-party caveats, as any macaroon library reads them.

The signature starts as an HMAC of the identifier, and each caveat replaces it by an HMAC of that
caveat under the signature so far. So anyone can append a caveat, and nobody can take one off.
"""

import base64
import binascii
import re
from dataclasses import dataclass, field
from hmac import compare_digest

from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from vats.errors import FenceError

MAX_TOKEN_CHARS = 65_536
MAX_CAVEATS = 128

_VERSION = 2
_END, _LOCATION, _IDENTIFIER, _SIGNATURE = 0, 1, 2, 6
_BASE64URL = re.compile(r"[A-Za-z0-9_-]+={0,2}")


class MalformedToken(FenceError):
    def __init__(self) -> None:
        super().__init__("the key's token is malformed")


@dataclass(frozen=True)
class Macaroon:
    identifier: bytes
    caveats: tuple[bytes, ...]
    signature: bytes = field(repr=False)

    @classmethod
    def mint(cls, secret: bytes, identifier: bytes) -> "Macaroon":
        key = _sign(b"macaroons-key-generator", root_secret(secret, identifier))
        return cls(identifier, (), _sign(key, identifier))

    def narrowed(self, caveat: bytes) -> "Macaroon":
        return Macaroon(self.identifier, (*self.caveats, caveat), _sign(self.signature, caveat))

    def verified(self, secret: bytes) -> list["Macaroon"] | None:
        """This macaroon as it stood after each of its caveats, or None if it is forged."""
        step, steps = Macaroon.mint(secret, self.identifier), []
        for caveat in self.caveats:
            steps.append(step := step.narrowed(caveat))
        return steps if compare_digest(step.signature, self.signature) else None

    @property
    def loan_id(self) -> str:
        """Names the last loan, and grants nothing."""
        digest = hashes.Hash(hashes.SHA256())
        digest.update(self.signature)
        return digest.finalize().hex()

    def token(self) -> str:
        end = bytes([_END])
        sections = (_field(_IDENTIFIER, each) + end for each in (self.identifier, *self.caveats))
        data = bytes([_VERSION]) + b"".join(sections) + end + _field(_SIGNATURE, self.signature)
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    @classmethod
    def parse(cls, token: str) -> "Macaroon":
        if len(token) > MAX_TOKEN_CHARS or not _BASE64URL.fullmatch(token):
            raise MalformedToken
        try:
            return _Parser(base64.urlsafe_b64decode(token + "==")).macaroon()
        except (binascii.Error, IndexError):
            raise MalformedToken from None


def root_secret(secret: bytes, identifier: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, salt=None, info=b"goodfences key " + identifier).derive(secret)


def _sign(key: bytes, message: bytes) -> bytes:
    signer = hmac.HMAC(key, hashes.SHA256())
    signer.update(message)
    return signer.finalize()


def _field(kind: int, content: bytes) -> bytes:
    header, size = bytearray([kind]), len(content)
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + content


class _Parser:
    """Raises IndexError where the data ends early."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def macaroon(self) -> Macaroon:
        self._expect(_VERSION)
        identifier = self._section()
        caveats: list[bytes] = []
        while self._data[self._at] != _END and len(caveats) < MAX_CAVEATS:
            caveats.append(self._section())
        self._expect(_END)
        signature = self._field(_SIGNATURE)
        if len(signature) != 32 or self._at != len(self._data):
            raise MalformedToken
        return Macaroon(identifier, tuple(caveats), signature)

    def _section(self) -> bytes:
        if self._data[self._at] == _LOCATION:
            self._field(_LOCATION)  # An unsigned hint, which other libraries write.
        content = self._field(_IDENTIFIER)
        self._expect(_END)  # A third-party caveat would go on, and we honour none.
        return content

    def _field(self, kind: int) -> bytes:
        self._expect(kind)
        size = 0
        for shift in (0, 7, 14):
            byte = self._byte()
            size |= (byte & 0x7F) << shift
            if byte < 0x80:
                self._at += size
                return self._data[self._at - size : self._at]
        raise MalformedToken

    def _byte(self) -> int:
        self._at += 1
        return self._data[self._at - 1]

    def _expect(self, byte: int) -> None:
        if self._byte() != byte:
            raise MalformedToken
