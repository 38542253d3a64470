"""The lines of a question. Another's text is in quotes, or behind a bar at a line's start."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from vats.expressions import exactly

Kind = Literal[
    "call", "argument", "text", "added", "removed", "origin", "warning", "objection", "note"
]

MOST_LINES, MOST_CHARS = 40, 4000  # Of one argument, unless all of it is asked for.
# Python calls these printable, and they show as nothing: fillers and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_UNUSUAL = re.compile(r"[^\t -~]")


@dataclass(frozen=True)
class Line:
    """`text` has nothing in it that a terminal or a browser would act on."""

    kind: Kind
    text: str


def quoted(value: object, most: int | None = None) -> str:
    """As JSON. A mark outside the quotes shows where it was cut."""
    if most is not None and isinstance(value, str) and len(value) > most:
        return f"{quoted(value[:most])}…"
    return without_blanks(exactly(value))


def without_blanks(text: str) -> str:
    return _BLANK.sub(lambda found: ascii(found[0])[1:-1], text)


def named(name: str) -> str:
    """A caller may choose the names of an object's members."""
    return name if re.fullmatch(r"[A-Za-z_][\w-]{0,39}", name, re.ASCII) else quoted(name)


def barred(text: str, mark: str = " ") -> Line:
    """One line of a text, or with + or - of a diff. An escape such as \\r would pass for code."""
    kind: Kind = "added" if mark == "+" else "removed" if mark == "-" else "text"
    return Line(kind, f"{mark}| {_UNUSUAL.sub(_spelt, text)}")


def _spelt(found: re.Match[str]) -> str:
    each = found[0]
    is_plain = each.isprintable() and each != "⟨" and not _BLANK.match(each)
    return each if is_plain else f"⟨U+{ord(each):04X}⟩"


def cut(
    lines: Iterable[Line], rest: str, most_lines: int = MOST_LINES, most_chars: int = MOST_CHARS
) -> Iterator[Line]:
    """`rest` is the command that shows them all. Without one, nothing is cut."""
    for count, line in enumerate(lines):
        if rest and (count >= most_lines or len(line.text) > most_chars):
            if count < most_lines and most_chars:
                yield Line(line.kind, line.text[:most_chars])
            yield Line("warning", f"Cut here: there is more, and `{rest}` shows all of it.")
            return
        most_chars -= len(line.text)
        yield line
