"""`list` and `grep`. Each answers with a page, and a cursor that names the last of what it saw."""

import codecs
import functools
import io
import os
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import re2

from vats.errors import Failed
from vats.interfaces import Values
from vats.rules.patterns import MAX_PATTERN_CHARS, MAX_STEPS
from vats.rules.scopes import CHOICES, scope_of
from vats.things.folder.gitignore import Ignored
from vats.things.folder.limits import (
    MAX_CONTEXT_LINES,
    MAX_FILE_BYTES,
    MAX_MATCH_CHARS,
    MAX_MATCHES,
    MAX_PAGE_PATH_CHARS,
    MAX_PATHS,
    CallTimer,
)
from vats.things.folder.reading import is_binary
from vats.things.folder.tree import Spot, open_file
from vats.things.folder.walks import Kind, Walk

_BLOCK_BYTES = 1 << 18
_BAD_CURSOR = "after is not the next of an earlier answer; leave it out to start again"


def list_paths(walk: Walk, path: str, glob: str, after: str, timer: CallTimer) -> Values:
    paths: list[str] = []
    chars = 0
    with walk.start(path) as (top, kind):
        if kind == "file":
            return {"paths": [path], "next": ""}
        _require_inside(path, after)
        choice = _Choice(top, glob) if glob else None
        found = (
            walk.children(top, after) if choice is None else _all_files(walk, top, after, choice)
        )
        with closing(found):
            last = after
            for shown in found:
                if (each := shown.removesuffix("/")) == after:
                    continue
                is_full = len(paths) == MAX_PATHS or chars + len(each) >= MAX_PAGE_PATH_CHARS
                if is_full or (last != after and timer.is_page_over()):
                    return {"paths": paths, "next": last}
                last = each
                if choice is None or choice.takes(each):
                    paths.append(shown)
                    chars += len(shown)
    return {"paths": paths, "next": ""}


def grep(
    walk: Walk,
    pattern: str,
    path: str,
    glob: str,
    after: str,
    timer: CallTimer,
    context: int = 0,
    gitignore: bool = False,
) -> Values:
    """The cursor is `LINE:PATH`, where the search goes on."""
    line, _, first = after.partition(":")
    if after and not (line.isascii() and line.isdigit() and len(line) < 12):
        raise Failed(_BAD_CURSOR)
    _require_inside(path, first)
    if context > MAX_CONTEXT_LINES:
        raise Failed(f"context is at most {MAX_CONTEXT_LINES} lines")
    search = _Search(pattern, timer, context)
    with walk.start(path) as (top, kind):
        choice = _Choice(top, glob, Ignored(walk) if gitignore else None)
        found = walk.files(top, first, choice.enters) if kind == "folder" else _only(top)
        with closing(found):
            for spot, each in found:
                if each == "file" and (kind == "file" or choice.takes(spot.path)):
                    start = int(line) if spot.path == first else 1
                    if stop := search.file(spot, start, named=kind == "file"):
                        return search.page(f"{stop}:{spot.path}")
    return search.page("")


def _all_files(walk: Walk, top: Spot, after: str, choice: "_Choice") -> Generator[str, None, None]:
    with closing(walk.files(top, after, choice.enters)) as files:
        yield from (spot.path for spot, _ in files)


def _only(spot: Spot) -> Generator[tuple[Spot, Kind], None, None]:
    yield spot, "file"


def _require_inside(path: str, cursor: str) -> None:
    if path and cursor and not f"{cursor}/".startswith(f"{path}/"):
        raise Failed(_BAD_CURSOR)


class _Choice:
    """The files that a caller's glob asks for, under the folder that is searched."""

    def __init__(self, top: Spot, glob: str, ignored: Ignored | None = None) -> None:
        self._cut, self._ignored = len(top.path) + bool(top.path), ignored
        patterns = _spelt_out(glob.removeprefix("!")) if glob else ()
        try:
            self._scope = scope_of((), patterns) if glob[:1] == "!" else scope_of(patterns, ())
        except ValueError as error:
            raise Failed(f"bad glob: {error}") from None

    def enters(self, folder: Spot) -> bool:
        if folder.name == ".git" or (self._ignored and self._ignored.has(folder.path, "folder")):
            return False
        return self._scope.leads_through(folder.path[self._cut :])

    def takes(self, path: str) -> bool:
        is_ignored = self._ignored and self._ignored.has(path, "file")
        return not is_ignored and self._scope.has_file(path[self._cut :])


def _spelt_out(glob: str) -> tuple[str, ...]:
    """A pattern for each choice in `*.{py,md}`. It stops once they are too long for a scope."""
    todo, done = [glob], list[str]()
    while todo and sum(map(len, todo + done)) <= MAX_PATTERN_CHARS:
        if found := CHOICES.search(each := todo.pop()):
            todo += [each[: found.start()] + c + each[found.end() :] for c in found[1].split(",")]
        else:
            done.append(each)
    return (*done, *todo)


class _Search:
    def __init__(self, pattern: str, timer: CallTimer, context: int) -> None:
        self._program, self._timer, self._context = _compiled(pattern), timer, context
        # RE2 cannot be interrupted, so it is given no more at once than its worst case allows.
        self._longest_line = min(MAX_STEPS // self._program.programsize, MAX_FILE_BYTES)
        self._matches: list[Values] = []
        self._skipped: list[str] = []
        self._chars, self._has_begun = 0, False

    def page(self, cursor: str) -> Values:
        return {"matches": self._matches, "skipped": self._skipped, "next": cursor}

    def file(self, spot: Spot, start: int, *, named: bool) -> int:
        """The line at which to go on, if the page ended inside this file, or else 0."""
        if self._is_full(spot.path) or self._is_time():
            return start
        try:
            descriptor, _ = open_file(spot)
            try:
                return self._lines(descriptor, spot.path, start, named)
            finally:
                os.close(descriptor)
        except (Failed, OSError):
            self._timer.require_time()
            if named and not self._matches:
                raise
            self._skipped.append(spot.path)
            self._chars += len(spot.path)
            return 0
        finally:
            self._has_begun = True

    def _is_full(self, path: str) -> bool:
        count = len(self._matches) + len(self._skipped)
        return count >= MAX_MATCHES or self._chars + len(path) > MAX_PAGE_PATH_CHARS

    def _is_time(self) -> bool:
        return self._has_begun and self._timer.is_page_over()

    def _lines(self, descriptor: int, path: str, start: int, named: bool) -> int:
        line, context = 1, _Context(self._context) if self._context else None
        for block in self._blocks(descriptor, path, named):
            if line >= start and line > 1 and not context and self._is_time():
                return line
            ends = block.count(b"\n")
            last = line + ends - block.endswith(b"\n")
            if last + self._context >= start - self._context:
                self._has_begun = True
                found = self._matching(block, line)
                for number, text in context.round(found, block, line) if context else found:
                    if number >= start:
                        if self._is_full(path):
                            return number
                        self._matches.append({"path": path, "line": number, "text": text})
                        self._chars += len(path)
            line += ends
        return 0

    def _blocks(self, descriptor: int, path: str, named: bool) -> Iterator[bytes]:
        """Whole lines, each block without its last line end if the file has none."""
        size = min(_BLOCK_BYTES, self._longest_line)
        data = os.read(descriptor, size)
        if is_binary(data):
            if named:
                raise Failed(f"{path} is a binary file")
            return
        data = data.removeprefix(codecs.BOM_UTF8)
        while more := os.read(descriptor, size):
            self._timer.require_time()
            if cut := data.rfind(b"\n") + 1:
                yield data[:cut]
            if len(data := data[cut:]) > self._longest_line:
                raise Failed(f"{path} has a line that is too long to be searched for this")
            data += more
        yield data

    def _matching(self, block: bytes, line: int) -> Iterator[tuple[int, str]]:
        block, offset = block.replace(b"\r\n", b"\n"), 0
        while offset < len(block) and (match := self._program.search(block, offset)):
            at = match.start()
            begin = block.rfind(b"\n", 0, at) + 1
            if begin == len(block):  # An empty match, after the last line.
                return
            self._timer.require_time()
            end = block.find(b"\n", at)
            end = len(block) if end < 0 else end
            line += block.count(b"\n", offset, begin)
            yield line, _excerpt(block[begin:end], at - begin)
            offset, line = end + 1, line + 1


class _Context:
    """Adds the lines round the matches of one file, which comes in blocks."""

    def __init__(self, lines: int) -> None:
        self._lines, self._shown_until = lines, 0
        self._unshown = deque[tuple[int, bytes]](maxlen=lines)

    def round(
        self, matches: Iterator[tuple[int, str]], block: bytes, first: int
    ) -> Iterator[tuple[int, str]]:
        match = next(matches, None)
        if match is None and first > self._shown_until:  # Only its last lines can matter.
            tail = b"\n".join(block.rsplit(b"\n", self._lines + 1)[-self._lines - 1 :])
            block, first = tail, first + block.count(b"\n") - tail.count(b"\n")
        for number, line in enumerate(io.BytesIO(block.replace(b"\r\n", b"\n")), first):
            if match and match[0] == number:
                yield from ((n, _excerpt(text, 0)) for n, text in self._unshown)
                yield match
                self._unshown.clear()
                self._shown_until, match = number + self._lines, next(matches, None)
            elif number <= self._shown_until:
                yield number, _excerpt(line.removesuffix(b"\n"), 0)
            else:
                self._unshown.append((number, line.removesuffix(b"\n")))


def _excerpt(line: bytes, at: int) -> str:
    text = line.decode(errors="replace").replace("\0", "\ufffd")
    if len(text) <= MAX_MATCH_CHARS:
        return text
    begin = max(len(line[:at].decode(errors="replace")) - MAX_MATCH_CHARS // 3, 0)
    end = begin + MAX_MATCH_CHARS
    return "…" * (begin > 0) + text[begin:end] + "…" * (end < len(text))


@functools.lru_cache(maxsize=32)
def _compiled(pattern: str) -> Any:
    if len(pattern) > MAX_PATTERN_CHARS or "\n" in pattern:
        raise Failed(f"a pattern is one line, of at most {MAX_PATTERN_CHARS:,} characters")
    options = re2.Options()
    options.log_errors, options.never_capture, options.never_nl = False, True, True
    options.max_mem = 2 << 20
    try:
        return re2.compile(f"(?m){pattern}".encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        raise Failed(f"that is not an RE2 pattern: {cause:.100}; \\ makes a sign plain") from None
