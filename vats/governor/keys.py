"""Which tokens are good: minting, restoring, lending on and revoking."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from vats.errors import Failed, Refused, no_such_thing
from vats.governor.loans import Key, bound_rules, read_loan
from vats.governor.scripts import Scripts
from vats.governor.things import Thing, Things
from vats.keys import identifiers
from vats.keys.caveat import Caveat, append_loan
from vats.keys.macaroon import Macaroon, MalformedToken
from vats.keys.redact import redact
from vats.ledger.entries import Entry, LoanRow, StoreError, timestamp
from vats.ledger.ledger import Ledger
from vats.rules.script import Script


class Keys:
    def __init__(
        self,
        secret: bytes,
        things: Things,
        scripts: Scripts,
        ledger: Ledger,
        clock: Callable[[], datetime],
    ) -> None:
        self._secret, self._things, self._ledger, self._clock = secret, things, ledger, clock
        self._scripts = scripts
        self.revoked = ledger.lookups.revoked()
        self.bad_keys = 0
        self.unrecorded = 0

    def owner_token(self, thing: Thing) -> str:
        return Macaroon.mint(self._secret, identifiers.THING + thing.id.encode()).token()

    def is_owner(self, token: str) -> bool:
        try:
            macaroon = Macaroon.parse(token)
        except MalformedToken:
            return False
        return macaroon.identifier == identifiers.OWNER and macaroon.verified(self._secret) == []

    async def restore(self, token: str) -> Key:
        try:
            macaroon = Macaroon.parse(token)
        except MalformedToken:
            raise self._bad_key() from None
        steps = macaroon.verified(self._secret)
        kind, colon, thing_id = macaroon.identifier.partition(b":")
        thing = self._things.get(thing_id.decode("latin-1"))
        if steps is None or kind + colon != identifiers.THING or thing is None:
            raise self._bad_key()
        loans = (read_loan(step.loan_id, step.caveats[-1], thing.interface) for step in steps)
        return await self._listed(Key(thing, tuple(loans), macaroon))

    async def lend(self, key: Key, caveat: bytes) -> Key:
        self.require_live(key)
        macaroon = append_loan(key.macaroon, caveat)
        for rule in bound_rules(Caveat.parse(caveat), key.thing.interface):
            if isinstance(rule, Script):
                self._scripts.source(rule.sha256)
        loan = read_loan(macaroon.loan_id, caveat, key.thing.interface)
        return await self._listed(replace(key, loans=(*key.loans, loan), macaroon=macaroon))

    def require_live(self, key: Key) -> None:
        if any(loan.id in self.revoked for loan in key.loans):
            raise self._bad_key()

    async def revoke(self, loan: LoanRow) -> None:
        self.revoked.add(loan.id)  # At once, and whether or not the disk takes it.
        thing = self._things.get(loan.thing_id)
        entry = Entry("revocation", timestamp(self._clock()), loan.thing_id, "", loan.id)
        if thing is not None:
            entry.thing = thing.name
            entry.label = read_loan(loan.id, loan.caveat.encode(), thing.interface).to or None
        try:
            await self._ledger.revoke(entry).written()
        except StoreError as error:
            raise Failed(f"revoked only until the governor restarts: {error}") from None

    def cannot_record(self) -> Refused:
        self.unrecorded += 1
        return Refused("ledger", "the ledger cannot be written, so nothing is allowed for now")

    def _bad_key(self) -> Refused:
        self.bad_keys += 1
        return no_such_thing()

    async def _listed(self, key: Key) -> Key:
        """The key, once each of its loans is on record. Offline ones are first seen here."""
        self.require_live(key)
        parent, batches = None, []
        try:
            for depth, (loan, text) in enumerate(zip(key.loans, key.macaroon.caveats, strict=True)):
                entry = replace(key, loans=key.loans[: depth + 1]).entry("loan", self._clock())
                caveat = redact(text.decode(errors="replace"))
                row = LoanRow(loan.id, parent, key.thing.id, caveat, entry.time)
                batches.append(self._ledger.list_loan(row, entry))
                parent = loan.id
            for batch in filter(None, batches):
                await batch.written()
        except StoreError:
            raise self.cannot_record() from None
        return key
