"""The calls that have been made for a draft so far. Only the ledger knows, after a kill."""

from dataclasses import dataclass, field
from datetime import datetime

from fence.drafts.changes import Effect, effect_of
from fence.drafts.store import StoredDraft
from fence.owner.client import Owner


@dataclass(frozen=True)
class MadeCalls:
    effects: set[Effect] = field(default_factory=set)
    branches: set[str] = field(default_factory=set)  # Those that a call was made for.


async def made_calls(owner: Owner, draft: StoredDraft) -> MadeCalls:
    loans, made, since = (await owner.describe(draft.key())).loans, MadeCalls(), draft.record().made
    loan = next((each for each in loans if draft.name in each.tasks), loans[-1])  # Not `--for`'s.
    async for page in owner.ledger(loan=loan.id, only={"verdict": "allowed"}):
        for entry in page:
            args = entry.as_json()["args"]
            exact = isinstance(args, dict) and args.get("exact")  # No borrower can give it.
            if exact and datetime.fromisoformat(entry.time).timestamp() >= since:
                state = exact.get("sha256", ""), exact.get("mode", 0), exact.get("link", False)
                made.effects.add(effect_of(args["path"], *state))
                made.branches.add(args.get("branch", ""))
    return made
