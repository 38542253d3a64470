"""How a path is spelt, and which paths some gitignore patterns name.

The `path` rule and the folder both use this, so they cannot disagree. Patterns come in keys, so
they are put to RE2.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import re2

from vats.rules.patterns import MAX_PATTERN_CHARS, compiled

MAX_PATH_CHARS = 1024
UNSPEAKABLE = re.compile(r"[\\\x00-\x1f\x7f\ud800-\udfff]")  # The last are bytes, not UTF-8.
# A shell would expand {a,b}. To git it is plain text, which names nothing that was meant.
CHOICES = re.compile(r"(?<!\\)\{([^{},]*,[^{}]*)\}")

_CONTROL = re.compile(r"[\x00-\x1f]")
_UNSEEN = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")  # HFS+ ignores these.
_PADDING = re.compile(r"(?<=[^/. \n])[. ]+(?=/|$)")  # FAT and NTFS drop it.
_TOKEN = re.compile(r"\\.|\*+|\[[!^]?+(?:\[:\w+:\]|\\.|[^\\])(?>\[:\w+:\]|\\.|[^\]\\])*+\]|.", re.S)
_MEMBER = re.compile(r"(\[:\w+:\])|\\?(.)(?:-\\?(.))?", re.S)
_NAME, _ANY_FOLDERS = r"[^/\n]+/", r"(?:[^/\n]+/)*"


def normal(path: str) -> str:
    """Its one spelling, which is empty for the top. Raises ValueError if it could lead out."""
    if len(path) > MAX_PATH_CHARS:
        raise ValueError(f"a path is at most {MAX_PATH_CHARS:,} characters")
    if UNSPEAKABLE.search(path):
        raise ValueError("a path has / between names, and no backslash or control character")
    names = path.split("/")
    if path.startswith("/") or ".." in names:
        raise ValueError("a path is relative, like src/main.py, with no leading / and no ..")
    return "/".join([name for name in names if name and name != "."])


def are_normal(paths: Sequence[str]) -> bool:
    """Whether each is not empty and is already in its one spelling."""
    joined = "/".join(["", *paths, ""])
    if "//" in joined or "/./" in joined or "/../" in joined or UNSPEAKABLE.search(joined):
        return False
    return max(map(len, paths), default=0) <= MAX_PATH_CHARS


def folded(path: str) -> str:
    """The same for all spellings that some disk would take for one path."""
    if not path.isascii():
        path = unicodedata.normalize("NFD", _UNSEEN.sub("", path)).upper().casefold()
        path = unicodedata.normalize("NFC", path)
    padded = path.endswith((".", " ")) or "./" in path or " /" in path
    return (_PADDING.sub("", path) if padded else path).lower()


class Scope:
    """The paths that one of `patterns` names (with none, all) and none of `excluded` does.

    Naming a folder names all that is in it. What is excluded is so in every spelling, since a new
    `.ENV` would be the `.env` of a case-blind disk. Paths have to be `normal`.
    """

    def __init__(self, patterns: Sequence[str], excluded: Sequence[str]) -> None:
        if sum(map(len, [*patterns, *excluded])) > MAX_PATTERN_CHARS:
            raise ValueError(f"its patterns are longer than {MAX_PATTERN_CHARS:,} characters")
        self.spelling = ascii([sorted(patterns), sorted(excluded)])
        self._files = _all_fit(_whole(each, of_file=True) for each in patterns)
        self._folders = _all_fit(_whole(each, of_file=False) for each in patterns)
        self._ways = _all_fit(map(_way_to, patterns))
        # `secrets/` excludes a file of that name too: a rule cannot tell which it is.
        self._excluded = _any_fits(_whole(each, of_file=False) for each in excluded)
        self._disguised = _any_fits(_whole(folded(each), of_file=False) for each in excluded)

    def has_file(self, path: str) -> bool:
        return self._has(self._files, f"{path}/\n" if path else "\n")

    def has_files(self, paths: Sequence[str]) -> bool:
        """Whether it has them all, which is far quicker to ask than of each."""
        return not paths or self._has(self._files, "/\n".join([*paths, ""]))

    def has_folder(self, path: str) -> bool:
        return self._has(self._folders, f"{path}/\n" if path else "\n")

    def leads_through(self, path: str) -> bool:
        """Whether it has this folder, or could have something inside."""
        return self._has(self._ways, f"{path}/\n" if path else "\n")

    def _has(self, wanted: Any, lines: str) -> bool:
        """Expressions are written for a path to a line, with a slash after every name."""
        data = lines.encode()
        if wanted is not None and wanted.fullmatch(data) is None:
            return False
        return self._excluded is None or not (
            self._excluded.search(data) or self._disguised.search(folded(lines).encode())
        )


@functools.lru_cache(maxsize=128)
def scope_of(patterns: tuple[str, ...], excluded: tuple[str, ...]) -> Scope:
    return Scope(patterns, excluded)


def _all_fit(expressions: Iterable[str]) -> Any:
    return _program(r"(?:(?:{})\n)*", expressions)


def _any_fits(expressions: Iterable[str]) -> Any:
    return _program("(?m)^(?:{})$", expressions)


def _program(frame: str, expressions: Iterable[str]) -> Any:
    """None if there are no expressions."""
    either = "|".join(expressions)
    try:
        return compiled(frame.format(either), dot_takes_newline=False) if either else None
    except ValueError:
        raise ValueError("a pattern has a bad [class], or they are too intricate") from None


def naming(pattern: str) -> str:
    """An expression for just what a pattern names, written with a slash after every name."""
    return "".join(_steps(pattern))


def _whole(pattern: str, *, of_file: bool) -> str:
    return naming(pattern) + (".+" if of_file and pattern.endswith("/") else ".*")


def _way_to(pattern: str) -> str:
    expression = ".*"
    for step in reversed(_steps(pattern)):
        expression = ".*" if step == _ANY_FOLDERS else f"(?:{step}{expression})?"
    return expression


def _steps(pattern: str) -> list[str]:
    """An expression for each name."""
    if pattern.startswith("!"):
        raise ValueError(f"{pattern[:40]!r} starts with !; put what is left out in except_")
    if CHOICES.search(pattern):
        raise ValueError(f"{pattern[:40]!r} has {{a,b}}; give a pattern for each, or write \\{{")
    names = [name for name in pattern.split("/") if name not in ("", ".")]
    if not names or ".." in names or pattern != pattern.strip() or _CONTROL.search(pattern):
        raise ValueError(f"{pattern[:40]!r} can name no path; write one like src/** or *.py")
    steps = [
        _ANY_FOLDERS if name == "**" else "".join(map(_expression, _TOKEN.findall(name))) + "/"
        for name in names
    ]
    if names[-1] == "**":
        steps[-1] = _NAME
    return steps if "/" in pattern.rstrip("/") else [_ANY_FOLDERS, *steps]


def _expression(token: str) -> str:
    if token in ("[", "\\"):
        raise ValueError("a pattern has a [ or a \\ with nothing to end it; write \\[ for a [")
    if token[0] in "*?":
        return r"[^/\n]*" if token[0] == "*" else r"[^/\n]"
    if token[0] != "[":
        return str(re2.escape(token[-1]))
    negated = token[1] in "!^"
    members = "".join(_members(*each) for each in _MEMBER.findall(token[1 + negated : -1]))
    return rf"[^/\n{members}]" if negated else f"[{members}]"


def _members(named: str, first: str, last: str) -> str:
    """With no slash among them, which `[[:punct:]]` and `[+-9]` would have."""
    if named:
        has = compiled(f"[{named}]", dot_takes_newline=True).fullmatch
        return "".join(rf"\x{n:02x}" for n in range(32, 127) if has(chr(n)) and chr(n) != "/")
    low, high, slash = ord(first), ord(last or first), ord("/")
    spans = [(low, slash - 1), (slash + 1, high)] if low < slash < high else [(low, high)]
    return "".join(rf"\x{{{start:x}}}-\x{{{end:x}}}" for start, end in spans)
