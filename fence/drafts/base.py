"""The files as the draft first had them, kept for diffs and conflicts.

They lie end to end in one file, since making a file costs far more than writing its bytes.
"""

import json
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fence.drafts.disk import Version, region
from fence.drafts.store import StoredDraft
from vats.files import write_private


class BaseFile(NamedTuple):
    mode: int
    offset: int
    size: int
    # Of the draft's copy. No program can set a file's ctime, so one that matches is unchanged.
    inode: int = 0
    ctime_ns: int = 0


class Base:
    def __init__(self, draft: StoredDraft) -> None:
        self.pack, self._index = draft.path / "base", draft.path / "base.json"
        self.files: dict[str, BaseFile] = {}
        self._sealed_ns = 0

    @classmethod
    def load(cls, draft: StoredDraft) -> "Base":
        base = cls(draft)
        try:
            base._sealed_ns, files = json.loads(base._index.read_bytes())
            base.files = {path: BaseFile(*each) for path, each in files.items()}
        except (ValueError, TypeError, AttributeError, FileNotFoundError):
            raise draft.damaged() from None
        return base

    def seal(self) -> None:
        """Before any program runs. The time is the disk's, which may tick slowly."""
        self._index.touch(0o600)
        self._sealed_ns = self._index.stat().st_ctime_ns
        self._index.write_text(self._json())

    def is_untouched(self, path: str, found: os.stat_result) -> bool:
        """False may be wrong: a file copied in the last tick could be written in that tick too."""
        kept = self.files.get(path)
        is_same = kept and (kept.inode, kept.ctime_ns) == (found.st_ino, found.st_ctime_ns)
        return bool(is_same) and found.st_ctime_ns < self._sealed_ns

    def version(self, path: str) -> Version | None:
        if (kept := self.files.get(path)) is None:
            return None

        def chunks() -> Iterator[bytes]:
            with self.pack.open("rb") as pack:
                yield from region(pack.fileno(), kept.offset, kept.size)

        return Version.of(kept.mode, chunks)

    def advance(self, applied: Mapping[str, Version | None]) -> None:
        """What has been applied is the base of whatever is changed next."""
        with self.pack.open("ab") as pack:
            for path, version in applied.items():
                self.files.pop(path, None)
                if version is not None:
                    self.files[path] = BaseFile(version.mode, pack.tell(), version.size)
                    pack.writelines(version.checked_chunks())
            pack.flush()
            os.fsync(pack)
        write_private(self._index, self._json().encode())

    def _json(self) -> str:
        return json.dumps([self._sealed_ns, self.files])
