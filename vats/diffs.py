"""Unified diffs, in time that grows no faster than the files.

difflib alone is cubic at worst. So lines that stand once in each file are matched first, as in
patience diff, and difflib gets only the small gaps between them.
"""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher

_SMALL_GAP = 100  # Lines on each side. A larger one with nothing to go by is replaced whole.
_DEPTH = 4


def hunks(old: bytes, new: bytes, context: int = 3) -> bytes:
    """With no file names, and exact enough for `patch` and `git apply`. Empty if they are alike."""
    a, b = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    out: list[bytes] = []
    for group in _Matcher(a, b).get_grouped_opcodes(context):
        (_, a_start, _, b_start, _), (_, _, a_end, _, b_end) = group[0], group[-1]
        out.append(b"@@ -%b +%b @@\n" % (_span(a_start, a_end), _span(b_start, b_end)))
        for tag, i, i_end, j, j_end in group:
            out += _marked(b" " if tag == "equal" else b"-", a[i:i_end])
            out += _marked(b"+", () if tag == "equal" else b[j:j_end])
    return b"".join(out)


def _span(start: int, end: int) -> bytes:
    return b"%d" % end if end - start == 1 else b"%d,%d" % (start + (end > start), end - start)


def _marked(mark: bytes, lines: Sequence[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")


class _Matcher(SequenceMatcher[bytes]):
    def __init__(self, a: list[bytes], b: list[bytes]) -> None:
        super().__init__(None, (), ())
        self._blocks: list[Match] = []
        for i, j, size in _alike(a, b, 0, 0, _DEPTH):
            last = self._blocks[-1] if self._blocks else None
            if last and (last.a + last.size, last.b + last.size) == (i, j):
                self._blocks[-1] = last._replace(size=last.size + size)
            elif size:
                self._blocks.append(Match(i, j, size))
        self._blocks.append(Match(len(a), len(b), 0))

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def _alike(
    a: list[bytes], b: list[bytes], i: int, j: int, depth: int
) -> Iterator[tuple[int, int, int]]:
    """The runs of lines that stay, in order. `a` and `b` start at lines `i` and `j`."""
    most = min(len(a), len(b))
    head = next((n for n in range(most) if a[n] != b[n]), most)
    tail = next((n for n in range(most - head) if a[-1 - n] != b[-1 - n]), most - head)
    yield i, j, head
    a, b, i, j = a[head : len(a) - tail], b[head : len(b) - tail], i + head, j + head
    if a and b and depth and (anchors := _anchors(a, b)):
        x = y = 0
        for to_x, to_y in [*anchors, (len(a), len(b))]:
            if to_x > x and to_y > y:
                yield from _alike(a[x:to_x], b[y:to_y], i + x, j + y, depth - 1)
            yield i + to_x, j + to_y, int(to_x < len(a))
            x, y = to_x + 1, to_y + 1
    elif a and b and max(len(a), len(b)) <= _SMALL_GAP:
        blocks = SequenceMatcher(None, a, b).get_matching_blocks()
        yield from ((i + x, j + y, size) for x, y, size in blocks)
    yield i + len(a), j + len(b), tail


def _anchors(a: list[bytes], b: list[bytes]) -> list[tuple[int, int]]:
    """The longest series of lines that stand once in each, and in the same order."""
    in_a, in_b = Counter(a), Counter(b)
    places = {line: y for y, line in enumerate(b) if in_a.get(line) == in_b[line] == 1}
    ends: list[int] = []  # The least y that ends a series of each length.
    lengths = []
    for x, line in enumerate(a):
        if (y := places.get(line)) is not None:
            length = bisect_left(ends, y)
            ends[length : length + 1] = [y]
            lengths.append((x, y, length))
    series: list[tuple[int, int]] = []
    for x, y, length in reversed(lengths):
        if length == len(ends) - 1 - len(series):
            series.append((x, y))
    return series[::-1]
