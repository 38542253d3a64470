"""Results by reference: a long one is shown cut short, and kept under a handle to be read back.

Reading one takes its handle, which cannot be guessed, and every loan that it came by.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from vats.errors import Failed, UsageError
from vats.files import private_folder
from vats.holder import Held
from vats.interfaces import Values

LONGEST = 20_000  # Characters of a tool's result that are shown at once.
_LONGEST_STRUCTURED = 2 * LONGEST  # As JSON.
_LONG_TEXT = 1000  # Inside structured content, one of more is worth a handle of its own.
_CUT_SHORT = "(cut short)"
KEPT_DAYS, KEPT_BYTES = 7, 256 << 20
_as_json = json.JSONEncoder(ensure_ascii=False).encode

READ_RESULT = "read_result"
READ_RESULT_DOC = "Read any part of an earlier result that was cut short, exactly as it was then."
READ_RESULT_SCHEMA = {
    "type": "object",
    "properties": {
        "handle": {"type": "string"},
        "start": {"type": "integer", "minimum": 0, "description": "In characters, from 0."},
        "length": {"type": "integer", "minimum": 1, "maximum": LONGEST},
    },
    "required": ["handle"],
}
BY_TOOL = 'read_result(handle="{handle}", start={start}) gives them'
BY_CODE = 'in a program, recall("{handle}") gives the whole text'


def loans_of(things: Iterable[Held]) -> list[str]:
    return [held.loan for held in things if held.loan is not None]


class Results:
    """The long results that are kept, each in a private file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unswept = KEPT_BYTES

    def shown(self, text: str, loans: Collection[str], longest: int, how: str) -> str:
        """The text, or its two ends round a note of `how` to read the rest."""
        if len(text) <= longest:
            return text
        start, end = longest * 3 // 4, len(text) - longest // 4
        try:
            way = how.format(handle=self._keep(text, loans), start=start)
        except OSError as error:
            way = f"they could not be kept ({error.strerror})"
        note = f"[Characters {start} to {end} of {len(text)} are left out; {way}.]"
        return f"{text[:start]}\n{note}\n{text[end:]}"

    def of_tenant(self, loans: Collection[str], longest: int = 4000) -> Callable[[str], str]:
        """A program can pick out what it needs, so it is shown less."""
        return lambda text: self.shown(text, loans, longest, BY_CODE)

    def whole(self, handle: object, loans: Collection[str]) -> str:
        """Another's handle reads like one that never was."""
        with suppress(OSError, ValueError), self._path(str(handle).strip()).open("rb") as file:
            if set(json.loads(file.readline())) <= set(loans):
                return str(json.loads(file.readline()))
        raise Failed(f"no result of yours has that handle; they are kept for {KEPT_DAYS} days")

    def part(self, args: Values, loans: Collection[str]) -> str:
        """For the tool."""
        start, length = args.get("start") or 0, args.get("length") or LONGEST
        if args.keys() - {"handle", "start", "length"} or {type(start), type(length)} != {int}:
            raise UsageError("it takes a handle, and whole numbers for start and length")
        text = self.whole(args.get("handle"), loans)
        if not 0 <= start < len(text) or length < 1:
            raise UsageError(f"start is from 0 to {len(text) - 1}, and length is at least 1")
        return text[start : start + min(length, LONGEST)]

    def _path(self, handle: str) -> Path:
        return self._folder / hashlib.sha256(handle.encode(errors="replace")).hexdigest()

    def _keep(self, text: str, loans: Collection[str]) -> str:
        handle, data = f"r{secrets.token_hex(8)}", f"{json.dumps(list(loans))}\n{json.dumps(text)}"
        private_folder(self._folder)
        self._unswept += len(data)
        if self._unswept > KEPT_BYTES // 16:
            self._sweep()
        self._path(handle).write_text(data, "ascii")
        return handle

    def _sweep(self) -> None:
        """Other processes share the folder, and may sweep too."""
        self._unswept, room = 0, KEPT_BYTES
        with suppress(FileNotFoundError):
            files = [(path.stat(), path) for path in self._folder.iterdir()]
            for status, path in sorted(files, key=lambda each: -each[0].st_mtime):
                room -= status.st_size
                if room < 0 or time.time() - status.st_mtime > KEPT_DAYS * 86_400:
                    path.unlink()


def shortened(
    answer: Values,
    results: Results,
    loans: Collection[str],
    fits: Callable[[object], bool] = lambda _: True,
) -> Values:
    """An answer in MCP's shape. Its pictures stay.

    Many clients show a model only the structured content, so a cut there is noted there. If no such
    cut `fits` what the client expects, that is left whole.
    """

    def cut(text: str, longest: int) -> str:
        return results.shown(text, loans, longest, BY_TOOL)

    content, structured = answer["content"], answer.get("structuredContent")
    wordy = [block for block in content if _text_in(block) is not None]
    text = "\n".join(_text_in(block) or "" for block in wordy)
    if len(text) > LONGEST:
        block = {"type": "text", "text": cut(text, LONGEST)}
        content = [block, *(each for each in content if _text_in(each) is None)]
    if len(whole := _as_json(structured)) <= _LONGEST_STRUCTURED:
        return answer | {"content": content}
    if 0 < (count := len(_long_texts(structured))) <= LONGEST // _LONG_TEXT:
        shorter = _with_long_texts(structured, lambda text: cut(text, LONGEST // count))
        if len(_as_json(shorter)) <= _LONGEST_STRUCTURED and fits(shorter):
            return answer | {"content": content, "structuredContent": shorter}
    note = f"Only the start of the structured content is given. As JSON: {cut(whole, 0).strip()}"
    start = _start_of(structured, [LONGEST])
    shorter = {_CUT_SHORT: note} | (start if isinstance(start, dict) else {"start": start})
    if shorter[_CUT_SHORT] != note or not fits(shorter):
        return answer | {"content": content}
    content = [*content, {"type": "text", "text": note}]
    return answer | {"content": content, "structuredContent": shorter}


def _long_texts(value: object) -> list[str]:
    found: list[str] = []
    _with_long_texts(value, found.append)
    return found


def _with_long_texts(value: object, change: Callable[[str], object]) -> object:
    match value:
        case str() if len(value) > _LONG_TEXT:
            return change(value)
        case list():
            return [_with_long_texts(item, change) for item in value]
        case dict():
            return {name: _with_long_texts(item, change) for name, item in value.items()}
    return value


def _text_in(block: Values) -> str | None:
    text = block.get("text", block.get("resource", {}).get("text"))
    return text if isinstance(text, str) else None


def _start_of(value: object, room: list[int]) -> object:
    """Texts and lists lose their ends. An object keeps its members, unless it has very many."""
    room[0] -= 8
    match value:
        case str():
            kept = max(room[0], 100)
            value = f"{value[:kept]} {_CUT_SHORT}" if len(value) > kept else value
            room[0] -= len(value)
        case list():
            return [_start_of(item, room) for item in value if room[0] > 0]
        case dict():
            members = enumerate(value.items())
            return {k: _start_of(v, room) for n, (k, v) in members if n < 50 or room[0] > 0}
    return value
