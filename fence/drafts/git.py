"""Running git outside the jail: on the owner's repository, or on one that only we have written."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from vats.errors import FenceError

_SECONDS = 600
# With these, looking at a repository runs none of its programs and reaches no server.
_QUIET = ["core.fsmonitor=false", "core.hooksPath=/dev/null", "protocol.allow=never"]
_ALONE = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "HOME": os.devnull,
    "XDG_CONFIG_HOME": os.devnull,
    "GIT_ALLOC_LIMIT": "2g",
}


class GitFailed(FenceError):
    pass


def is_installed() -> bool:
    return shutil.which("git") is not None


@dataclass(frozen=True)
class Git:
    cwd: Path
    variables: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def ours(cls, repository: Path, cwd: Path | None = None) -> "Git":
        """With nobody's settings."""
        place = {"GIT_DIR": str(repository), "GIT_WORK_TREE": str(cwd or repository)}
        return cls(cwd or repository, _ALONE | place)

    def run(
        self,
        *words: str,
        stdin: bytes | IO[bytes] | int = b"",
        stdout: IO[bytes] | int = subprocess.PIPE,
        may_say_no: bool = False,
        seconds: float = _SECONDS,
    ) -> bytes:
        """`may_say_no` allows the status 1, with which many of its commands say "none"."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(("GIT_CONFIG_", "GIT_CEILING_"))
        }
        quiet = [word for each in _QUIET for word in ("-c", each) if words[0] != "config"]
        try:
            done = subprocess.run(
                ["git", *quiet, *words],
                cwd=self.cwd,
                env={**inherited, "GIT_NO_REPLACE_OBJECTS": "1", "LC_ALL": "C", **self.variables},
                input=stdin if isinstance(stdin, bytes) else None,
                stdin=None if isinstance(stdin, bytes) else stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise GitFailed(f"git {words[0]} took over {seconds:g} seconds") from None
        except FileNotFoundError as error:
            raise GitFailed(f"cannot run git: there is no {error.filename}") from None
        if done.returncode and not (may_say_no and done.returncode == 1):
            raise GitFailed(f"git {words[0]} failed: {complaint(done.stderr)}")
        return done.stdout or b""

    def line(self, *words: str) -> str:
        return os.fsdecode(self.run(*words, may_say_no=True)).removesuffix("\n")


def complaint(said: bytes) -> str:
    return said.decode(errors="replace").strip().partition("\n")[0][:200] or "it gave no reason"


def fields(output: bytes) -> list[str]:
    """Of a command that was given -z."""
    return os.fsdecode(output).split("\0")[:-1]


def as_lines(*lines: str) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))


def quoted(text: str) -> str:
    """As git reads a path in a patch or a stream, or a value in its settings."""
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n"))


def new_repository(path: Path, object_format: str = "sha1", settings: str = "") -> Path:
    """As `git init` would make it, with no template and no process."""
    for folder in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info"):
        (path / folder).mkdir(parents=True)
    is_plain = object_format == "sha1"
    extension = "" if is_plain else f"[extensions]\n\tobjectformat = {object_format}\n"
    start = f"[core]\n\trepositoryformatversion = {int(not is_plain)}\n\tbare = false\n"
    (path / "config").write_bytes(os.fsencode(start + extension + settings))
    (path / "HEAD").write_text("ref: refs/heads/main\n")
    return path


@dataclass(frozen=True)
class Repository:
    """The one that the owner's folder is in."""

    git: Git
    top: Path
    common: Path  # What its worktrees share.
    object_format: str
    prefix: str

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """None too if it ignores the whole folder, as one for a home's dotfiles does."""
        git, asked = Git(folder), ["--show-toplevel", "--git-common-dir", "--show-object-format"]
        try:
            top, common, object_format = git.line("rev-parse", *asked).split("\n")
            prefix = "".join(f"{name}/" for name in folder.relative_to(top).parts)
            if prefix and git.line("check-ignore", "."):
                return None
        except (GitFailed, ValueError):
            return None
        return cls(git, Path(top), (folder / common).resolve(), object_format, prefix)

    def settings(self) -> dict[str, str]:
        found = (each.partition("\n") for each in fields(self.git.run("config", "-z", "--list")))
        return {name: value if has_value else "true" for name, has_value, value in found}
