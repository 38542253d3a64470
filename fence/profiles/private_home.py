"""Writing a profile's files into a private home, where an earlier run may have left anything."""

import json
import os
import secrets
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

import tomli_w

from vats.errors import FenceError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def write_files(
    home: Path, files: Mapping[str, str | Mapping[str, object]], *, replace: bool
) -> None:
    """A table is written as TOML if its file's name says so, and otherwise as JSON."""
    for name, content in files.items():
        if not isinstance(content, str):
            content = tomli_w.dumps(content) if name.endswith(".toml") else json.dumps(content)
        try:
            _write(home, PurePosixPath(name), content.encode(errors="surrogateescape"), replace)
        except OSError as error:
            raise FenceError(
                f"cannot write {home / name}: {error.strerror}; remove what is in the way"
            ) from None


def _write(home: Path, path: PurePosixPath, data: bytes, replace: bool) -> None:
    """It follows no link, even one that a running program plants meanwhile."""
    with ExitStack() as stack:
        stack.callback(os.close, at := os.open(home, _FOLDER))
        for part in path.parts[:-1]:
            with suppress(FileExistsError):
                os.mkdir(part, 0o700, dir_fd=at)
            stack.callback(os.close, at := os.open(part, _FOLDER, dir_fd=at))
        pending = f".fence-{secrets.token_hex(8)}"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            with os.fdopen(os.open(pending, flags, 0o600, dir_fd=at), "wb") as file:
                file.write(data)
            with suppress(FileExistsError):
                put = os.replace if replace else os.link
                put(pending, path.name, src_dir_fd=at, dst_dir_fd=at)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(pending, dir_fd=at)
