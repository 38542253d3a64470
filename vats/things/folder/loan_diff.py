"""`diff`: the files that a loan has changed, against what each was before it first did."""

from collections.abc import Sequence
from contextlib import suppress

from vats.diffs import hunks
from vats.errors import Failed
from vats.interfaces import Values
from vats.things.folder.files import Version, version_at
from vats.things.folder.limits import (
    MAX_DIFF_LINES,
    MAX_FILE_BYTES,
    MAX_PAGE_PATH_CHARS,
    MAX_PATHS,
    MAX_READ_BYTES,
    CallTimer,
)
from vats.things.folder.reading import hash_of
from vats.things.folder.tree import Tree
from vats.things.folder.walks import Walk
from vats.things.history import History

_EMPTY = hash_of(b"")


def loan_diff(
    tree: Tree,
    history: History,
    loans: Sequence[str],
    walk: Walk,
    top: str,
    after: str,
    timer: CallTimer,
) -> Values:
    files: list[Values] = []
    last, chars, path_chars = "", 0, 0
    for path, state in sorted(history.first_states(loans[-1:]).items()):
        is_inside = not top or f"{path}/".startswith(f"{top}/")
        if path <= after or not is_inside or not walk.shows_file(path):
            continue
        is_full = len(files) == MAX_PATHS or path_chars + len(path) > MAX_PAGE_PATH_CHARS
        if last and (is_full or chars >= MAX_READ_BYTES or timer.is_page_over()):
            return {"files": files, "next": last}
        now = Version()
        with suppress(Failed), tree.spot(last := path) as spot:
            now = version_at(spot)
        if (now := Version() if now.state == "folder" else now).state != state:
            is_empty = not state or state.endswith(_EMPTY)
            text = _text(Version(state, b"" if is_empty else history.old(state)), now)
            files.append({"path": path, "text": text})
            chars, path_chars = chars + len(text), path_chars + len(path)
    return {"files": files, "next": ""}


def _text(old: Version, new: Version) -> str:
    notes = [] if old.state and new.state else ["deleted" if old.state else "new"]
    was, is_ = old.state.split()[:2], new.state.split()[:2]
    if was[:1] == is_[:1] == ["file"] and was != is_:
        notes.append(f"mode {was[1]} is now {is_[1]}")
    shown = b""
    if "link" in was + is_:
        notes.append("symlink")  # Its target may lie outside what is lent.
    elif old.data is None or new.data is None or _is_large(old.data) or _is_large(new.data):
        notes.append("not compared")
    elif b"\0" in old.data or b"\0" in new.data:
        notes.append("binary")
    elif len(shown := hunks(old.data, new.data)) > MAX_READ_BYTES:
        shown = shown[: shown.rfind(b"\n", 0, MAX_READ_BYTES) + 1]
        notes.append("cut short")
    return f"[{', '.join(notes)}]\n" * bool(notes) + shown.decode(errors="replace")


def _is_large(data: bytes) -> bool:
    return len(data) > MAX_FILE_BYTES or data.count(b"\n") > MAX_DIFF_LINES
