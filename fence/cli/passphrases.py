"""A backup's passphrase. It is never an argument, which other users could see."""

import getpass
import sys
import unicodedata

from fence import terminal
from fence.cli.inputs import read_text
from vats.errors import UsageError

_WEAK = 12


def read(file: str | None, *, ask: bool, is_new: bool = False) -> str | None:
    """From `file` if there is one, or else from the terminal if `ask`."""
    if file is not None:
        passphrase = _clean(read_text(file))
    elif not ask:
        return None
    elif not sys.stdin.isatty():
        raise UsageError("there is no terminal to ask for the passphrase; give --passphrase-file")
    else:
        passphrase = _typed("The passphrase (not shown): ")
        if is_new and _typed("The same again: ") != passphrase:
            raise UsageError("the two passphrases differ, so no backup was made")
    if is_new and len(passphrase) < _WEAK:
        terminal.note("So short a passphrase can be guessed; use several random words.", "yellow")
    return passphrase


def _typed(prompt: str) -> str:
    try:
        return _clean(getpass.getpass(prompt))
    except (EOFError, UnicodeError):
        raise UsageError("a passphrase is one line of text") from None


def _clean(text: str) -> str:
    """The same, however it was typed or saved. A change here would lock old backups."""
    text = unicodedata.normalize("NFKC", text).strip()
    if len(text) > 1 and text[0] + text[-1] in ('""', "''", "“”"):
        text = text[1:-1].strip()
    if not text or "Cc" in map(unicodedata.category, text):  # It could not be typed again.
        raise UsageError("a passphrase is one line of text, with no control characters")
    return text
