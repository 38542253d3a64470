"""The owner's say over kept calls: listing, checking, making and discarding them."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from vats.errors import CallError, Failed, Refused, UsageError
from vats.governor.calls import CallPath
from vats.governor.evaluation import RuleStates
from vats.governor.governed_call import Target
from vats.governor.kept_calls import KeptCall, KeptCalls, arguments
from vats.governor.keys import Keys
from vats.governor.membrane import Scratch
from vats.governor.registrations import as_registered
from vats.governor.revocations import Revocations
from vats.governor.things import Things
from vats.interfaces import Values
from vats.judge.loans import read_loan
from vats.ledger.entries import Changes, Entry, LoanRow, timestamp
from vats.ledger.ledger import Ledger
from vats.rpc.capability import check_args
from vats.rpc.plain import to_json
from vats.views import AskView, KeptView

_ANSWER_CHARS = 200


@dataclass
class OwnersDrafts:
    _kept: KeptCalls
    _keys: Keys
    _revocations: Revocations
    _things: Things
    _path: CallPath
    _ledger: Ledger
    _clock: Callable[[], datetime]

    async def kept(self, after: str) -> Values:
        account = next((each for each in self._kept.accounts() if each > after), "")
        calls = self._kept.of(account) if account else []
        return {"calls": [asdict(self._view(call)) for call in calls], "next": account}

    async def checkKept(self, ids: list[str]) -> list[str]:
        states, failures = Scratch(self._ledger.state), []
        for id_ in ids:
            try:
                await self._make(id_, states)
                failures.append("")
            except CallError as error:
                failures.append(json.dumps(error.failure()))
        await self._ledger.change(Changes()).written()  # Any new objections.
        return failures

    async def applyKept(self, id_: str) -> str:
        answer = to_json(await self._make(id_, None))
        return answer if len(answer) <= _ANSWER_CHARS else f"{answer[:_ANSWER_CHARS]}…"

    async def discardKept(self, ids: list[str]) -> None:
        calls = [call for id_ in dict.fromkeys(ids) if (call := self._kept.get(id_))]
        changes = Changes(states=self._kept.removing(calls))
        for call in calls:
            row = self._ledger.lookups.loan_starting(call.loan)
            where = row.thing_id, row.thing or "", row.id, _label(row) or None
            entry = Entry("discard", timestamp(self._clock()), *where, method=call.method)
            changes.add(entry, json.dumps({"args": json.loads(call.args)}))
        await self._ledger.change(changes).written()

    async def _make(self, id_: str, rehearsal: RuleStates | None) -> Values:
        if (call := self._kept.get(id_)) is None:
            raise Failed("it has already been applied or discarded")
        if self._is_revoked(rows := self._rows(call)):
            raise Refused("key", "its loan has been revoked")
        key = await self._keys.restore(self._keys.token_of(rows))
        as_of = datetime.fromisoformat(call.time)
        key = replace(key, via=call.via, as_of=as_of, is_approved=True)
        interface = key.thing.interface
        try:
            args = arguments(method := interface.method(call.method), call.args)
            check_args(interface, method, args)
            if sorted(method.params.fields) != call.params:
                raise UsageError(f"{method.name}() has other parameters now")
        except (UsageError, ValueError) as error:
            raise Refused("schema", f"the thing has changed since it was kept: {error}") from None
        if rehearsal is None:  # Or it would leave the draft, and never be sent.
            await key.thing.queue.require_reachable()
        # Nobody is given the capabilities in its results, and there are none in its arguments.
        target = Target(
            key,
            None,
            wrap=lambda _, results: results,
            reverse=lambda _, capability: capability,
            rehearsal=rehearsal,
            applies=call,
        )
        return await self._path.make(target, method, args)

    def _line(self, loan: str) -> list[str]:
        """That loan, and each that has replaced it."""
        ids = [loan]
        while successor := self._ledger.state(f"next/{ids[-1]}").get("loan"):
            ids.append(successor)
        return ids

    def _rows(self, call: KeptCall) -> list[LoanRow]:
        """The loans that it would be made under, oldest first."""
        rows, id_ = list[LoanRow](), self._line(call.loan)[-1]
        while id_:
            rows.insert(0, self._ledger.lookups.loan_starting(id_))
            id_ = rows[0].parent or ""
        return rows

    def _is_revoked(self, rows: list[LoanRow]) -> bool:
        ids = [rows[0].root, *(row.id for row in rows)]
        is_removed = self._things.get(rows[0].thing_id) is None
        return is_removed or not self._revocations.revoked.isdisjoint(ids)

    def _view(self, call: KeptCall) -> KeptView:
        last = (rows := self._rows(call))[-1]
        loans = (read_loan(row.id, row.caveat.encode(), None) for row in rows)
        registrations = (as_registered(loan, self._ledger.state).registration for loan in loans)
        shown = AskView(
            call.id, last.thing or "", call.method, call.args, last.id, _label(last),
            timestamp(datetime.fromisoformat(call.time)), "", call.context,
            tuple(replace(each, always=False) for each in call.objections),
        )  # fmt: skip
        return KeptView(
            shown,
            order=call.order,
            draft=self._line(call.draft)[-1],
            loans=[*self._line(call.loan), *(id_ for r in rows[:-1] for id_ in self._line(r.id))],
            tasks=[task for each in registrations if each for task in each.tasks],
            asks=call.asks,
            revoked=self._is_revoked(rows),
            restored=call.restore != self._kept.last_restore(),
        )


def _label(row: LoanRow) -> str:
    return read_loan(row.id, row.caveat.encode(), None).to
