"""SQLite's short cut for calls that come one at a time.

A commit costs by the page. A row in `entries` touches one for itself, one for each index and one
for its body; a row in `recent` has its body with it and no index. So a lone call or outcome goes
there, and is filed later with many others, in one transaction. It is in the ledger from the first:
readers read both tables, and all that is recent comes after all that is filed.
"""

import sqlite3
from operator import attrgetter

from vats.ledger.entries import Changes
from vats.ledger.formats import FOR_GOOD
from vats.ledger.store import TABLES

# Small, since readers scan it, and a revocation on a full disk has to file it first.
_ROOM_BYTES = 96 << 10
_ROW_BYTES, _LARGEST_BODY_BYTES, _MOST_AT_ONCE = 512, 16 << 10, 4

_COLUMNS, _ROW_OF = ", ".join(TABLES["entries"]), attrgetter(*TABLES["entries"])
_ADD = f"INSERT INTO recent ({_COLUMNS}, content) VALUES ({'?, ' * len(TABLES['entries'])}?)"
_BODIES = "SELECT body hash, content body, max(seq) last FROM recent GROUP BY recent.body"
_FILE = (
    f"INSERT INTO bodies {_BODIES} ON CONFLICT DO UPDATE SET last = max(last, excluded.last)",
    f"INSERT INTO entries ({_COLUMNS}) SELECT {_COLUMNS} FROM recent ORDER BY seq",
    "DELETE FROM recent",
)
BODIES_AS_IF_FILED = f"""
WITH new AS ({_BODIES})
SELECT hash, b.body, max(b.last, coalesce(new.last, 0)) FROM bodies b LEFT JOIN new USING (hash)
UNION ALL SELECT * FROM new WHERE hash NOT IN (SELECT hash FROM bodies)"""


class Recent:
    """The writer's account of the table. A new one knows nothing, and so files before it adds."""

    def __init__(self) -> None:
        self._room, self._last, self._filed_through = 0, FOR_GOOD, FOR_GOOD

    @property
    def is_empty(self) -> bool:
        return self._room == _ROOM_BYTES

    def take(self, db: sqlite3.Connection, changes: Changes) -> bool:
        """Add the entries, if they belong here. Otherwise file what is here, to go before them."""
        if not self._belong(changes):
            self.file(db)
            self._last = self._filed_through = changes.entries[-1].seq
            return False
        for entry in changes.entries:
            db.execute(_ADD, (*_ROW_OF(entry), body := changes.bodies[entry.body]))
            self._room, self._last = self._room - _ROW_BYTES - len(body), entry.seq
        return True

    def file(self, db: sqlite3.Connection) -> None:
        if not self.is_empty:
            for statement in _FILE:
                db.execute(statement)
            self._room, self._filed_through = _ROOM_BYTES, self._last

    def _belong(self, changes: Changes) -> bool:
        for entry in changes.entries:
            # An outcome goes where its call is, so that each table can be read by itself.
            call = entry.seq if entry.kind == "call" else entry.call
            if call is None or call <= self._filed_through or self._room <= 0:
                return False
            if len(changes.bodies[entry.body]) > _LARGEST_BODY_BYTES:
                return False
        return len(changes.entries) <= _MOST_AT_ONCE
