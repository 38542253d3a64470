"""The `Owner` interface."""

import re
from collections.abc import Mapping
from dataclasses import asdict

import trio

from vats import holder
from vats.errors import Failed
from vats.governor.doors import Office
from vats.governor.loans import read_loan
from vats.governor.things import Things
from vats.interfaces import Values, suggest
from vats.keys.redact import redact
from vats.keys.webkey import Webkey
from vats.ledger.entries import Entry, LoanRow, Query, timestamp
from vats.rpc import schemas
from vats.rpc.dispatch import until_abandoned
from vats.rpc.plain import to_json
from vats.views import LoanView

_LOANS_A_PAGE = 50
_LONGEST_WAIT_SECONDS = 20


class Owner:
    def __init__(self, office: Office, things: Things, makers: Mapping[str, Webkey]) -> None:
        self._office, self._things, self._makers = office, things, makers

    async def make(self, kind: str, name: str, needs: list[str]) -> str:
        if (ref := self._makers.get(kind)) is None:
            raise Failed(f"there is no kind of thing {kind!r}; {suggest(kind, self._makers)}")
        vat = (await self._things.dialer.connect(ref.socket)).vat
        answer = vat.send("restore", {"token": ref.token})
        maker = await holder.restored(answer, schemas.builtin("Maker"))
        made = await holder.ask(maker, "make", needs=needs)
        return await self._add(name, ref.with_token(made["token"]))

    async def add(self, name: str, key: str) -> str:
        return await self._add(name, Webkey.parse(key))

    async def _add(self, name: str, ref: Webkey) -> str:
        vat = (await self._things.dialer.connect(ref.socket)).vat
        description = await holder.describe(vat, ref.token)
        if description.governed:
            raise Failed("that key already leads to a governor")
        if (thing := self._things.behind(ref)) is None:
            thing = self._things.add(redact(name), ref, description.interface)
            entry = Entry("thing", timestamp(self._office.clock()), thing.id, thing.name)
            body = to_json({"interface": thing.interface.name})
            await self._office.ledger.append(entry, body).written()
        return self._office.keys.owner_token(thing)

    async def facet(self, token: str, name: str) -> str:
        key = await self._office.keys.restore(token)
        if key.loans:
            raise Failed("a facet is ungoverned, so only the owner's key can have one")
        ref = key.thing.ref
        vat = (await self._things.dialer.connect(ref.socket)).vat
        facet = await holder.ask(vat, "facet", token=ref.token, name=name)
        return ref.with_token(facet["token"]).reveal()

    async def loans(self, after: str) -> list[Values]:
        rows = self._office.ledger.lookups.loans_after(after, _LOANS_A_PAGE)
        return [self._view(row) for row in rows]

    async def find(self, prefix: str) -> Values:
        return self._view(self._row(prefix))

    async def revoke(self, loan: str) -> None:
        await self._office.keys.revoke(self._row(loan))

    async def ledger(self, since: int, loan: str, all_kinds: bool) -> list[Values]:
        query = Query(since, self._row(loan).id if loan else None, all_kinds=all_kinds)
        return [vars(entry) for entry in await self._office.ledger.page(query)]

    async def latest(
        self, since: int, before: int, loan: str, thing: str, verdict: str, count: int
    ) -> Values:
        ledger, loan_id = self._office.ledger, self._row(loan).id if loan else None
        query = Query(
            since, loan_id, thing=thing, verdict=verdict, before=before, newest=count or 1
        )
        head = ledger.head
        return {"entries": [vars(entry) for entry in await ledger.page(query)], "head": head}

    async def grown(self, since: int) -> int:
        with until_abandoned(), trio.move_on_after(_LONGEST_WAIT_SECONDS):
            await self._office.ledger.grown_past(since)
        return self._office.ledger.head

    async def install(self, source: str) -> str:
        return await self._office.scripts.install(source)

    async def script(self, sha256: str) -> str:
        return self._office.scripts.source(sha256)

    async def things(self) -> list[str]:
        return self._things.names()

    async def counts(self) -> Values:
        return {"badKeys": self._office.keys.bad_keys, "unrecorded": self._office.keys.unrecorded}

    def _row(self, prefix: str) -> LoanRow:
        if not re.fullmatch(r"[0-9a-f]{1,64}", prefix):
            raise Failed("a loan's id is made of hex digits")
        match self._office.ledger.lookups.loans_starting(prefix):
            case [row]:
                return row
            case []:
                raise Failed(f"no loan's id starts with {prefix}; `fence loans` lists them")
        raise Failed(f"more than one loan's id starts with {prefix}; give more of it")

    def _view(self, row: LoanRow) -> Values:
        office, thing = self._office, self._things.get(row.thing_id)
        if thing is None:
            return asdict(LoanView(row.id, row.parent or "", "", (), "", row.listed, revoked=True))
        loan = read_loan(row.id, row.caveat.encode(), thing.interface)
        states = office.ledger.states(loan.id, len(loan.rules))
        rules = loan.rule_views(states, office.clock(), office.scripts, owner=True)
        ended = self._is_revoked(row)
        return asdict(
            LoanView(
                row.id, row.parent or "", loan.to, rules, thing.name, row.listed, ended, thing.mark
            )
        )

    def _is_revoked(self, row: LoanRow) -> bool:
        while row.id not in self._office.keys.revoked:
            if row.parent is None:
                return False
            row = self._row(row.parent)
        return True
