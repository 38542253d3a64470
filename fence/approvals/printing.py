"""A question in a terminal.

Long lines are broken here, behind a mark. If the terminal broke them, a text padded to its width
would start a row of its own, and could pass for one of our lines.
"""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TextIO

from fence import terminal
from fence.approvals.lines import Line

_STYLES = {"call": "bold", "added": "green", "removed": "red", "warning": "yellow", "note": "dim"}
_INDENT, _GOES_ON = "  ", "   : "


def show(lines: Iterable[Line], stream: TextIO, before: str = "") -> None:
    """`before` goes before the call, and its other lines are indented."""
    width = _width()
    for line in lines:
        text = ((before if line.kind == "call" else _INDENT) + line.text).expandtabs()
        for row in rows(text, width) if width else [text]:
            terminal.write(stream, f"{row}\n", _STYLES.get(line.kind, ""))


def rows(text: str, width: int) -> Iterator[str]:
    """Nothing is dropped. Whatever might take two columns is counted so."""
    start, used, mark = 0, 0, ""
    for at, each in enumerate(text):
        size = 1 if each.isascii() or unicodedata.east_asian_width(each) in ("Na", "H") else 2
        if used + size > width and at > start:
            space = text.rfind(" ", max(start, at - width // 4), at)
            end = space + 1 if space > start and text[space:at].isascii() else at
            yield mark + text[start:end]
            start, used, mark = end, len(_GOES_ON) + at - end, _GOES_ON
        used += size
    yield mark + text[start:]


def _width() -> int:
    """Also of the terminal that a pager would use. With none, 0."""
    for descriptor in (1, 2, 0):
        with suppress(OSError):
            return os.get_terminal_size(descriptor).columns or 80
    return 0
