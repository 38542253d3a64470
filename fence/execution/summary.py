"""The few lines that end a run. `fence receipt` and `fence ledger` have the rest."""

from collections import Counter
from collections.abc import Iterable, Sequence

from fence.execution.loans import Loan
from fence.owner.client import Owner
from vats.proxy import Tally
from vats.receipts import Receipt
from vats.views import KEPT

_MOST = 6


def of_network(tally: Tally, *, with_flags: bool) -> list[str]:
    """No flag widens a `net` key that the owner gave."""
    lines = [f"Reached: {_listed(tally.reached)}"] if tally.reached else []
    # The draft's own lines name the calls that were kept.
    refused = Counter({each: n for each, n in tally.refused.items() if each.guard != KEPT})
    for refusal, count in refused.most_common(_MOST):
        how = (
            f"; {refusal.flag} allows it"
            if refusal.flag and with_flags
            else f", by {refusal.guard}: {refusal.why}"
        )
        lines.append(f"Refused: {_counted(refusal.what, count)}{how}")
    if (more := len(refused) - _MOST) > 0:
        lines.append(f"Refused: {more} more, which `fence ledger --all` shows")
    return lines


async def of_things(owner: Owner, loans: Sequence[Loan], since: int) -> Iterable[str]:
    """What was done with each --thing after that entry. A web API is in the proxy's tally."""
    lines = []
    for loan in loans:
        if loan.grant.role == "thing" and owner.governs(loan.key) and not loan.description.base:
            receipt = await Receipt.of(owner.ledger(since, loan.id))
            if receipt.lines() != Receipt().lines():
                lines += [f"{loan.grant.name}: {line}" for line in receipt.lines()[:_MOST]]
    return lines


def _counted(what: str, count: int) -> str:
    return f"{what} ({count} times)" if count > 1 else what


def _listed(counts: Counter[str]) -> str:
    more = [f"{len(counts) - _MOST} more"] * (len(counts) > _MOST)
    return ", ".join([*(_counted(*each) for each in counts.most_common(_MOST)), *more])
