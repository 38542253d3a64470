"""Checking the chain, and the signed checkpoints that pin its end."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from vats.errors import FenceError, UsageError
from vats.ledger.entries import GENESIS, KEPT_KINDS, Entry, sha256, timestamp


class Broken(FenceError):
    def __init__(self, how: str) -> None:
        super().__init__(f"the ledger is broken: {how}")


def signing_key(secret: bytes) -> Ed25519PrivateKey:
    derive = HKDF(hashes.SHA256(), 32, salt=None, info=b"goodfences checkpoint").derive
    return Ed25519PrivateKey.from_private_bytes(derive(secret))


@dataclass(frozen=True)
class Checkpoint:
    """The governor's word that the ledger once ended in this entry. Bytes are in hex."""

    seq: int
    hash: str
    time: str
    key: str
    signature: str

    @classmethod
    def sign(cls, key: Ed25519PrivateKey, head: tuple[int, str], now: datetime) -> "Checkpoint":
        unsigned = cls(*head, timestamp(now), key.public_key().public_bytes_raw().hex(), "")
        return replace(unsigned, signature=key.sign(unsigned._message()).hex())

    @classmethod
    def read(cls, text: str, key: Ed25519PrivateKey) -> "Checkpoint":
        """Only one that `key` signed. A mail program may have wrapped its line."""
        try:
            found = cls(**json.loads("".join(text.replace("\ufeff", "").split())))
            message, signature = found._message(), bytes.fromhex(found.signature)
        except (ValueError, TypeError, RecursionError):
            raise UsageError(
                "that is not one checkpoint, as `fence ledger checkpoint` prints it"
            ) from None
        if found.key != key.public_key().public_bytes_raw().hex():
            raise FenceError("that checkpoint is from another home: its key is not this one's")
        try:
            key.public_key().verify(signature, message)
        except InvalidSignature:
            raise FenceError("that checkpoint was changed: its signature does not fit") from None
        return found

    def line(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    def _message(self) -> bytes:
        return f"goodfences checkpoint {self.seq:d} {self.hash} {self.time}".encode()


def verify(
    chain: Iterable[tuple[Entry, str | None]], pruned: int = 0, checkpoint: Checkpoint | None = None
) -> tuple[int, str]:
    """Check entries and their bodies, in order. Gives the last entry's seq and hash.

    `pruned` is the last entry whose body the chain itself says may be gone.
    """
    seq, previous = 0, GENESIS
    for entry, body in chain:
        seq += 1
        if entry.seq != seq:
            raise Broken(f"entry {seq} is missing")
        if bytes in map(type, vars(entry).values()) or entry.hash != entry.digest():
            raise Broken(f"entry {seq} was changed")
        if entry.previous != previous:
            raise Broken(f"entry {seq} does not follow the one before")
        excused = body is None and seq <= pruned and entry.kind not in KEPT_KINDS
        if not excused and (not isinstance(body, str) or sha256(body) != entry.body):
            raise Broken(f"the body of entry {seq} was changed or removed")
        if checkpoint is not None and seq == checkpoint.seq and entry.hash != checkpoint.hash:
            raise Broken(f"entry {seq} is not the checkpoint's, so the ledger was rewritten")
        previous = entry.hash
    if checkpoint is not None and seq < checkpoint.seq:
        raise Broken(f"it ends at entry {seq}, and the checkpoint has {checkpoint.seq}")
    return seq, previous
