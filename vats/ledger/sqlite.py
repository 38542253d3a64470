"""The SQLite store. All of our SQL is here."""

import json
import sqlite3
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import astuple, fields
from operator import attrgetter
from pathlib import Path
from typing import Any

from vats.ledger.entries import GENESIS, Changes, Entry, LoanRow, Query, StoreError
from vats.views import EntryView

FORMAT = 1
PAGE_ROWS = 1000
_PAGE_BYTES = 4 << 20
_LONGEST_BODY_SHOWN = 2 << 20  # A page has to fit in one message.

_SCHEMA = f"""
BEGIN;
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL,
    thing_id TEXT NOT NULL, thing TEXT NOT NULL, loan TEXT, label TEXT, tag TEXT,
    method TEXT, reads INTEGER, verdict TEXT, rule TEXT, call INTEGER, outcome TEXT,
    body TEXT NOT NULL, previous TEXT NOT NULL, hash TEXT NOT NULL
);
CREATE INDEX calls_by_loan ON entries (loan) WHERE kind = 'call';
CREATE UNIQUE INDEX outcomes_by_call ON entries (call) WHERE call IS NOT NULL;
CREATE TRIGGER entries_never_change BEFORE UPDATE ON entries
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER entries_never_go BEFORE DELETE ON entries
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TABLE bodies (hash TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE loans (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, parent TEXT, thing_id TEXT NOT NULL,
    caveat TEXT NOT NULL, listed TEXT NOT NULL, state TEXT, revoked INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX loans_by_parent ON loans (parent);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_COLUMNS = [each.name for each in fields(Entry)]
_ROW_OF = attrgetter(*_COLUMNS)
_APPEND = f"INSERT INTO entries ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
_LOANS = "SELECT id, parent, thing_id, caveat, listed FROM loans"
_FAMILY = """e.loan IN (
    WITH RECURSIVE family (id) AS (
        SELECT :loan UNION ALL SELECT loans.id FROM loans JOIN family ON loans.parent = family.id
    ) SELECT id FROM family)"""
_PAGE = """
SELECT e.seq, e.time, e.kind, e.loan, e.label, e.thing, e.method, e.reads, e.verdict, e.rule,
    asked.body, coalesce(o.outcome, e.outcome), answered.body
FROM entries e
LEFT JOIN bodies asked ON asked.hash = e.body
LEFT JOIN entries o ON o.call = e.seq AND o.seq <= :head
LEFT JOIN bodies answered ON answered.hash = o.body
WHERE e.seq > :since AND e.seq <= :last {} ORDER BY e.seq {} LIMIT :rows
"""


@contextmanager
def _guarded() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"the ledger's store failed: {error}") from None


class SqliteStore:
    """One connection. Any thread may use it, but only one at a time."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        with _guarded():
            if create:
                path.touch(mode=0o600)
            address = f"{path.absolute().as_uri()}?mode=rw"
            self._db = sqlite3.connect(
                address, timeout=2, isolation_level=None, check_same_thread=False, uri=True
            )
            # So that verify() reports a damaged row, and does not stop at it.
            self._db.text_factory = lambda data: data.decode(errors="surrogateescape")
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if create and found == 0:
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.executescript(_SCHEMA)
            elif found != FORMAT:
                raise StoreError(f"{path} has format {found}, and this version reads {FORMAT}")
            self._db.execute("PRAGMA fullfsync = ON")  # On macOS, fsync alone leaves a cache.

    def close(self) -> None:
        self._db.close()

    def write(self, changes: Changes, *, sync: bool) -> None:
        """All or nothing. Unsynced, it survives this process, and is synced with the next."""
        db = self._db
        with _guarded():
            db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.executemany("INSERT OR IGNORE INTO bodies VALUES (?, ?)", changes.bodies.items())
                db.executemany(_APPEND, map(_ROW_OF, changes.entries))
                for loan in changes.loans:
                    db.execute(
                        "INSERT INTO loans (id, parent, thing_id, caveat, listed)"
                        " VALUES (?, ?, ?, ?, ?)",
                        astuple(loan),
                    )
                for id_, state in changes.states.items():
                    db.execute("UPDATE loans SET state = ? WHERE id = ?", (state, id_))
                for id_ in changes.revoked:
                    db.execute("UPDATE loans SET revoked = 1 WHERE id = ?", (id_,))

    def _all(self, sql: str, *values: object) -> list[Any]:
        with _guarded():
            return self._db.execute(sql, values).fetchall()

    def head(self) -> tuple[int, str]:
        rows = self._all("SELECT seq, hash FROM entries ORDER BY seq DESC LIMIT 1")
        return rows[0] if rows else (0, GENESIS)

    def revoked(self) -> set[str]:
        return {id_ for (id_,) in self._all("SELECT id FROM loans WHERE revoked")}

    def state(self, loan: str) -> str | None:
        rows = self._all("SELECT state FROM loans WHERE id = ?", loan)
        return rows[0][0] if rows else None

    def loans_starting(self, prefix: str) -> list[LoanRow]:
        """At most two, which is enough to tell whether the prefix is unique."""
        rows = self._all(f"{_LOANS} WHERE id >= ? AND id < ? LIMIT 2", prefix, prefix + "g")
        return [LoanRow(*row) for row in rows]

    def loans_after(self, loan: str, count: int) -> list[LoanRow]:
        start = "coalesce((SELECT number FROM loans WHERE id = ?), 0)"
        rows = self._all(f"{_LOANS} WHERE number > {start} ORDER BY number LIMIT ?", loan, count)
        return [LoanRow(*row) for row in rows]

    def page(self, query: Query, head: int, running: Container[int] = ()) -> list[EntryView]:
        """The ledger as it stood at `head`. A call with no outcome is unknown, or `running`."""
        filters = {
            "e.kind = 'call'": not query.all_kinds,
            _FAMILY: query.loan,
            "e.thing_id = :thing_id": query.thing_id,
            "e.tag = :tag": query.tag,
            "e.thing = :thing": query.thing,
            "e.verdict = :verdict": query.verdict,
        }
        conditions = "".join(f" AND {each}" for each, wanted in filters.items() if wanted)
        sql = _PAGE.format(conditions, "DESC" if query.newest else "")
        bounds = {
            "since": min(
                query.since, head
            ),  # SQLite's integers are signed, and the wire's are not.
            "head": head,
            "last": min(head, query.before - 1) if query.before else head,
            "rows": min(query.newest or PAGE_ROWS, PAGE_ROWS),
        }
        views, size = [], 0
        with _guarded():
            rows = self._db.execute(sql, vars(query) | bounds)
            for row in rows:
                views.append(view := _view(row, running))
                if (size := size + len(view.args) + len(view.answer)) > _PAGE_BYTES:
                    break
            rows.close()
        return views

    def chain(self) -> Iterator[tuple[Entry, str | None]]:
        """Every entry with its body, without holding them all."""
        columns = ", ".join(f"e.{name}" for name in _COLUMNS)
        sql = f"SELECT {columns}, b.body FROM entries e LEFT JOIN bodies b ON b.hash = e.body"
        with _guarded():
            for *row, body in self._db.execute(f"{sql} ORDER BY e.seq"):
                yield Entry(*row), body


def _view(row: tuple[Any, ...], running: Container[int]) -> EntryView:
    values: list[Any] = ["" if value is None else value for value in row]
    seq, time, kind, loan, label, thing, method, reads, verdict, rule = values[:10]
    body, outcome, answer = values[10:]
    if kind == "call":
        parts = json.loads(body or "{}")
        body = json.dumps(parts.get("args"))
        if verdict == "refused":
            answer = json.dumps(parts.get("failure"))
        elif not outcome and seq not in running:
            outcome = "unknown"
    method, args = method.rpartition(".")[2], _shown(body)
    return EntryView(
        seq, time, kind, loan, label, thing, method, bool(reads), args, verdict, rule, outcome,
        _shown(answer),
    )  # fmt: skip


def _shown(body: str) -> str:
    return body if len(body) <= _LONGEST_BODY_SHOWN else json.dumps({"bytesOmitted": len(body)})
