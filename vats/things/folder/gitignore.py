"""What git would ignore, by the .gitignore files that the caller can see.

A borrower may have written them, so their patterns are put to RE2.
"""

import codecs
import os
import posixpath
import re
from contextlib import suppress
from itertools import groupby
from typing import Any

from vats.errors import Failed
from vats.rules.patterns import compiled
from vats.rules.scopes import naming
from vats.things.folder.limits import MAX_IGNORE_BYTES
from vats.things.folder.tree import open_file
from vats.things.folder.walks import Kind, Walk

_AT_ONCE = 32


class Ignored:
    """For one walk, which does not enter a folder that is ignored."""

    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._by_folder: dict[str, list[tuple[bool, Any]]] = {}

    def has(self, path: str, kind: Kind) -> bool:
        """The nearest file that speaks of it decides, and in that the last pattern."""
        folder = path
        while folder:
            folder = posixpath.dirname(folder)
            inside = f"{path.removeprefix(folder).lstrip('/')}/{kind}".encode()
            for ignores, program in self._patterns(folder):
                if program.fullmatch(inside):
                    return ignores
        return False

    def _patterns(self, folder: str) -> list[tuple[bool, Any]]:
        if folder not in self._by_folder:
            lines = [] if folder else self._lines(".git/info/exclude")
            lines += self._lines(posixpath.join(folder, ".gitignore"))
            self._by_folder[folder] = programs = []
            for negated, group in groupby(reversed(lines), lambda line: line.startswith("!")):
                each = list(filter(None, map(_expression, group)))
                for at in range(0, len(each), _AT_ONCE):
                    with suppress(ValueError):
                        either = "|".join(each[at : at + _AT_ONCE])
                        programs.append((not negated, compiled(either, dot_takes_newline=False)))
        return self._by_folder[folder]

    def _lines(self, path: str) -> list[str]:
        with suppress(Failed, OSError), self._walk.start(path) as (spot, _):
            with os.fdopen(open_file(spot)[0], "rb") as file:
                data = file.read(MAX_IGNORE_BYTES).removeprefix(codecs.BOM_UTF8)
            lines = re.split(r"\r?\n", data.decode(errors="replace"))
            return [line for line in lines if line.strip() and not line.startswith("#")]
        return []


def _expression(line: str) -> str:
    """Empty for one that can name nothing, which git passes over too."""
    pattern = line.removeprefix("!").rstrip(" ")
    pattern = pattern[:-1] + "[ ]" if pattern.endswith("\\") and line.endswith(" ") else pattern
    pattern = re.sub(r"(?<!\\)\{|^[! ]", r"\\\g<0>", pattern)
    try:
        compiled(expression := naming(pattern), dot_takes_newline=False)
    except ValueError:
        return ""
    return expression + ("folder" if pattern.endswith("/") else "(?:file|folder)")
