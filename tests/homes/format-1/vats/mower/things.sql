PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE things (name TEXT PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO "things" VALUES('6f9d2a8235fa949f/cutter','"capnp://insecure@yard.sock/AgIqYmFyZTp5YXJkL2JkMTc5NDQ3OTNkN2I2YTcvY3V0dGVyLzRlM2FjNDkyAAAGIGc-XGyehXgyeqjcSo-gnOSKRMfmKuwix0nKmqmbPcti"');
INSERT INTO "things" VALUES('6f9d2a8235fa949f','{"x": 20, "y": 18, "heading": "north", "running": true}');
COMMIT;
PRAGMA user_version = 1;
