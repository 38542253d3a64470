"""Reading a backup, which may be damaged, or made to do harm."""

import errno
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from fence.backups.archive import (
    FORMAT,
    MANIFEST,
    SERVERS_HOME,
    Manifest,
    belongs,
    member_of,
    secret_at,
)
from fence.backups.archive import Damaged as Damaged
from fence.backups.envelope import Expected, Opened, unsealed
from vats.errors import FenceError
from vats.files import private_folder
from vats.keychain import Keychain
from vats.ledger.store import TABLES, Row

_LONGEST_TEXT = 256 << 20  # The manifest, or one row.


class Backup:
    def __init__(self, archive: ZipFile, opened: Opened) -> None:
        self._archive, self.voucher = archive, opened.voucher
        members = archive.infolist()
        if any(each.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for each in members):
            raise Damaged("it is not packed as `fence backup` packs")  # Others unpack unbounded.
        if archive.getinfo(MANIFEST).file_size > _LONGEST_TEXT:
            raise Damaged("its manifest is too long")
        stated = json.loads(archive.read(MANIFEST))
        if isinstance(stated["format"], int) and stated["format"] > FORMAT:
            raise FenceError(
                f"that backup has format {stated['format']}, and this version reads {FORMAT};"
                " upgrade Good Fences"
            )
        self.manifest = manifest = Manifest.model_validate(stated)
        if manifest.format > 1 and not opened.is_sealed:
            raise Damaged("its seal is missing, so it was cut short or packed again")
        for path in [*manifest.folders, *manifest.files, *manifest.links]:
            if not belongs(path) or (path in manifest.links and not SERVERS_HOME.fullmatch(path)):
                raise Damaged(f"{path!r} has no place in a home")
        listed = [MANIFEST, *(f"store/{name}" for name in TABLES), *map(member_of, manifest.files)]
        if sorted(listed) != sorted(archive.namelist()):
            raise Damaged("its manifest does not list what is in it")
        self._size = sum(each.file_size for each in members)  # None is read past what it states.

    def unpack(self, into: Path) -> None:
        """Links are made last, in folders that are already there, so none is ever followed.
        Secrets are left for `secrets`, so that they can be encrypted before they are written."""
        if self._size > (free := shutil.disk_usage(into).free):
            raise FenceError(f"that backup needs {self._size:,} bytes, and {free:,} are free")
        for path in self.manifest.folders:
            private_folder(into / path)
        for path in [*self.manifest.files, *self.manifest.links]:
            private_folder((into / path).parent)
        for path, can_run in self.manifest.files.items():
            if secret_at(path):
                continue
            flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700 if can_run else 0o600
            with (
                self._archive.open(member_of(path)) as member,
                os.fdopen(os.open(into / path, flags, mode), "wb") as file,
            ):
                shutil.copyfileobj(member, file)
                file.flush()
                os.fsync(file)
        for path, target in self.manifest.links.items():
            (into / path).symlink_to(target)

    def secrets(self) -> Iterator[tuple[str, bytes]]:
        for path in filter(secret_at, self.manifest.files):
            if self._archive.getinfo(member_of(path)).file_size > _LONGEST_TEXT:
                raise Damaged("a secret is too long")
            yield secret_at(path), self._archive.read(member_of(path))

    def rows(self, table: str) -> Iterator[Row]:
        types = list(TABLES[table].values())
        with self._archive.open(f"store/{table}") as member:
            while line := member.readline(_LONGEST_TEXT):
                row: object = json.loads(line)
                if not isinstance(row, list) or len(row) != len(types):
                    raise Damaged(f"a row of {table} is not one")
                if not all(map(isinstance, row, types)):
                    raise Damaged(f"a row of {table} has a value of the wrong type")
                yield row


@contextmanager
def open_backup(
    source: Path, expected: Expected | None = None, room: Path | None = None
) -> Iterator[Backup]:
    """Whatever cannot be understood inside the block is put down to the backup."""
    with unsealed(source, expected or Expected(), Keychain(), room) as opened:
        try:
            with ZipFile(opened.archive) as archive:
                yield Backup(archive, opened)
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            raise Damaged("it has two things at one path") from None
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENAMETOOLONG):
                raise Damaged("it has an offset or a name that cannot be") from None
            raise
        except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise Damaged(error) from None
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise Damaged("it is not as `fence backup` writes one") from None
