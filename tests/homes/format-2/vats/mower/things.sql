PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE things (name TEXT PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO "things" VALUES('d8af7467756e022e/cutter','"capnp://insecure@yard.sock/AgIqYmFyZTp5YXJkLzUyMzIzZWRjZDk2ZmQyYjIvY3V0dGVyLzRlZmQ2ZmQ0AAAGILB5juuLcjPVW9P_CJFh4LqwncFV6C9WD-KAy0jcpV-t"');
INSERT INTO "things" VALUES('d8af7467756e022e','{"x": 20, "y": 19, "heading": "north", "running": true}');
COMMIT;
PRAGMA user_version = 1;
