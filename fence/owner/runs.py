"""The loans that a name stands for. A run is the task of its name."""

import json

from fence.owner.client import Owner
from vats.errors import UsageError
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.views import LoanView


async def loans_named(owner: Owner, given: Webkey | str) -> list[LoanView]:
    """By a key, a task, a petname or the start of a loan's id. They may have ended."""
    if isinstance(given, Webkey):
        return await _loan_of(owner, given)
    keyring, name = owner.home.keyring, given.strip()
    key = keyring.get(name) if name in keyring else None
    if any(task["name"] == name for task in await owner.tasks()):
        loans = [loan for loan in await owner.loans() if _names_task(loan, name)]
        macaroon = Macaroon.parse(key.token) if key and owner.governs(key) else None
        if macaroon and macaroon.caveats and macaroon.loan_id not in {each.id for each in loans}:
            raise UsageError(f"{name} is both a run and another loan's petname; give a loan's id")
        return loans
    if key is not None:
        return await _loan_of(owner, key)
    if not (prefix := keyring.as_loan_id(name)):
        raise UsageError(f"there is no run, key or loan named {name[:64]!r}")
    return [await owner.find(prefix)]


async def _loan_of(owner: Owner, key: Webkey) -> list[LoanView]:
    if not owner.governs(key):
        raise UsageError("that key is another governor's, and only its owner can do this")
    if not (macaroon := Macaroon.parse(key.token)).caveats:
        raise UsageError("that is the owner's key, which has no loan; `fence loans` lists them")
    await owner.parent(key)  # It fails unless the key is genuine.
    # One that was made offline is not listed until it is used.
    return [loan for loan in await owner.loans() if loan.id == macaroon.loan_id]


def _names_task(loan: LoanView, task: str) -> bool:
    return any(each.name == "task" and json.loads(each.json)["task"] == task for each in loan.rules)
