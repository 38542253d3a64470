"""What an owner does with drafts. All text in the results is safe to print."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from fence import terminal
from fence.drafts import review, store
from fence.drafts.changes import Contents, counted
from fence.drafts.contents import contents_of
from fence.drafts.patches import escaped
from fence.drafts.store import InUse, StoredDraft
from fence.drafts.survey import some_of
from fence.home import Home
from fence.owner.client import Owner
from vats.errors import FenceError

if TYPE_CHECKING:
    from fence.drafts.applying import Applied

_MOST_LINES = 8


@dataclass(frozen=True)
class DraftSummary:
    name: str
    state: Literal["running", "ready", "interrupted", "damaged"]
    folder: str = ""
    made: str = ""
    changes: int = 0

    def line(self, width: int) -> str:
        if self.state == "damaged":
            return f"{self.name:{width}}  damaged"
        when, changes = terminal.local_time(self.made), counted(self.changes, "change")
        return f"{self.name:{width}}  {self.state:11}  {when}  {changes:>11}  {self.folder}"


@dataclass(frozen=True)
class Drafts:
    drafts: list[DraftSummary]

    def as_json(self) -> list[DraftSummary]:
        return self.drafts

    def lines(self) -> list[str]:
        width = max((len(each.name) for each in self.drafts), default=0)
        return [each.line(width) for each in self.drafts] or ["No drafts; `fence exec` makes one."]


async def list_drafts(home: Home) -> Drafts:
    """It takes no lock, so it is never in the way of a run."""
    found = []
    for draft in (StoredDraft(home, name) for name in store.names(home)):
        try:
            record, contents = draft.record(), await contents_of(draft, is_still=False)
        except (FenceError, OSError):
            found += [DraftSummary(draft.name, "damaged")] * draft.exists()
            continue
        made = datetime.fromtimestamp(record.made, UTC).isoformat(timespec="milliseconds")
        changes = len(contents.changes) + record.branches
        summary = DraftSummary(draft.name, "ready", escaped(record.folder), made, changes)
        if record.ended is None:
            summary = replace(summary, state="running" if draft.is_in_use() else "interrupted")
        found.append(summary)
    return Drafts(sorted(found, key=lambda each: each.made))


def _holds(stack: ExitStack, draft: StoredDraft) -> bool:
    with suppress(InUse):
        stack.enter_context(draft.locked())
        return True
    return False


@dataclass(frozen=True)
class Diff:
    name: str
    changes: list[review.ShownChange]
    notes: list[str]

    def lines(self) -> list[str]:
        said = []
        for change in self.changes:
            said += [f"[{change.number}] {change.summary}", *(f"! {c}" for c in change.cautions)]
            said += [*change.details, ""]
        wary = review.as_ranges(each.number for each in self.changes if each.cautions)
        total = f"{self.name} has {counted(len(self.changes), 'change')}."
        return [*said, *self.notes, total + f" Look closely at {wary}." * bool(wary)]


async def diff_draft(home: Home, name: str) -> Diff:
    """What this gives is what `apply_draft` will make."""
    with ExitStack() as stack:
        is_still = _holds(stack, draft := StoredDraft(home, name).require())
        contents = await contents_of(draft, is_still=is_still)
        changes, notes = review.shown(contents.changes), _notes(contents, 100)
        if is_still:
            draft.save(replace(draft.record(), shown=[each.id for each in contents.changes]))
        else:
            notes.append("It is in use. These are its files so far, without its commits.")
    return Diff(draft.name, changes, notes)


def _notes(contents: Contents, most: int) -> list[str]:
    left_out = contents.left_out
    notes = [f"Cannot be applied: {each.path[:200]}: {each.why}." for each in left_out[:most]]
    notes += [f"Nor can {len(left_out) - most:,} more."] * (len(left_out) > most)
    notes += [f"Ignored, so not applied: {some_of(contents.ignored, most)}."] * bool(
        contents.ignored
    )
    return list(map(escaped, notes))


async def apply_draft(
    owner: Owner, name: str, changes: Sequence[str] = (), *, unattended: bool = False
) -> "Applied":
    """A draft that has not been shown is applied as if unattended: an `ask` rule is not met, and
    what has a caution is held back."""
    from fence.drafts.applying import apply

    with (draft := StoredDraft(owner.home, name).require()).locked():
        return await apply(owner, draft, changes, unattended)


@dataclass(frozen=True)
class Discarded:
    name: str

    def lines(self) -> list[str]:
        return [f"Discarded {self.name}."]


def discard_draft(home: Home, name: str) -> Discarded:
    with (draft := StoredDraft(home, name).require()).locked():
        draft.remove()
    store.sweep(home)
    return Discarded(draft.name)


@dataclass(frozen=True)
class Finished:
    name: str
    is_empty: bool
    said: list[str]

    def lines(self) -> list[str]:
        return self.said


async def finish(home: Home, name: str) -> Finished:
    """A few lines for the end of a run. A draft with nothing in it is discarded."""
    with (draft := StoredDraft(home, name).require()).locked():
        contents = await contents_of(draft)
        changes, notes = contents.changes, _notes(contents, 3)
        if not changes and not contents.left_out:
            draft.remove()
            return Finished(name, True, ["Nothing was changed.", *notes])
    said = [f"The draft {name} has {counted(len(changes), 'change')}:"]
    for change in sorted(changes, key=lambda change: not change.cautions)[:_MOST_LINES]:
        said.append(
            escaped(f"  {change.summary()}" + "".join(f"  ! {c}" for c in change.cautions[:1]))
        )
    said += [f"  and {len(changes) - _MOST_LINES:,} more"] * (len(changes) > _MOST_LINES)
    then = f"Next: `fence diff {name}`, then `fence apply {name}` or `fence discard {name}`."
    return Finished(name, False, [*said, *notes, then])
