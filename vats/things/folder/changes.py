"""`write`, `edit`, `move` and `delete`. Each is one rename or unlink, so it is all or nothing."""

import os
import stat
import threading
from collections.abc import Callable

from vats.atomic_files import AtomicWriter
from vats.errors import Failed
from vats.things.folder import texts
from vats.things.folder.limits import MAX_FILE_BYTES
from vats.things.folder.reading import hash_of, is_binary
from vats.things.folder.tree import Spot, Tree, is_git, open_file

_TOO_LARGE = f"over {MAX_FILE_BYTES >> 20} MiB, the most that can be written"


class FileChanges:
    def __init__(
        self,
        tree: Tree,
        last_step: threading.Lock,
        *,
        may_write_git: bool,
        writer: AtomicWriter | None = None,
    ) -> None:
        """Folders that overlap share `last_step`, so that two cannot both pass one hash."""
        self._tree, self._last_step, self._may_write_git = tree, last_step, may_write_git
        self._writer = writer or AtomicWriter()

    def write(self, path: str, text: str, hash_: str) -> str:
        if hash_.strip():
            return self._change(path, hash_, lambda data: texts.rewritten(data, text))
        self._require_writable(path)
        data = _checked(text.encode())
        with self._tree.spot(path, make=True) as spot:
            self._require_free(spot, "read it, and pass its hash")
            self._save(spot, data, None)
        return hash_of(data)

    def edit(self, path: str, old: str, new: str, hash_: str) -> str:
        if not hash_.strip():
            raise Failed("edit needs the file's hash; read gives it")
        return self._change(path, hash_, lambda data: texts.edited(data, old, new))

    def move(self, path: str, to: str) -> None:
        self._require_writable(path)
        self._require_writable(to)
        with self._tree.spot(path) as source:
            self._tree.plain_file(source)
            with self._tree.spot(to, make=True) as target:
                with self._last_step:
                    self._require_free(target, "delete it first")
                    os.rename(
                        source.name, target.name, src_dir_fd=source.folder, dst_dir_fd=target.folder
                    )
                os.fsync(target.folder)
            os.fsync(source.folder)

    def delete(self, path: str) -> None:
        self._require_writable(path)
        with self._tree.spot(path) as spot:
            self._tree.plain_file(spot)
            with self._last_step:
                os.unlink(spot.name, dir_fd=spot.folder)
            os.fsync(spot.folder)

    def _require_writable(self, path: str) -> None:
        # A hook or a line of config there would run as the owner, at their next git command.
        if is_git(path) and not self._may_write_git:
            raise Failed(".git cannot be changed, unless the owner lends it with --write-git")

    def _require_free(self, spot: Spot, advice: str) -> None:
        if spot.is_taken():
            if spot.status() is None:
                raise Failed(f"the name of {spot.path} is taken, perhaps in another spelling")
            self._tree.plain_file(spot)
            raise Failed(f"{spot.path} already exists; {advice}")

    def _change(self, path: str, hash_: str, change: Callable[[bytes], bytes]) -> str:
        self._require_writable(path)
        with self._tree.spot(path) as spot:
            self._tree.plain_file(spot)
            descriptor, found = open_file(spot)
            with os.fdopen(descriptor, "rb") as file:
                if found.st_size > MAX_FILE_BYTES:
                    raise Failed(f"{path} is {_TOO_LARGE}")
                data = file.read(found.st_size + 1)
            if hash_of(data) != hash_.strip().lower():
                raise _stale(path)
            if is_binary(data) or not found.st_mode & stat.S_IWUSR:
                raise Failed(f"{path} is {'binary' if is_binary(data) else 'read-only'}")
            self._save(spot, data := _checked(change(data)), found)
        return hash_of(data)

    def _save(self, spot: Spot, data: bytes, old: os.stat_result | None) -> None:
        path = (self._tree.top / spot.path).parent
        with self._writer.new(path, 0o600 if old else 0o666, spot.folder) as pending:
            pending.file.write(data)
            pending.finish(like=old)
            with self._last_step:
                if old is None:
                    self._require_free(spot, "read it, and pass its hash")
                elif _version(spot.status()) != _version(old):
                    raise _stale(spot.path)
                pending.rename_to(spot.name)


def _checked(data: bytes) -> bytes:
    if len(data) > MAX_FILE_BYTES:
        raise Failed(f"the file would be {_TOO_LARGE}")
    if b"\0" in data:
        raise Failed("the file would have a NUL in it, and only text can be written")
    return data


def _version(found: os.stat_result | None) -> tuple[int, ...] | None:
    return found and (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def _stale(path: str) -> Failed:
    return Failed(f"that hash is stale: {path} has changed, so read it again")
