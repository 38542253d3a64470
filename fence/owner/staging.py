"""The owner's process reads a lent folder, and changes it, in a borrower's name.

Reading it whole is one governed call. Each change is a governed `write` or `delete`, and the
folder's vat makes it, so that rules, the ledger and undo see it as they do any other.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from fence.owner.client import Owner
from vats.errors import CallError, Failed, Refused, UsageError
from vats.holder import Description, Held
from vats.interfaces import Values
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.rpc import schemas
from vats.rules.scopes import Scope, scope_of
from vats.things.folder.kind import FolderOptions
from vats.things.folder.limits import MAX_FILE_BYTES
from vats.things.folder.reading import hash_of
from vats.things.folder.tree import parsed_for_a_file, require_writable

if TYPE_CHECKING:
    from vats.rules.rule import Rule

_READING = ("list", "read", "grep")


@dataclass(frozen=True)
class DraftSource:
    place: Path
    scopes: tuple[Scope, ...]  # A file may be read only if every one has it.
    may_write_git: bool


# In each step, `expected` is the SHA-256 of the file that stands there, or of a symlink's target.
# It is empty if nothing does.


@dataclass(frozen=True)
class Write:
    path: str
    expected: str
    source: Path  # A plain file. The step fails unless its bytes have this hash and size.
    sha256: str
    size: int
    mode: int = 0  # With 0, a file keeps the mode that it has. Only the bits of 0o777 count.


@dataclass(frozen=True)
class Link:
    path: str
    expected: str
    target: str


@dataclass(frozen=True)
class Delete:
    path: str
    expected: str
    folders: int = 255  # How many of the folders round it go too, if it leaves them empty.


@dataclass(frozen=True)
class Committed:
    """A change in a commit. It is judged, spent and recorded, and the folder is left alone."""

    change: Write | Link | Delete  # Its source is read only if a rule goes by the text.
    branch: str


Step = Write | Link | Delete | Committed


async def begin_draft(owner: Owner, key: Webkey, name: str) -> DraftSource:
    """The one recorded call. Raises Refused if anything but `path` limits the key's reading."""
    description = await _folder(owner, key)
    held = await owner.act_for(key, owners_args=True)
    await held.thing.call("list", glob="**", draft=name)
    reading = [description.interface.methods[each] for each in _READING]
    views = [rule for loan in description.loans for rule in loan.rules if rule.name == "path"]
    scopes = tuple(
        scope_of(tuple(rule.get("patterns") or ()), tuple(rule.get("except_") or ()))
        for rule in (json.loads(view.json) for view in views)
        if "on" not in rule or any(map(_rule(rule).covers, reading))
    )
    place, options = await _details(owner, key)
    return DraftSource(place, scopes, options.write_git)


@dataclass(frozen=True)
class Steps:
    """Put deletions first, so that a file can take a folder's place, and a folder a file's."""

    _held: Held
    _needs_text: bool  # A rule goes by what is written.
    _may_write_git: bool

    @classmethod
    async def open(
        cls, owner: Owner, key: Webkey, *, as_of: datetime | None = None, approved: bool = False
    ) -> Self:
        from vats.judge.additions import is_about
        from vats.judge.loans import Unusable

        description = await _folder(owner, key)
        write = description.interface.methods["write"]
        # A loan that cannot be applied refuses every call anyway.
        views = (r for loan in description.loans for r in loan.rules if r.name != Unusable.name)
        needs_text = any(is_about(_rule(json.loads(v.json)), write, ["text"]) for v in views)
        held = await owner.act_for(key, as_of=as_of, approved=approved, owners_args=True)
        return cls(held, needs_text, (await _details(owner, key))[1].write_git)

    async def rehearse(self, steps: Iterable[Step]) -> list[CallError | None]:
        """For each, why it would be refused after those before it. Nothing is spent or changed."""
        rehearsal, found = await self._held.rehearsal(), list[CallError | None]()
        for step in steps:
            try:
                await rehearsal.send(*self._call(step)).wait()
                found.append(None)
            except (Refused, Failed) as error:
                found.append(error)
        return found

    async def make(self, step: Step) -> None:
        """Raises Refused or Failed. It is on the disk once this returns."""
        await self._held.thing.send(*self._call(step)).wait()

    def _call(self, step: Step) -> tuple[str, Values]:
        if isinstance(step, Committed):
            method, plain = self._call(step.change)
            return method, plain | {"branch": step.branch}
        require_writable(parsed_for_a_file(step.path), git=self._may_write_git)
        if isinstance(step, Delete):
            exact = {"hash": step.expected, "folders": step.folders}
            return "delete", {"path": step.path, "exact": exact}
        args: Values = {"path": step.path, "hash": step.expected}
        if isinstance(step, Link):
            if (target := step.target.encode(errors="replace")).decode() != step.target:
                raise Failed(f"the target of {step.path} is not UTF-8")
            exact = {"sha256": hash_of(target), "size": len(target), "link": True}
            return "write", args | {"text": step.target, "exact": exact}
        args["exact"] = {"sha256": step.sha256, "size": step.size, "mode": step.mode & 0o777}
        if self._needs_text and (text := _text_of(step)) is not None:
            return "write", args | {"text": text}
        # If a rule goes by the text, the governor refuses this.
        return "write", args | {"text": "", "source": str(step.source.absolute())}


def _text_of(step: Write) -> str | None:
    """None unless a borrower could have given it as `text`."""
    with suppress(OSError, UnicodeDecodeError):
        if step.size <= MAX_FILE_BYTES and step.source.is_file() and not step.source.is_symlink():
            with step.source.open("rb") as file:
                data = file.read(step.size)
            return None if b"\0" in data else data.decode()
    return None


async def _folder(owner: Owner, key: Webkey) -> Description:
    if (description := await owner.describe(key)).interface is not schemas.builtin("Folder"):
        raise UsageError(f"that key is a {description.interface.name}'s, and not a folder's")
    return description


async def _details(owner: Owner, key: Webkey) -> tuple[Path, FolderOptions]:
    for _ in Macaroon.parse(key.token).caveats:
        key = await owner.parent(key)
    if not isinstance((details := await owner.details(key)).options, FolderOptions):
        raise UsageError("that folder was added from another vat, so its files are out of reach")
    return Path(details.place), details.options


def _rule(data: Values) -> "Rule":
    from vats.rules.catalog import rule_from_json  # It is slow to import, and most runs need none.

    return rule_from_json(data)
