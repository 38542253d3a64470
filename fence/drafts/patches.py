"""A change to a file: as a person reads it, and as `git apply` does."""

import base64
import hashlib
import os
import re
import string
import zlib
from collections.abc import Iterator

from fence.drafts.disk import Version
from fence.drafts.git import quoted
from vats.diffs import hunks

MAX_SHOWN_BYTES = 4 << 20

# Python takes these for printable, and a terminal shows nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0e\uffa0]")
_SELECTORS = range(0xE0100, 0xE01F0)
_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()


def escaped(text: str) -> str:
    """With all that could drive a terminal, reorder a line or hide in it spelt out."""
    if text.isascii() and text.replace("\t", "").isprintable():
        return text
    return "".join(map(_spelt, text))


def _spelt(char: str) -> str:
    if "\udc80" <= char <= "\udcff":  # A byte that is not UTF-8.
        return f"\\x{ord(char) - 0xDC00:02x}"
    is_seen = char.isprintable() and not _BLANK.match(char) and ord(char) not in _SELECTORS
    return char if is_seen or char == "\t" else ascii(char)[1:-1]


def _texts(*versions: Version | None) -> list[bytes] | None:
    if any(each and each.size > MAX_SHOWN_BYTES for each in versions):
        return None
    texts = [each.read() if each else b"" for each in versions]
    return None if any(b"\0" in text for text in texts) else texts


def shown_lines(old: Version | None, new: Version | None) -> Iterator[str]:
    """Each starts with a mark of ours, so none can pass for the heading of another change."""
    if old and new and old.sha256 == new.sha256 and old.is_link == new.is_link:
        return
    if not any(each and each.is_link for each in (old, new)) and (texts := _texts(old, new)):
        yield from hunks(texts[0], texts[1]).decode(errors="surrogateescape").split("\n")[:-1]
        return
    for mark, each in (("-", old), ("+", new)):
        if each is None:
            continue
        if each.is_link:
            yield f"{mark}[a link to {os.fsdecode(each.read())}]"
        elif _texts(each):
            yield from shown_lines(*((each, None) if mark == "-" else (None, each)))
        else:
            what = "too large to show" if each.size > MAX_SHOWN_BYTES else "binary"
            yield f"{mark}[{what}: {each.size:,} bytes, SHA-256 {each.sha256[:16]}]"


def patch(path: str, old: Version | None, new: Version | None, hashing: str) -> Iterator[bytes]:
    """`hashing` is the repository's. With git's own ids in it, `git apply --3way` can merge it."""
    if old and new and old.is_link != new.is_link:
        yield from patch(path, old, None, hashing)
        yield from patch(path, None, new, hashing)
        return
    a, b = (
        quoted(name) if re.search('[" ]', name) else name for name in (f"a/{path}", f"b/{path}")
    )
    head = [f"diff --git {a} {b}"]
    if old and new and old.git_mode != new.git_mode:
        head += [f"old mode {old.git_mode:o}", f"new mode {new.git_mode:o}"]
    elif not (old and new) and (only := old or new):
        head.append(f"{'deleted' if old else 'new'} file mode {only.git_mode:o}")
    head.append(f"index {_blob_id(old, hashing)}..{_blob_id(new, hashing)}")
    if (texts := _texts(old, new)) is None:
        head += ["GIT binary patch", f"literal {new.size if new else 0}"]
    elif texts[0] != texts[1]:
        head += [f"--- {a if old else '/dev/null'}", f"+++ {b if new else '/dev/null'}"]
    yield "".join(f"{line}\n" for line in head).encode()
    yield from [hunks(texts[0], texts[1])] if texts else _literal(new)


def _blob_id(version: Version | None, hashing: str) -> str:
    if version is None:
        return "0" * 2 * hashlib.new(hashing).digest_size
    digest = hashlib.new(hashing, b"blob %d\0" % version.size)
    for chunk in version.chunks():
        digest.update(chunk)
    return digest.hexdigest()


def _literal(version: Version | None) -> Iterator[bytes]:
    def lines(data: bytes) -> Iterator[bytes]:
        for part in (data[at : at + len(_LENGTHS)] for at in range(0, len(data), len(_LENGTHS))):
            yield b"%c%b\n" % (_LENGTHS[len(part) - 1], base64.b85encode(part, pad=True))

    packer = zlib.compressobj()
    for chunk in version.checked_chunks() if version else ():
        yield from lines(packer.compress(chunk))
    yield from lines(packer.flush())
    yield b"\n"
