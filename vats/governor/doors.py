"""The `Vat` and `Governor` interfaces: what anyone with a key can reach."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import datetime

import trio

from vats.errors import Failed
from vats.governor.keys import Keys
from vats.governor.loans import Key
from vats.governor.membrane import Membrane
from vats.governor.scripts import Scripts
from vats.interfaces import Values
from vats.keys.redact import redact
from vats.ledger.entries import Query
from vats.ledger.ledger import Ledger
from vats.rpc import schemas
from vats.rpc.capability import Capability
from vats.rpc.dispatch import export
from vats.views import LoanView

MAX_TAG_CHARS = 64
_SETTLE_SECONDS = 2


@dataclass(frozen=True)
class Office:
    """The parts of a governor that its doors share."""

    keys: Keys
    membrane: Membrane
    ledger: Ledger
    scripts: Scripts
    clock: Callable[[], datetime]


class GovernorVat:
    def __init__(self, office: Office, owner: object) -> None:
        self._office, self._owner = office, owner

    async def restore(self, token: str) -> Capability:
        if self._office.keys.is_owner(token):
            return export(schemas.builtin("Owner"), self._owner)
        return self._office.membrane.govern(await self._office.keys.restore(token))

    async def describe(self, token: str) -> Values:
        return await LoanGovernor(self._office, await self._office.keys.restore(token)).describe()

    async def governor(self, token: str) -> Capability:
        return LoanGovernor(self._office, await self._office.keys.restore(token)).exported()


class LoanGovernor:
    def __init__(self, office: Office, key: Key) -> None:
        self._office, self._key = office, key

    def exported(self) -> Capability:
        return export(schemas.builtin("Governor"), self)

    def _live_key(self) -> Key:
        self._office.keys.require_live(self._key)
        return self._key

    async def thing(self) -> Capability:
        return self._office.membrane.govern(self._live_key())

    async def describe(self) -> Values:
        key, loans, parent = self._live_key(), [], ""
        for loan in key.loans:
            states = self._office.ledger.states(loan.id, len(loan.rules))
            rules = loan.rule_views(states, self._office.clock(), self._office.scripts, owner=False)
            loans.append(asdict(LoanView(loan.id, parent, loan.to, rules)))
            parent = loan.id
        thing = key.thing.interface
        return {
            "interfaceId": thing.id,
            "nodes": thing.nodes,
            "governed": True,
            "loans": loans,
            "mark": key.thing.mark,
        }

    async def lend(self, loan: str) -> Capability:
        lent_key = await self._office.keys.lend(self._key, loan.encode())
        return LoanGovernor(self._office, lent_key).exported()

    async def revoke(self) -> None:
        if not (loans := self._live_key().loans):
            raise Failed("that is the owner's key, which has no loan to revoke")
        await self._office.keys.revoke(self._office.ledger.lookups.loans_starting(loans[-1].id)[0])

    async def record(self, since: int, tag: str) -> list[Values]:
        key = self._key if tag == self._key.tag else self._live_key()
        if tag:  # Its caller may have just given up on a call, which is still being judged.
            with trio.move_on_after(_SETTLE_SECONDS):
                await self._office.membrane.caught_up(key)
        query = Query(since, thing_id=key.thing.id, tag=tag or None)
        if key.loans:
            query = replace(query, loan=key.loans[-1].id)
        return [vars(entry) for entry in await self._office.ledger.page(query)]

    async def tagged(self, tag: str) -> Values:
        if len(tag) > MAX_TAG_CHARS:
            raise Failed(f"a tag has at most {MAX_TAG_CHARS} characters")
        key = replace(self._live_key(), tag=redact(tag) or None)
        governor = LoanGovernor(self._office, key).exported()
        return {"governor": governor, "since": self._office.ledger.head}
