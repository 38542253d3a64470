PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE things (name TEXT PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO "things" VALUES('20045ef4a5f9a7c9','"0"');
INSERT INTO "things" VALUES('20045ef4a5f9a7c9/mowers','{"53d7cb74": {"x": 20, "y": 20, "heading": "north", "running": false, "odometer": {"x": 20, "y": 20}, "mark": "16f6c97ed166f33fbe8ff78ac8f3c92b33e0281ad27c86a5599164090c180c1a"}}');
COMMIT;
PRAGMA user_version = 1;
