"""SQLite's short cut for calls that come one at a time.

A commit costs by the page. A row in `entries` touches one for itself, one for each index and one
for its body; a row in `recent` has its body with it and no index. So a lone call or outcome goes
there, and is filed later with many others, in one transaction. It is in the ledger from the first:
readers read both tables, and all that is recent comes after all that is filed.
"""

import sqlite3

from vats.ledger.entries import Changes
from vats.ledger.store import ENTRY_COLUMNS, TABLES, entry_row

# Little, since readers scan it, and a revocation on a full disk has to file it out of the reserve.
# That can take a few pages for each row, so there are 64 at most.
_ROOM_BYTES, _ROW_BYTES = 96 << 10, 1536
_LARGEST_BODY_BYTES, _MOST_AT_ONCE = 16 << 10, 4

_ADD = f"INSERT INTO recent ({ENTRY_COLUMNS}, content) VALUES ({'?, ' * len(TABLES['entries'])}?)"
_BODIES = "SELECT body hash, content body, max(seq) last FROM recent GROUP BY recent.body"
_FILE = (
    f"INSERT INTO bodies {_BODIES} ON CONFLICT DO UPDATE SET last = max(last, excluded.last)",
    f"INSERT INTO entries ({ENTRY_COLUMNS}) SELECT {ENTRY_COLUMNS} FROM recent ORDER BY seq",
    "DELETE FROM recent",
)
MISPLACED = """
SELECT min(seq) FROM recent WHERE min(seq, coalesce(call, seq)) <= (SELECT max(seq) FROM entries)"""
BODIES_AS_IF_FILED = f"""
WITH new AS ({_BODIES})
SELECT hash, b.body, max(b.last, coalesce(new.last, 0)) FROM bodies b LEFT JOIN new USING (hash)
UNION ALL SELECT * FROM new WHERE hash NOT IN (SELECT hash FROM bodies)"""


def has_rows(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM recent LIMIT 1").fetchall())


class Recent:
    """The writer's account of the table. A new one knows nothing, and so has room for nothing."""

    def __init__(self) -> None:
        self._room = self._filed_through = 0

    def suits(self, changes: Changes) -> bool:
        for entry in changes.entries:
            # An outcome goes where its call is, so that each table can be read by itself.
            call = entry.seq if entry.kind == "call" else entry.call
            if call is None or call <= self._filed_through or self._room <= 0:
                return False
            if len(changes.bodies[entry.body]) > _LARGEST_BODY_BYTES:
                return False
        return len(changes.entries) <= _MOST_AT_ONCE

    def add(self, db: sqlite3.Connection, changes: Changes) -> None:
        for entry in changes.entries:
            db.execute(_ADD, (*entry_row(entry), body := changes.bodies[entry.body]))
            self._room -= _ROW_BYTES + len(body)

    def file(self, db: sqlite3.Connection, head: int) -> None:
        """`head` is the last entry that will be in `entries` when the transaction ends."""
        if has_rows(db):
            for statement in _FILE:
                db.execute(statement)
        self._room, self._filed_through = _ROOM_BYTES, head
