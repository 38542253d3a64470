"""Keys that the OS keeps: in macOS's Keychain, the Secret Service (GNOME, KeePassXC) or KWallet."""

import os
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from vats.errors import Failed

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

SERVICE = "goodfences"
PATIENCE = 20.0  # Time to type a password, and less than a call has.
# Not the back ends that keep a plain file, or nothing.
_REAL = [f"keyring.backends.{name}" for name in ("macOS", "SecretService", "libsecret", "kwallet")]

T = TypeVar("T")


class KeychainError(Failed):
    """A key that is needed cannot be had, or kept."""


class Keychain:
    """Asks once for each key that it gets, and once whether there is a keychain."""

    def __init__(self) -> None:
        self._keys: dict[str, bytes] = {}
        self._exists: bool | None = None
        self._waiting: dict[str, tuple[Future[Any], float]] = {}

    def exists(self) -> bool:
        if self._exists is None:
            self._exists = self._ask("exists", _backend) is not None
        return self._exists

    def key(self, id_: str) -> bytes:
        if id_ not in self._keys:
            kept = self._ask(id_, lambda: bytes.fromhex(_one().get_password(SERVICE, id_) or ""))
            if len(kept) != 32:
                raise KeychainError(
                    f"the OS keychain lacks the key {id_}; to move a home, use `fence backup`"
                )
            self._keys[id_] = kept
        return self._keys[id_]

    def new_key(self) -> str:
        """Gives its id, once it has been read back. The id is new, so no key is ever replaced."""

        def make() -> str:
            _one().set_password(SERVICE, id_ := secrets.token_hex(16), secrets.token_hex(32))
            return id_

        self.key(id_ := self._ask("new", make))
        return id_

    def delete(self, id_: str) -> None:
        self._ask(f"delete {id_}", lambda: _one().delete_password(SERVICE, id_))

    def _ask(self, question: str, work: Callable[[], T]) -> T:
        """A locked keychain may wait for ever for its password. Its question then stays open, so
        that later calls neither wait nor open more dialogs, and get the answer once it is there."""
        if question not in self._waiting:
            self._waiting[question] = _in_thread(work), time.monotonic() + PATIENCE
        answer, deadline = self._waiting[question]
        if not wait([answer], max(0, deadline - time.monotonic())).done:
            raise KeychainError("the OS keychain does not answer; unlock it, and try again")
        self._waiting.pop(question, None)
        if isinstance(error := answer.exception(), KeychainError):
            raise error
        if error is not None:  # Each back end has errors of its own.
            why = " ".join(str(error).split())[:100] or type(error).__name__
            raise KeychainError(f"the OS keychain refuses ({why}); unlock it, and try again")
        return cast(T, answer.result())


def _in_thread(work: Callable[[], T]) -> Future[T]:
    """Not an executor's, for which the process would wait at its end."""
    answer = Future[T]()

    def run() -> None:
        try:
            answer.set_result(work())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return answer


def _backend() -> "KeyringBackend | None":
    import keyring.core  # Slow to import.

    # MCP clients and cron leave this out, and `keyring` looks nowhere else.
    if os.access(bus := Path(f"/run/user/{os.getuid()}/bus"), os.W_OK):
        os.environ.setdefault("DBUS_SESSION_BUS_ADDRESS", f"unix:path={bus}")
    keyring.core.init_backend(_is_real)
    found = keyring.core.get_keyring()  # One that is configured by name has skipped that test.
    return found if _is_real(found) else None


def _is_real(backend: object) -> bool:
    return type(backend).__module__ in _REAL


def _one() -> "KeyringBackend":
    if (found := _backend()) is None:
        raise KeychainError(
            "no OS keychain can be reached from here; run `fence`, and start the vats, in your"
            " desktop session"
        )
    return found
