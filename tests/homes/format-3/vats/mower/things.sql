PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE things (name TEXT PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO "things" VALUES('d06c2ceb65a262ab/cutter','"capnp://insecure@yard.sock/AgIqYmFyZTp5YXJkL2U4NWUwZjQwMDJhMDM5YTUvY3V0dGVyLzRmODUyYjljAAAGIOZOds8DQodiUo_8Ef-XFjjm10f7-126KUh_lPxZfrED"');
INSERT INTO "things" VALUES('d06c2ceb65a262ab','{"x": 20, "y": 19, "heading": "north", "running": true}');
COMMIT;
PRAGMA user_version = 1;
