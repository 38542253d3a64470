PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE things (name TEXT PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO "things" VALUES('a17fbd0f05157d8b/cutter','"capnp://insecure@yard.sock/AgIqYmFyZTp5YXJkLzIwMDQ1ZWY0YTVmOWE3YzkvY3V0dGVyLzUzZDdjYjc0AAAGIHDVX-hPbxCmvwNiCOb5R4CI8_iLGA6oZpr1PnUmY_tn"');
COMMIT;
PRAGMA user_version = 1;
