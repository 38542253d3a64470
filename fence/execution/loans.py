"""What a run is lent. Each loan is the owner's key for it, lent on under the run's task.

The same name, key and rules always make the same loan. So when a run is taken up again, what it
has spent stays spent, and what was revoked stays revoked. `--for` is a further loan on top.
Rules are written here as JSON, which the governor checks, since their classes are slow to import.
"""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from fence.execution.locks import locked
from fence.owner.client import Owner
from vats import holder
from vats.errors import FenceError, Refused, UsageError
from vats.holder import Description
from vats.interfaces import Values
from vats.keys.caveat import Caveat, append_loan
from vats.keys.macaroon import Macaroon
from vats.keys.webkey import Webkey
from vats.rpc import schemas

# Not .env.example or *.pem: projects commit those, and a hidden path withholds git's history.
SECRET_FILES = (
    *(".env", ".env.local", ".env.*.local", ".env.prod", ".env.production", ".env.staging"),
    *(".netrc", ".pypirc", ".git-credentials", ".aws", ".ssh", ".gnupg"),
    *("id_rsa", "id_ecdsa", "id_ed25519"),
)
NET_PETNAME = "exec-net"
_SALT = "run:"

Role = Literal["folder", "net", "model", "thing"]


@dataclass(frozen=True)
class Grant:
    """What is to be lent."""

    role: Role
    name: str  # What the owner, and for a `thing` the program, knows it by.
    key: Webkey
    description: Description
    rules: tuple[Values, ...] = ()

    def is_a(self, interface: str) -> bool:
        return self.description.interface is schemas.builtin(interface)


@dataclass(frozen=True)
class Loan:
    grant: Grant
    key: Webkey
    id: str  # That of the loan under the task, which `--for` is lent from.
    description: Description

    @property
    def last_id(self) -> str:
        return Macaroon.parse(self.key.token).loan_id


def mark(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:10]


def folder_petname(folder: Path) -> str:
    name = re.sub(r"[^\w.-]+", "-", folder.name).strip(".-")[:30]
    return f"{name or 'folder'}-{mark(str(folder))}"


async def kept_thing(owner: Owner, petname: str, make: Callable[[], Awaitable[Webkey]]) -> Webkey:
    """It is made at the first run that needs it, even if several are first at once."""
    if petname not in (keyring := owner.home.keyring):
        busy = f"another run is still making {petname}"
        async with locked(owner.home.run / "exec.lock", holder.MAKING_SECONDS, busy):
            if petname not in keyring:
                await make()
    return keyring.get(petname)


async def before_run(owner: Owner, key: Webkey) -> tuple[Webkey, tuple[Values, ...]]:
    """From a key that a run was lent: the key that it was lent from, and the rules it was given."""
    while True:
        caveat = Macaroon.parse(key.token).caveats[-1]
        key = await owner.parent(key)
        if (loan := json.loads(caveat)).get("salt", "").startswith(_SALT):
            return key, tuple(loan["rules"][1:])


async def checked(
    owner: Owner, role: Role, name: str, key: Webkey, run: str | None, rules: Sequence[Values] = ()
) -> Grant:
    """Raises unless the key can be lent on to the run. `run` is its name, if that was given."""
    try:
        description = await owner.describe(key)
    except Refused as refusal:
        raise FenceError(f"the key for {name} is refused: {refusal}") from None
    if not description.governed:
        raise UsageError(f"{name} has no governor; `fence add` puts it behind yours")
    own_task = {"rule": "task", "task": run}
    for loan in description.loans:
        if loan.lapsed and all(json.loads(rule.json) != own_task for rule in loan.rules):
            hint = f"; `--as {loan.tasks[0]}` runs under its task" if loan.tasks else ""
            raise FenceError(f"the key for {name} allows nothing, since {loan.lapsed}{hint}")
    grant = Grant(role, name, key, description, tuple(rules))
    if role == "folder" and not grant.is_a("Folder"):
        raise UsageError(f"--folder needs a folder's key, not a {description.interface.name}'s")
    if (role == "folder" or grant.is_a("Net")) and not owner.governs(key):
        raise UsageError(f"{name} is another governor's, and a run needs one of this home")
    return grant


async def lend(owner: Owner, grant: Grant, run: str, until: datetime | None) -> Loan:
    key, rules = grant.key, grant.rules
    if grant.role == "thing" and not grant.description.loans:  # The owner's key is lent whole.
        names = {method.lent_by for method in grant.description.interface.methods.values()}
        rules += tuple({"rule": name, "patterns": ["**"]} for name in sorted(names - {""}))
    if owner.governs(key):
        rules = ({"rule": "task", "task": run}, *rules)
        caveats = [Caveat(run, rules).salted(_SALT + owner.salt_for(run))]
    else:  # Its governor knows no task of ours, so the loan is revoked when the run ends.
        caveats = [Caveat(run, rules).salted()]
    if until is not None:
        caveats.append(Caveat(run, ({"rule": "until", "time": until.isoformat()},)).salted())
    macaroon, ids = Macaroon.parse(key.token), []
    for caveat in caveats:
        parent_key, macaroon = key.with_token(macaroon.token()), append_loan(macaroon, caveat)
        ids.append(macaroon.loan_id)
        try:
            await owner.list_loan(parent_key, caveat)
        except Refused as refusal:
            if refusal.guard != "key":
                raise
            raise FenceError(
                f"the loan of {grant.name} to {run} was revoked; start a run of another name"
            ) from None
    key = key.with_token(macaroon.token())
    return Loan(grant, key, ids[0], await owner.describe(key))
