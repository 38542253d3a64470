"""Making a backup.

The keys, the things' states and the store's snapshot are taken in one pause of the governor,
so the copy is the home as a crash at that instant would have left it. What can be large and is
judged by no rule is copied afterwards, file by file.
"""

import io
import json
import os
import re
import shutil
import sqlite3
import stat
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile

from fence.backups.archive import MANIFEST, SERVERS_HOME, Manifest, belongs, member_of, secret_at
from fence.backups.envelope import sealing
from fence.home import Home, stores
from fence.owner.client import open_owner
from vats.atomic_files import AtomicWriter
from vats.errors import FenceError, UsageError
from vats.files import hold_lock
from vats.ledger import proof
from vats.ledger.sqlite import SqliteStore
from vats.ledger.store import TABLES, Store
from vats.rpc import loop
from vats.things.registry import KINDS, VAT_OF

_KINDS_BULKY = "".join(f"|vats/{VAT_OF[kind.name]}/{kind.bulky}" for kind in KINDS if kind.bulky)
_BULKY = re.compile(rf"(results|vats/page/conversations{_KINDS_BULKY})/.*", re.S)
_STATE_STORE = re.compile(r"vats/[^/]+/things\.sqlite")


def save(home: Home, target: Path, now: datetime, passphrase: str | None = None) -> int:
    """Gives how many entries it has. It never replaces a file."""
    if os.path.lexists(target):
        raise UsageError(f"{target} already exists; name a new file")
    if target.resolve().is_relative_to(home.path):
        raise UsageError("a backup inside the home would be lost with it; name another place")
    if not target.parent.is_dir():
        raise UsageError(f"there is no folder {target.parent}")
    manifest, secrets = Manifest(), home.secrets.files
    with ExitStack() as stack:
        store = stack.enter_context(stores.open_store(home))
        if isinstance(store, SqliteStore) and store.is_old:
            raise FenceError("this home's ledger has an old format; `fence up` upgrades it")
        pending = stack.enter_context(AtomicWriter().new(target.parent))
        stack.enter_context(store.snapshot())
        small, head = loop.run(lambda: _at_one_instant(home, store, manifest))
        proof.audit(store, home.folder("governor"))  # Now, and not on the day that it is needed.
        key = proof.signing_key(home.secret("governor"))
        manifest.checkpoint = proof.Checkpoint.sign(key, head, now).line()
        with (
            sealing(pending.file, passphrase, secrets.keychain, secrets.key_id()) as sealed,
            ZipFile(sealed, "w", ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            for path, data in small.items():
                name = secret_at(path)
                archive.writestr(member_of(path), secrets.opened(name, data) if name else data)
            for path, file in _files(home, manifest, _is_bulky):
                with archive.open(member_of(path), "w", force_zip64=True) as member:
                    shutil.copyfileobj(file, member)
            for table in TABLES:
                with io.TextIOWrapper(
                    archive.open(f"store/{table}", "w", force_zip64=True)
                ) as text:
                    text.writelines(f"{json.dumps(row)}\n" for row in store.dump(table))
            archive.writestr(MANIFEST, json.dumps(vars(manifest)))
        pending.finish()
        pending.link_as(target.name)
    return head[0]


async def _at_one_instant(
    home: Home, store: Store, manifest: Manifest
) -> tuple[dict[str, bytes], tuple[int, str]]:
    async with _writes_paused(home):
        small = {
            path: _database_copy(home.path / path) if _STATE_STORE.fullmatch(path) else file.read()
            for path, file in _files(home, manifest, lambda path: not _is_bulky(path), deep=False)
        }
        return small, store.synced_head()  # The snapshot begins with this, its first read.


@asynccontextmanager
async def _writes_paused(home: Home) -> AsyncIterator[None]:
    if not home.is_up() and hold_lock(home.folder("governor") / "lock", patience=0):
        yield  # With that lock, no governor starts.
        return
    async with open_owner(home) as owner:
        ticket = await owner.pause()
        try:
            yield
        finally:
            await owner.resume(ticket)


def _is_bulky(path: str) -> bool:
    return _BULKY.fullmatch(path) is not None


def _database_copy(path: Path) -> bytes:
    """Its newest part is in a log beside it."""
    try:
        with closing(sqlite3.connect(path)) as db:
            return db.serialize()
    except sqlite3.Error as error:
        raise FenceError(f"cannot copy {path}: {error}") from None


def _files(
    home: Home, manifest: Manifest, wanted: Callable[[str], bool], *, deep: bool = True
) -> Iterator[tuple[str, BinaryIO]]:
    """Notes each in the manifest. A jailed server may be changing its own files, so the walk
    follows no link, whenever that appears."""

    def unless_gone(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for top, folders, files, descriptor in os.fwalk(home.path, onerror=unless_gone):
        paths = {name: str(Path(top, name).relative_to(home.path)) for name in folders + files}
        # The keyring first: a key is made after its thing.
        folders[:] = sorted(
            name for name in folders if belongs(paths[name]) if deep or wanted(f"{paths[name]}/")
        )
        for name, path in paths.items():
            if not (belongs(path) and wanted(path)):
                continue
            with suppress(FileNotFoundError):
                mode = os.stat(name, dir_fd=descriptor, follow_symlinks=False).st_mode
                if stat.S_ISLNK(mode) and SERVERS_HOME.fullmatch(path):
                    manifest.links[path] = os.readlink(name, dir_fd=descriptor)
                elif stat.S_ISLNK(mode):
                    raise FenceError(f"{home.path / path} is a link; put what it leads to there")
                elif stat.S_ISDIR(mode):
                    manifest.folders.append(path)
                elif stat.S_ISREG(mode):
                    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                    with os.fdopen(os.open(name, flags, dir_fd=descriptor), "rb") as file:
                        manifest.files[path] = bool(mode & stat.S_IXUSR)
                        yield path, file
