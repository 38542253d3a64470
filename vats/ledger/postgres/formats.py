"""The PostgreSQL store's formats. A new store is made by taking every step from the first."""

from vats.ledger.formats import FOR_GOOD, RARE

_TEXT = 'text COLLATE "C"'  # Ids and times are compared byte by byte.

STEPS = [
    f"""
    CREATE TABLE home (
        format integer NOT NULL, name text NOT NULL DEFAULT '',
        governor text NOT NULL DEFAULT '', commits bigint NOT NULL DEFAULT 0
    );
    INSERT INTO home (format) VALUES (0);
    CREATE TABLE entries (
        seq bigint PRIMARY KEY, time {_TEXT} NOT NULL, kind text NOT NULL,
        thing_id text NOT NULL, thing {_TEXT} NOT NULL, loan {_TEXT}, label text, tag text,
        method text, reads integer, verdict text, rule text, call bigint, outcome text, about text,
        body {_TEXT} NOT NULL, previous text NOT NULL, hash text NOT NULL
    );
    CREATE UNIQUE INDEX outcomes_by_call ON entries (call) WHERE call NOTNULL;
    CREATE INDEX rare_entries ON entries (kind) WHERE {RARE};
    CREATE INDEX entries_by_loan ON entries (loan, seq) WHERE loan NOTNULL;
    CREATE INDEX entries_by_thing ON entries (thing, seq);
    CREATE INDEX entries_by_time ON entries (time) INCLUDE (seq);
    CREATE INDEX refusals ON entries (seq) WHERE verdict = 'refused';
    CREATE INDEX journals ON entries (seq) WHERE about NOTNULL;
    CREATE TABLE bodies (
        number bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
        hash {_TEXT} PRIMARY KEY, body text NOT NULL, last bigint
    );
    CREATE TABLE loans (
        number bigint GENERATED ALWAYS AS IDENTITY UNIQUE, id {_TEXT} PRIMARY KEY, parent {_TEXT},
        thing_id text NOT NULL, caveat text NOT NULL, listed text NOT NULL, root text, thing text,
        origin {_TEXT}, seats text
    );
    CREATE INDEX loans_by_parent ON loans (parent);
    CREATE TABLE task_loans (task {_TEXT}, loan {_TEXT}, PRIMARY KEY (task, loan));
    CREATE TABLE states (id {_TEXT} PRIMARY KEY, state text NOT NULL);

    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'the ledger is append-only'; END $$;
    CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON entries
        EXECUTE FUNCTION refuse();
    CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON loans
        EXECUTE FUNCTION refuse();
    CREATE TRIGGER append_only BEFORE UPDATE OF hash, body OR TRUNCATE ON bodies
        EXECUTE FUNCTION refuse();
    CREATE TRIGGER never_pruned BEFORE UPDATE OR DELETE ON bodies
        FOR EACH ROW WHEN (old.last = {FOR_GOOD}) EXECUTE FUNCTION refuse();

    REVOKE ALL ON home, entries, bodies, loans, task_loans, states FROM PUBLIC, CURRENT_USER;
    GRANT SELECT, INSERT ON entries, bodies, loans, task_loans, states TO CURRENT_USER;
    GRANT SELECT, UPDATE ON home TO CURRENT_USER;
    GRANT UPDATE (state) ON states TO CURRENT_USER;
    GRANT UPDATE (last), DELETE ON bodies TO CURRENT_USER;
    """,
]
FORMAT = len(STEPS)
