"""Regular expressions that come in keys. RE2 never backtracks, and its work is capped here."""

import functools
from typing import Any

import re2

MAX_PATTERN_CHARS = 1000
MAX_STEPS = 50_000_000  # The pattern's compiled size times the value's length: RE2's worst case.


@functools.lru_cache(maxsize=128)
def compiled(pattern: str, *, dot_takes_newline: bool) -> Any:
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    options.dot_nl, options.max_mem = dot_takes_newline, 1 << 19
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = " ".join(error.args[0].decode(errors="replace").split())
        raise ValueError(f"it is not an RE2 pattern: {cause:.100}") from None


def whole_match(pattern: str, text: str, *, dot_takes_newline: bool) -> bool | None:
    """None if finding out might take too long."""
    program, data = compiled(pattern, dot_takes_newline=dot_takes_newline), text.encode()
    if program.programsize * len(data) > MAX_STEPS:
        return None
    return program.fullmatch(data) is not None
