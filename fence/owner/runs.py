"""The loans that a name stands for. A run is the task of its name."""

import json
from collections.abc import Sequence

from fence.owner.client import Owner
from vats.errors import UsageError
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.views import LoanView


async def loans_named(owner: Owner, given: Webkey | str) -> list[LoanView]:
    """By a key, a run's name or the start of a loan's id. They may have ended."""
    if isinstance(given, Webkey):
        return await _loan_of(owner, given)
    if owner.home.has_run(given):
        return [loan for loan in await owner.loans() if _names_task(loan, given)]
    return [await owner.find(given)]


def with_forerunners(loans: Sequence[LoanView], every: Sequence[LoanView]) -> list[LoanView]:
    """Also the loans that those replaced, as the ledger and a receipt count them."""
    replaced, found = {each.successor: each for each in every}, {}
    for loan in loans:
        earlier: LoanView | None = loan
        while earlier is not None:
            found[earlier.id], earlier = earlier, replaced.get(earlier.id)
    return list(found.values())


async def _loan_of(owner: Owner, key: Webkey) -> list[LoanView]:
    if not owner.governs(key):
        raise UsageError("that key is another governor's, and only its owner can do this")
    if not (macaroon := Macaroon.parse(key.token)).caveats:
        raise UsageError("that is the owner's key, which has no loan; `fence loans` lists them")
    for name in filter(owner.home.has_run, owner.home.keyring.names_of(key)):
        raise UsageError(f"{name} is both a run and a loan's petname; give a loan's id")
    await owner.parent(key)  # It fails unless the key is genuine.
    # One that was made offline is not listed until it is used.
    return [loan for loan in await owner.loans() if loan.id == macaroon.loan_id]


def _names_task(loan: LoanView, task: str) -> bool:
    return any(each.name == "task" and json.loads(each.json)["task"] == task for each in loan.rules)
