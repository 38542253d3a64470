"""Secrets at rest: a file each, encrypted under a key in the OS keychain where there is one.

An encrypted file is MARK, the key's id, a nonce, and AES-256-GCM of the value, bound to the mark,
the id and the secret's name. Each names its own key, so a copy needs nothing else of its home.
KEY_FILE names the key for new files. Once it does, nothing is written unencrypted.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vats.errors import Failed
from vats.files import private_folder, write_private
from vats.keychain import Keychain, KeychainError

NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
KEY_FILE = ".key"
_NO_KEY = "none"  # In KEY_FILE: the owner wants them unencrypted.
_MARK = b"\0fence1\0"  # No secret has a NUL.
_TAG_BYTES = 16
_ENCRYPTED = re.compile(b"(%b([0-9a-f]{32}))(.{12})(.{16,})" % _MARK, re.DOTALL)


class SecretFiles:
    def __init__(self, folder: Path, *, makes_key: bool = False) -> None:
        """With `makes_key`, the next new secret turns encryption on, if there is a keychain."""
        self._folder, self.makes_key = folder, makes_key
        self.keychain = Keychain()

    def names(self) -> list[str]:
        return sorted(path.name for path in self._folder.glob("*") if NAME.fullmatch(path.name))

    def unencrypted(self) -> list[str]:
        return [name for name in self.names() if not self.stored(name).startswith(_MARK)]

    def key_id(self) -> str | None:
        """Empty if the owner wants no key, and None if that is still open."""
        try:
            found = (self._folder / KEY_FILE).read_text(errors="replace").strip()
        except FileNotFoundError:
            return None
        if not re.fullmatch(f"[0-9a-f]{{32}}|{_NO_KEY}", found):
            raise Failed(
                f"{self._folder / KEY_FILE} is damaged; delete it, and run `fence secret encrypt`"
            )
        return "" if found == _NO_KEY else found

    def stored(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def size(self, name: str) -> int:
        """Of its value, in bytes."""
        parts = _ENCRYPTED.fullmatch(stored := self.stored(name))
        return len(parts[4]) - _TAG_BYTES if parts else len(stored)

    def read(self, name: str) -> bytes:
        return self.opened(name, self.stored(name))

    def opened(self, name: str, stored: bytes) -> bytes:
        if b"\0" not in stored:
            return stored
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if parts := _ENCRYPTED.fullmatch(stored):
            head, id_, nonce, body = parts.groups()
            with _needed_to(f"read the secret {name}"), suppress(InvalidTag):
                key = self.keychain.key(id_.decode())
                return AESGCM(key).decrypt(nonce, body, head + name.encode())
        raise Failed(f"the secret {name} is damaged or renamed; `fence secret set {name}` mends it")

    def write(self, name: str, value: bytes) -> None:
        with _needed_to(f"keep the secret {name}"):
            # Not for an older one: a locked keychain would lose a token that was just refreshed.
            if self.key_id() is None and name not in self.unencrypted():
                self.encrypt_if_possible()
            if id_ := self.key_id():
                self.keychain.key(id_)  # So that nobody waits behind us for it.
            with self._locked():
                self._write(name, value)

    def remove(self, name: str) -> None:
        with self._locked():
            (self._folder / name).unlink()

    def encrypt_if_possible(self) -> None:
        if self.makes_key and self.key_id() is None and self.keychain.exists():
            try:
                self.encrypt()
            except KeychainError as error:
                raise KeychainError(f"{error}, or do without it: `fence secret decrypt`") from None

    def encrypt(self) -> None:
        """A kill leaves some of each sort, and all can be read."""
        made = "" if self.key_id() else self.keychain.new_key()
        with self._locked():
            if made and not self.key_id():  # Or another process was first, and its key stands.
                write_private(self._folder / KEY_FILE, f"{made}\n".encode())
                made = ""
            for name in self.unencrypted():
                self._write(name, self.stored(name))
        if made:
            self.keychain.delete(made)

    def decrypt(self) -> None:
        """The key stays in the keychain, since copies of the home or of a secret may need it."""
        with self._locked():
            values = {name: self.read(name) for name in self.names()}
            write_private(self._folder / KEY_FILE, f"{_NO_KEY}\n".encode())
            for name, value in values.items():
                self._write(name, value)

    def _write(self, name: str, value: bytes) -> None:
        if id_ := self.key_id():
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM

            head, nonce, key = _MARK + id_.encode(), os.urandom(12), self.keychain.key(id_)
            value = head + nonce + AESGCM(key).encrypt(nonce, value, head + name.encode())
        write_private(self._folder / name, value)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Or encrypting a secret could put an old value over one that was set meanwhile."""
        folder = os.open(private_folder(self._folder), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)


@contextmanager
def _needed_to(what: str) -> Iterator[None]:
    try:
        yield
    except KeychainError as error:
        raise KeychainError(f"cannot {what}: {error}") from None
