"""Whether Seatbelt may be used. We have not run it on a Mac, so each Mac has to, in `fence drill`.

A pass is noted outside the home, as a digest of all that it depended on. So it is in no backup, and
a copy means nothing on another machine, or after an upgrade.
"""

import ctypes
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from vats.errors import FenceError
from vats.files import private_folder, write_private

# Never Linux, where the library filters connections by port alone. Nothing that a user can set
# changes this: the tests do it with code of their own.
PLATFORMS = {"darwin"}
_TRIAL = "FENCE_DRILL_TRIAL"  # Names the note that a drill's own processes go by.


def is_used() -> bool:
    """Whether this platform's jail is Seatbelt, be it on or off."""
    return sys.platform in PLATFORMS


def is_on() -> bool:
    with suppress(OSError):
        return Path(os.environ.get(_TRIAL) or _note()).read_bytes() == _digest()
    return False


@contextmanager
def on_trial() -> Iterator[None]:
    """It is on for this process and those that it starts, until the block ends."""
    with TemporaryDirectory(prefix="fence-trial-") as folder:
        write_private(note := Path(folder, "note"), _digest())
        os.environ[_TRIAL] = str(note)
        try:
            yield
        finally:
            del os.environ[_TRIAL]


def turn(*, on: bool) -> None:
    note = _note()
    try:
        if on:
            write_private(private_folder(note.parent) / note.name, _digest())
        else:
            note.unlink(missing_ok=True)
    except OSError as error:
        raise FenceError(f"cannot note the drill's result in {note}: {error.strerror}") from None


def _note() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("goodfences") / "seatbelt-passed"


def _digest() -> bytes:
    system = os.uname()
    facts = _machine(), os.getuid(), system.release, system.version, system.machine, _software()
    return hashlib.sha256(repr(facts).encode()).hexdigest().encode()


def _machine() -> bytes:
    if sys.platform != "darwin":
        return os.fsencode(os.uname().nodename)
    found, patience = ctypes.create_string_buffer(16), (ctypes.c_long * 2)(5, 0)
    if ctypes.CDLL(None, use_errno=True).gethostuuid(found, patience):
        raise OSError(ctypes.get_errno(), "this Mac does not say which it is")
    return found.raw


@cache
def _software() -> tuple[str, ...]:
    """With the jail's own source, which changes between versions in a checkout."""
    from importlib.metadata import version

    source = b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
    return version("nono-py"), version("goodfences"), hashlib.sha256(source).hexdigest()
