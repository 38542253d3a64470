"""The SQLite store."""

import json
import os
import re
import sqlite3
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, fields
from operator import attrgetter
from pathlib import Path
from typing import Any

from vats.errors import Failed
from vats.ledger.entries import (
    GENESIS,
    KEPT_KINDS,
    Changes,
    Entry,
    LoanRow,
    NoRoom,
    Query,
    StoreError,
)
from vats.ledger.formats import DISGUISES, FOR_GOOD, FORMAT, RARE, STEPS
from vats.ledger.pages import page_sql, view_of
from vats.views import EntryView

_PAGE_BYTES = 4 << 20
_BODIES_A_SWEEP = 200


def _insert(table: str, columns: list[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


_COLUMNS = [each.name for each in fields(Entry)]
_LOAN_COLUMNS = [each.name for each in fields(LoanRow)]
_ROW_OF = attrgetter(*_COLUMNS)
_APPEND, _LIST = _insert("entries", _COLUMNS), _insert("loans", _LOAN_COLUMNS)
_KEEP_BODY = """
INSERT INTO bodies VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET last = excluded.last
WHERE excluded.last > last"""
_KEEP_STATE = "INSERT INTO states VALUES (?, ?) ON CONFLICT DO UPDATE SET state = excluded.state"
_LOANS = f"SELECT {', '.join(_LOAN_COLUMNS)} FROM loans"
_WITH_BODIES = f"""
SELECT {", ".join(f"e.{name}" for name in _COLUMNS)}, b.body
FROM entries e LEFT JOIN bodies b ON b.hash = e.body"""


@contextmanager
def _guarded() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        kind = NoRoom if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR) else StoreError
        raise kind(f"the ledger's store failed: {error}") from None


class SqliteStore:
    """One connection. Any thread may use it, but only one at a time."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        """With `create`, which is for the governor, an old store is also brought up to date."""
        self._path = path
        with _guarded():
            if create:
                path.touch(mode=0o600)
            address = f"{path.absolute().as_uri()}?mode=rw"
            self._db = db = sqlite3.connect(
                address, timeout=2, isolation_level=None, check_same_thread=False, uri=True
            )
            # So that verify() reports a damaged row, and does not stop at it.
            db.text_factory = lambda data: data.decode(errors="surrogateescape")
            db.execute("PRAGMA fullfsync = ON")  # On macOS, fsync alone leaves a cache.
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if create and found == 0:
                db.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")
            if create and 0 <= found < FORMAT:
                steps = "".join(STEPS[found:])
                db.executescript(f"BEGIN; {steps} PRAGMA user_version = {FORMAT}; COMMIT")
            elif found in DISGUISES:
                db.executescript(DISGUISES[found])
            elif found != FORMAT:
                raise StoreError(f"{path} has format {found}, and this version reads {FORMAT}")

    def close(self) -> None:
        self._db.close()

    def write(self, changes: Changes, *, sync: bool) -> None:
        """All or nothing. Unsynced, it survives this process, and is synced with the next."""
        db = self._db
        bodies = (
            (e.body, changes.bodies[e.body], FOR_GOOD if e.kind in KEPT_KINDS else e.seq)
            for e in changes.entries
        )
        with _guarded():
            db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.executemany(_KEEP_BODY, bodies)
                db.executemany(_APPEND, map(_ROW_OF, changes.entries))
                for loan in changes.loans:
                    db.execute(_LIST, astuple(loan))
                for pair in changes.task_loans:
                    db.execute("INSERT OR IGNORE INTO task_loans VALUES (?, ?)", pair)
                for id_, state in changes.states.items():
                    db.execute(_KEEP_STATE, (id_, json.dumps(state)))

    def sweep(self, through: int, after: int) -> tuple[int, int | None]:
        """Delete a few of the bodies that no entry past `through` holds, so that no call waits
        long. Gives how many, and the `after` to go on with, unless that was all."""
        few = "SELECT rowid FROM bodies WHERE rowid > ? ORDER BY rowid LIMIT ?"
        ((upto,),) = self._all(f"SELECT max(rowid) FROM ({few})", after, _BODIES_A_SWEEP)
        with _guarded():
            self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
            old = "DELETE FROM bodies WHERE rowid > ? AND rowid <= ? AND last <= ?"
            count = self._db.execute(old, (after, upto, through)).rowcount
            self._db.executescript("PRAGMA incremental_vacuum")
            if upto is None:  # The log has copies. A long reader may keep it for a while yet.
                self._db.executescript(
                    "PRAGMA busy_timeout = 100; PRAGMA wal_checkpoint(TRUNCATE);"
                    " PRAGMA busy_timeout = 2000"
                )
        return count, upto

    def _all(self, sql: str, *values: object) -> list[Any]:
        with _guarded():
            return self._db.execute(sql, values).fetchall()

    def head(self) -> tuple[int, str]:
        rows = self._all("SELECT seq, hash FROM entries ORDER BY seq DESC LIMIT 1")
        return rows[0] if rows else (0, GENESIS)

    def synced_head(self) -> tuple[int, str]:
        """One that a power cut cannot take back."""
        head, log = self.head(), Path(f"{self._path}-wal")
        with _guarded(), suppress(FileNotFoundError), log.open("rb") as file:
            os.fsync(file)
        return head

    def last_before(self, time: str) -> int:
        """The last entry of those that all came before `time`, however the clock has been set."""
        head = self.head()[0]
        ((first,),) = self._all("SELECT min(+seq) FROM entries WHERE time >= ?", time)
        return head if first is None else min(head, int(first) - 1)

    def pruned(self) -> int:
        """The last entry whose body may have been pruned, by the ledger's own account."""
        through = "iif(json_valid(b.body), json_extract(b.body, '$.through'), 0)"
        prunings = f"entries e JOIN bodies b ON b.hash = e.body WHERE {RARE} AND kind = 'prune'"
        sql = f"SELECT max(min(e.seq, CAST({through} AS INTEGER))) FROM {prunings}"
        return int(self._all(sql)[0][0] or 0)

    def names(self, kind: str) -> list[str]:
        """Of every `thing`, or every `task`, that there has been."""
        name = "thing" if kind == "thing" else "label"
        rows = self._all(f"SELECT DISTINCT {name} FROM entries WHERE {RARE} AND kind = ?", kind)
        return [each for (each,) in rows]

    def state(self, id_: str) -> dict[str, Any]:
        rows = self._all("SELECT state FROM states WHERE id = ?", id_)
        return json.loads(rows[0][0]) if rows else {}

    def states_under(self, folder: str) -> dict[str, dict[str, Any]]:
        """Those whose id is `folder/NAME`, by name."""
        sql = "SELECT id, state FROM states WHERE id >= ? AND id < ?"
        rows = self._all(sql, f"{folder}/", f"{folder}0")  # In ASCII, 0 follows the slash.
        return {id_.partition("/")[2]: json.loads(state) for id_, state in rows}

    def loan(self, id_: str) -> LoanRow | None:
        rows = self._all(f"{_LOANS} WHERE id = ?", id_)
        return LoanRow(*rows[0]) if rows else None

    def loan_starting(self, prefix: str) -> LoanRow:
        if not re.fullmatch(r"[0-9a-f]{1,64}", prefix):
            raise Failed("a loan's id is made of hex digits")
        match self._all(f"{_LOANS} WHERE id >= ? AND id < ? LIMIT 2", prefix, prefix + "g"):
            case [row]:
                return LoanRow(*row)
            case []:
                raise Failed(f"no loan's id starts with {prefix}; `fence loans` lists them")
        raise Failed(f"more than one loan's id starts with {prefix}; give more of it")

    def loans_after(self, loan: str, count: int) -> list[LoanRow]:
        start = "coalesce((SELECT number FROM loans WHERE id = ?), 0)"
        rows = self._all(f"{_LOANS} WHERE number > {start} ORDER BY number LIMIT ?", loan, count)
        return [LoanRow(*row) for row in rows]

    def page(self, query: Query, head: int, running: Container[int] = ()) -> list[EntryView]:
        """The ledger as it stood at `head`. A call with no outcome is unknown, or `running`."""
        views, size = [], 0
        with _guarded():
            rows = self._db.execute(*page_sql(query, head))
            for row in rows:
                views.append(view := view_of(row, running))
                if (size := size + len(view.args) + len(view.answer)) > _PAGE_BYTES:
                    break
            rows.close()
        return views

    def whole(self, seq: int) -> list[tuple[Entry, str | None]]:
        """An entry with its body; and then, for a call, its outcome."""
        seq = min(seq, FOR_GOOD)
        rows = self._all(f"{_WITH_BODIES} WHERE e.seq = ? OR e.call = ? ORDER BY e.seq", seq, seq)
        return [(Entry(*row), body) for *row, body in rows]

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Reads inside the block see the store as it stood at the first of them."""
        with _guarded(), self._db:
            self._db.execute("BEGIN")
            yield

    def chain(self) -> Iterator[tuple[Entry, str | None]]:
        """Every entry with its body, without holding them all."""
        with _guarded():
            for *row, body in self._db.execute(f"{_WITH_BODIES} ORDER BY e.seq"):
                yield Entry(*row), body
