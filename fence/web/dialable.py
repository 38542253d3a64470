"""Which vats a key in a request may make us dial: our own governor, and those of the keyring."""

from contextlib import suppress

from fence.home import Home
from vats.errors import FenceError
from vats.keys.webkey import Webkey


def is_dialable(home: Home, key: Webkey) -> bool:
    if key.socket == str(home.socket("governor")):
        return True
    for name in home.keyring.names():
        with suppress(FenceError):  # One damaged file does not spoil the rest.
            if home.keyring.get(name).socket == key.socket:
                return True
    return False
