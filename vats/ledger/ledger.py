"""Group commit: whatever is appended while one batch is being written forms the next.

Rule state lives here too, because it must change in the same transaction as the entry that
accounts for it. Memory runs ahead of the disk by the batches in flight. If one fails, so does
the one behind it, which was judged on its state; then memory is read again from the store.
"""

import functools
import json
import logging
import time
from collections.abc import Callable
from typing import Any, NoReturn

import trio

from vats.ledger.entries import Changes, Entry, LoanRow, Query, StoreError, sha256
from vats.ledger.sqlite import SqliteStore
from vats.tasks import Pulse
from vats.views import EntryView

log = logging.getLogger(__name__)

_CACHED_STATES = 10_000
# A store that answers sooner than this is written to in place: a thread would cost more.
_QUICK_SECONDS = 0.002


class Batch:
    def __init__(self) -> None:
        self.changes = Changes()
        self.sync = False
        self.done = trio.Event()
        self.error: str | None = None

    async def written(self) -> None:
        """Raises StoreError if it was not."""
        await self.done.wait()
        if self.error is not None:
            raise StoreError(self.error)


class Ledger:
    def __init__(self, open_store: Callable[[], SqliteStore]) -> None:
        # A connection each for the writing thread, for long reads, and for look-ups by id.
        self._writer, self._pager, self.lookups = open_store(), open_store(), open_store()
        self._one_page_at_a_time = trio.CapacityLimiter(1)
        self.head, self._head_hash = self._writer.head()
        self._head_in_doubt = False
        self._write_seconds = 0.0  # A moving average.
        self._next = Batch()
        self._last_appended_to: Batch | None = None
        self._grew = Pulse()
        self._appended = trio.Event()
        self._states: dict[str, list[dict[str, Any]]] = {}
        self._unlisted: dict[str, Batch] = {}
        self._running: set[int] = set()

    def append(self, entry: Entry, body: str, *, sync: bool = True) -> Batch:
        """Queue an entry, which has its `seq` once the batch is written.

        Whatever else is changed before the next `await` goes in the same transaction.
        """
        batch = self._last_appended_to = self._next
        entry.body = sha256(body)
        batch.changes.entries.append(entry)
        batch.changes.bodies[entry.body] = body
        batch.sync |= sync
        self._appended.set()
        return batch

    def states(self, loan: str, rules: int) -> list[dict[str, Any]]:
        """The state of each of a loan's rules. Never change it in place."""
        if loan not in self._states:
            stored = self.lookups.state(loan)
            self._states[loan] = json.loads(stored) if stored else [{}] * rules
        return self._states[loan]

    def set_states(self, loan: str, states: list[dict[str, Any]]) -> None:
        self._next.changes.states[loan] = json.dumps(states)
        self._states[loan] = states
        self._appended.set()

    def list_loan(self, loan: LoanRow, entry: Entry) -> Batch | None:
        """Record a loan, unless it is known. Gives the batch to wait for, if there is one."""
        if loan.id not in self._unlisted and not self.lookups.loans_starting(loan.id):
            self._next.changes.loans.append(loan)
            self._unlisted[loan.id] = self.append(entry, json.dumps({"caveat": loan.caveat}))
        return self._unlisted.get(loan.id)

    def revoke(self, entry: Entry) -> Batch:
        assert entry.loan is not None
        self._next.changes.revoked.append(entry.loan)
        return self.append(entry, "{}")

    async def flushed(self) -> None:
        """Wait until all that has been appended is written, or has failed to be."""
        if self._last_appended_to is not None:
            await self._last_appended_to.done.wait()

    async def grown_past(self, seq: int) -> None:
        while self.head <= seq:
            await self._grew.wait()

    async def page(self, query: Query) -> list[EntryView]:
        read = functools.partial(self._pager.page, query, self.head, frozenset(self._running))
        return await trio.to_thread.run_sync(read, limiter=self._one_page_at_a_time)

    async def keep_writing(self) -> NoReturn:
        while True:
            await self._appended.wait()
            batch = self._take_batch()
            try:
                if self._write_seconds < _QUICK_SECONDS:
                    head = self._write(batch)
                else:
                    head = await trio.to_thread.run_sync(self._write, batch)
            except StoreError as error:
                if not self._head_in_doubt:
                    log.error("%s; calls are refused until it works again", error)
                self._head_in_doubt = True
                self._finish(batch, str(error))
                self._finish(self._take_batch(), str(error))
                self._states.clear()
            else:
                (self.head, self._head_hash), self._head_in_doubt = head, False
                self._finish(batch, None)
                self._grew.send()
                if len(self._states) > _CACHED_STATES:
                    self._states = {id_: self._states[id_] for id_ in self._next.changes.states}

    def _take_batch(self) -> Batch:
        batch, self._next, self._appended = self._next, Batch(), trio.Event()
        return batch

    def _write(self, batch: Batch) -> tuple[int, str]:
        # A commit that reported failure may have landed all the same.
        seq, previous = self._writer.head() if self._head_in_doubt else (self.head, self._head_hash)
        for entry in batch.changes.entries:
            entry.seq, entry.previous = (seq := seq + 1), previous
            entry.hash = previous = entry.digest()
        began = time.perf_counter()
        try:
            self._writer.write(batch.changes, sync=batch.sync)
        finally:
            self._write_seconds += (time.perf_counter() - began - self._write_seconds) / 16
        return seq, previous

    def _finish(self, batch: Batch, error: str | None) -> None:
        for loan in batch.changes.loans:
            del self._unlisted[loan.id]
        for entry in batch.changes.entries:
            if entry.call is not None:
                self._running.discard(entry.call)
            elif entry.verdict == "allowed" and error is None:
                self._running.add(entry.seq)
        batch.error = error
        batch.done.set()
