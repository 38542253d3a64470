"""What goes round a backup's zip file: a seal after it, and encryption if there is a passphrase.

The seal is a line: the id of the home's key in the OS keychain, an HMAC of the zip file's SHA-256
under that key (both are zeros if there is none), and a checksum of the three. No key that is in the
backup could vouch for it, since whoever can change the file can read that key.

An encrypted backup is _ENCRYPTED, a salt, and all of the above under Cobblestone-256 (C2SP's
chunked encryption), whose key is the passphrase's scrypt.
"""

import hashlib
import hmac
import io
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from fence.backups.archive import Damaged
from vats.errors import FenceError
from vats.keychain import Keychain, KeychainError

_ENCRYPTED = b"goodfences encrypted backup 1\n"
_SALT = 16
_COMMITMENT = 56  # Cobblestone's header, which fits one key alone.
_SCRYPT_COST = 1 << 17  # 128 MiB.
_NO_KEY, _NO_MAC = "0" * 32, "0" * 64
_SEAL = re.compile(rb"\ngoodfences seal ([0-9a-f]{32}) ([0-9a-f]{64}) [0-9a-f]{64}\n")

Voucher = Literal["passphrase", "SHA-256", "keychain"]


@dataclass(frozen=True)
class Expected:
    """What the owner knows of a backup. Whatever is given has to fit."""

    passphrase: str | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class Opened:
    archive: IO[bytes]
    is_sealed: bool
    voucher: Voucher | None  # What shows that it is the owner's own, unchanged.


class _Writer(io.RawIOBase):
    def __init__(self, send: Callable[[bytes], object]) -> None:
        self._send, self.hash = send, hashlib.sha256()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.hash.update(data)
        self._send(data)
        return len(data)


@contextmanager
def sealing(
    file: IO[bytes], passphrase: str | None, keychain: Keychain, key_id: str | None
) -> Iterator[io.RawIOBase]:
    """Gives where to write the zip file. With a passphrase, `file` gets nothing unencrypted."""
    encryptor = None
    if passphrase is not None:
        file.write(head := _ENCRYPTED + os.urandom(_SALT))
        encryptor = Cobblestone256Encryptor(_key_of(passphrase, head), head)
    writer = _Writer(lambda data: file.write(encryptor.update(data) if encryptor else data))
    yield writer
    digest = writer.hash.hexdigest()
    mac = _mac(keychain.key(key_id), digest) if key_id else _NO_MAC
    writer.write(_seal(digest, key_id or _NO_KEY, mac))
    if encryptor:
        file.write(encryptor.finalize())


def is_encrypted(source: Path) -> bool:
    if source.is_fifo():  # It can be read only once.
        return False
    with source.open("rb") as file:
        return file.read(len(_ENCRYPTED)) == _ENCRYPTED


@contextmanager
def unsealed(
    source: Path, expected: Expected, keychain: Keychain, room: Path | None
) -> Iterator[Opened]:
    """All is checked before any is parsed, in a copy in `room` that nobody else can change.
    The copy has no name, so a kill leaves no file."""
    with source.open("rb") as file, tempfile.TemporaryFile(dir=room) as copy:
        whole = hashlib.sha256()

        def read(size: int) -> bytes:
            whole.update(data := file.read(size))
            return data

        copy.writelines(_decrypted(read, expected.passphrase))
        if expected.sha256 not in (None, whole.hexdigest()):
            raise FenceError("that backup has another SHA-256, so nothing was restored")
        start = copy.seek(max(0, copy.tell() - len(_seal(_NO_MAC, _NO_KEY, _NO_MAC))))
        voucher: Voucher | None = (
            "passphrase" if expected.passphrase else "SHA-256" if expected.sha256 else None
        )
        if seal := _SEAL.fullmatch(copy.read()):
            copy.truncate(start)
            copy.seek(0)
            digest = hashlib.file_digest(copy, "sha256").hexdigest()
            key_id, mac = seal[1].decode(), seal[2].decode()
            if seal[0] != _seal(digest, key_id, mac):
                raise Damaged("it was changed after it was made")
            if voucher is None and key_id != _NO_KEY:
                with suppress(KeychainError):  # Another machine's. The owner is told.
                    if not hmac.compare_digest(mac, _mac(keychain.key(key_id), digest)):
                        raise Damaged("it was changed, and sealed again without your key")
                    voucher = "keychain"
        yield Opened(copy, seal is not None, voucher)


def _decrypted(read: Callable[[int], bytes], passphrase: str | None) -> Iterator[bytes]:
    head = read(len(_ENCRYPTED) + _SALT)
    rest = iter(lambda: read(1 << 20), b"")
    if not head.startswith((_ENCRYPTED, b"PK")):
        raise Damaged("it does not start as a backup that this version reads")
    if not head.startswith(_ENCRYPTED):
        if passphrase is not None:  # It may have been put in the place of one that is.
            raise FenceError("that backup has no passphrase, so nothing was restored")
        yield head
        yield from rest
        return
    if passphrase is None:
        raise FenceError("that backup is encrypted; give --passphrase-file")
    decryptor = Cobblestone256Decryptor(_key_of(passphrase, head), head)
    try:
        yield decryptor.update(read(_COMMITMENT))
    except InvalidTag:
        raise FenceError(
            "the passphrase is wrong, or the backup's start is damaged; nothing was restored"
        ) from None
    try:
        yield from map(decryptor.update, rest)
        yield decryptor.finalize()
    except InvalidTag:
        raise Damaged("it was cut short or changed") from None


def _key_of(passphrase: str, head: bytes) -> bytes:
    return Scrypt(head, 32, _SCRYPT_COST, r=8, p=1).derive(passphrase.encode())


def _mac(key: bytes, digest: str) -> str:
    return hmac.digest(
        hmac.digest(key, b"goodfences backup", "sha256"), digest.encode(), "sha256"
    ).hex()


def _seal(digest: str, key_id: str, mac: str) -> bytes:
    checksum = hashlib.sha256(f"{digest} {key_id} {mac}".encode()).hexdigest()
    return f"\ngoodfences seal {key_id} {mac} {checksum}\n".encode()
