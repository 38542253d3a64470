"""A file's new bytes. Models write LF, so a file's own line ends and BOM are put back."""

import re
from bisect import bisect_left
from codecs import BOM_UTF8

from vats.errors import Failed
from vats.things.folder.limits import MAX_EDITED_PLACES, MAX_FILE_BYTES, TOO_LARGE

_PLACES_SHOWN = 5
_BOM = "\ufeff"


def rewritten(data: bytes, text: str) -> bytes:
    """Each line of `text` ends as that line did in `data`, or else as most of its lines do. Only a
    file with both line ends, or none, takes text with a CRLF of its own as it is."""
    if not text.removeprefix(_BOM).isascii() and not _is_utf8(data):
        raise Failed(
            "the file is not UTF-8, so text that is not ASCII would change its encoding; use edit"
        )
    new = _with_bom_of(data, text.encode())
    crlfs, ends = data.count(b"\r\n"), data.count(b"\n")
    if crlfs in (0, ends) or b"\r\n" in new:
        return _with_line_ends_of(data, new)
    usual = b"\r\n" if 2 * crlfs > ends else b"\n"
    endings = {line.removesuffix(b"\r"): line + b"\n" for line in data.split(b"\n")[:-1]}
    *lines, last = new.split(b"\n")
    return b"".join([endings.get(line) or line + usual for line in lines]) + last


def edited(data: bytes, old: str, new: str, *, every: bool = False) -> bytes:
    """`old` is found whatever the line ends. No byte outside it changes."""
    if not old:
        raise Failed("old is empty; give the text to be replaced, or use write")
    if not new.removeprefix(_BOM).isascii() and not _is_utf8(data):
        raise Failed("the file is not UTF-8, so new has to be ASCII, or it would mix encodings")
    plain, wanted = data.replace(b"\r\n", b"\n"), old.encode().replace(b"\r\n", b"\n")
    if (at := plain.find(wanted)) < 0:
        if "\ufffd" in old and not _is_utf8(data):
            raise Failed("the file is not UTF-8, and \ufffd stands for such a byte; leave it out")
        loosely = wanted.strip() and wanted.translate(None, b" \t\n") in plain.translate(
            None, b" \t\n"
        )
        hint = "it is there with other spacing" if loosely else "it has to be exact"
        raise Failed(f"old is not in the file: {hint}, so read the file and copy it")
    if not every and plain.find(wanted, at + 1) >= 0:
        raise Failed(
            f"{_places(plain, wanted)}; add lines round it until it stands once, or give all=true"
        )
    replacement = _with_line_ends_of(data, new.encode())
    if (count := plain.count(wanted)) > MAX_EDITED_PLACES:
        raise Failed(f"old is in the file over {MAX_EDITED_PLACES:,} times; use write")
    if count > 1 and count * len(replacement) > MAX_FILE_BYTES:
        raise Failed(f"the file would be {TOO_LARGE}")
    crlfs = [found.start() - n for n, found in enumerate(re.finditer(b"\r\n", data))]
    pieces, done, line_end = [], 0, -1
    while at >= 0:
        begin, end = (each + bisect_left(crlfs, each) for each in (at, at + len(wanted)))
        if begin > line_end:  # Only once for a line, which may be long.
            line_end = found if (found := data.find(b"\n", begin)) >= 0 else len(data)
            is_crlf = _has_crlf_at(data, begin)
        # Or they would make a CRLF between them.
        fitted = replacement.rstrip(b"\r") if data[end : end + 1] == b"\n" else replacement
        if is_crlf and b"\r\n" not in fitted:
            fitted = fitted.replace(b"\n", b"\r\n")
        pieces += [data[done:begin], fitted]
        done, at = end, plain.find(wanted, at + len(wanted))
    return _with_bom_of(data, b"".join([*pieces, data[done:]]))


def _with_bom_of(data: bytes, new: bytes) -> bytes:
    if not data:
        return new
    return (BOM_UTF8 if data.startswith(BOM_UTF8) else b"") + new.removeprefix(BOM_UTF8)


def _with_line_ends_of(data: bytes, new: bytes) -> bytes:
    """As it is, unless the file's lines all end alike."""
    crlfs, ends = data.count(b"\r\n"), data.count(b"\n")
    if not ends or crlfs not in (0, ends):
        return new
    if crlfs:
        return new.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    if b"\r\n" not in new:
        return new
    *lines, last = new.split(b"\n")
    return b"\n".join([*(line.rstrip(b"\r") for line in lines), last])


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def _places(plain: bytes, wanted: bytes) -> str:
    lines, at = list[int](), -1
    while len(lines) < _PLACES_SHOWN and (at := plain.find(wanted, at + 1)) >= 0:
        lines.append(plain.count(b"\n", 0, at) + 1)
    count = max(plain.count(wanted), len(lines))  # `count` leaves out those that overlap.
    more = ", …" if count > len(lines) else ""
    return f"old is in the file {count} times, at lines {', '.join(map(str, lines))}{more}"


def _has_crlf_at(data: bytes, offset: int) -> bool:
    """Whether that line ends so; for a last line with no end, whether the one before does."""
    end = data.find(b"\n", offset)
    end = data.rfind(b"\n") if end < 0 else end
    return end > 0 and data[end - 1 : end] == b"\r"
