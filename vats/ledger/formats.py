"""The SQLite store's formats. A new store is made by taking every step from the first."""

from vats.ledger.entries import KEPT_KINDS

FOR_GOOD = 2**63 - 1  # As `bodies.last`: no pruning reaches it.
RARE = "kind IN ('thing', 'task', 'prune')"  # A query has to say just this to use their index.

STEPS = [
    """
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
    """,
    f"""
    CREATE TABLE states (id TEXT PRIMARY KEY, state TEXT NOT NULL) WITHOUT ROWID;
    INSERT INTO states
        SELECT loans.id || ':' || rule.key, rule.value FROM loans, json_each(loans.state) rule
        UNION ALL SELECT 'revoked/' || id, '{{}}' FROM loans WHERE revoked;
    ALTER TABLE loans DROP COLUMN state;
    ALTER TABLE loans DROP COLUMN revoked;
    ALTER TABLE loans ADD COLUMN root TEXT;
    ALTER TABLE loans ADD COLUMN thing TEXT;
    ALTER TABLE loans ADD COLUMN origin TEXT;
    ALTER TABLE loans ADD COLUMN seats TEXT;
    UPDATE loans SET root = 'thing:' || thing_id;
    UPDATE loans SET thing = e.thing FROM entries e WHERE e.kind = 'loan' AND e.loan = loans.id;
    CREATE TABLE task_loans (task TEXT, loan TEXT, PRIMARY KEY (task, loan)) WITHOUT ROWID;
    ALTER TABLE entries ADD COLUMN about TEXT;
    CREATE INDEX rare_entries ON entries (kind) WHERE {RARE};
    DROP INDEX calls_by_loan;
    CREATE INDEX entries_by_loan ON entries (loan) WHERE loan NOTNULL;
    CREATE INDEX entries_by_thing ON entries (thing);
    CREATE INDEX entries_by_time ON entries (time);
    CREATE INDEX refusals ON entries (verdict) WHERE verdict = 'refused';
    CREATE INDEX journals ON entries (seq) WHERE about NOTNULL;
    ALTER TABLE bodies ADD COLUMN last INTEGER;
    UPDATE bodies SET last = used.last FROM (
        SELECT body, max(iif(kind IN {KEPT_KINDS}, {FOR_GOOD}, seq)) last FROM entries GROUP BY body
    ) used WHERE used.body = bodies.hash;
    """,
    """
    CREATE TABLE recent (
        seq INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL,
        thing_id TEXT NOT NULL, thing TEXT NOT NULL, loan TEXT, label TEXT, tag TEXT,
        method TEXT, reads INTEGER, verdict TEXT, rule TEXT, call INTEGER, outcome TEXT,
        body TEXT NOT NULL, previous TEXT NOT NULL, hash TEXT NOT NULL, about TEXT,
        content TEXT NOT NULL
    );
    CREATE TRIGGER recent_can_be_filed BEFORE INSERT ON recent
        WHEN coalesce(new.call, new.seq) <= (SELECT max(seq) FROM entries)
            OR EXISTS (SELECT 1 FROM recent WHERE seq > new.call AND call = new.call)
        BEGIN SELECT RAISE(ABORT, 'that entry could not be filed'); END;
    CREATE TRIGGER recent_never_change BEFORE UPDATE ON recent
        BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
    CREATE TRIGGER recent_go_once_filed BEFORE DELETE ON recent
        WHEN NOT EXISTS (SELECT 1 FROM entries WHERE seq = old.seq AND hash = old.hash)
        BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
    """,
]
FORMAT = len(STEPS)

# Only the governor changes the store. For other readers, these make an old one look new.
_NONE_RECENT = "CREATE TEMP VIEW recent AS SELECT *, NULL content FROM entries WHERE false;"
DISGUISES = {
    1: f"""
    CREATE TEMP VIEW entries AS SELECT *, NULL about FROM main.entries;
    CREATE TEMP VIEW loans AS
        SELECT *, NULL root, NULL thing, NULL origin, NULL seats FROM main.loans;
    CREATE TEMP TABLE task_loans (task, loan);
    {_NONE_RECENT}
    """,
    2: _NONE_RECENT,
}
