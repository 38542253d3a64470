PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE bodies (hash TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "bodies" VALUES('162f7e5a8ee60dca8a0ae49f9f085d8b627b744d09bd4f235eb63de2674e2cf3','{"interface": "Yard"}');
INSERT INTO "bodies" VALUES('5d6e77058b32bdacf27d5892110387984fa40906ab6995bddebd272b608ad1fa','{"interface": "Mower"}');
INSERT INTO "bodies" VALUES('ca8f08f89ffce31ab858389d10d4f748b858b8a25b5951c2ff2d41004048a60f','{"caveat": "{\"to\":\"neighbor\",\"salt\":\"JInPDnyJ7gyC\",\"rules\":[{\"rule\":\"within\",\"cells\":3},{\"rule\":\"max_calls\",\"calls\":5},{\"rule\":\"until\",\"time\":\"2999-01-01T00:00:00Z\"}]}"}');
INSERT INTO "bodies" VALUES('b32ce6a36c96668fb04cd22d75c99f99fa37b155b6ba3d08c6ada4edfda0d357','{"caveat": "{\"salt\":\"TYbmIakbFZiI\",\"rules\":[]}"}');
INSERT INTO "bodies" VALUES('44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a','{}');
INSERT INTO "bodies" VALUES('f697679f3bbb7e5faf7acc641fbfb4becf394548ab5b8754e92e54eda42748d1','{"args": {}, "looks": [{"rule": "within", "method": "where", "args": {}, "results": {"pose": {"x": 20, "y": 20, "heading": "north", "running": false, "odometer": {"x": 20, "y": 20}}}}]}');
INSERT INTO "bodies" VALUES('e0ded8d5f4f0fc7a8ceb580c260b53c421750f9ce3c150dc587ba6c371b38cd9','{"mower": {"interface": "Mower"}}');
INSERT INTO "bodies" VALUES('a592179cb2c7cd1c9825860630fdc7d17adc93b04531c78fa3c420d2a4b4a8b7','{"args": {"cells": 2}, "looks": [{"rule": "within", "method": "where", "args": {}, "results": {"pose": {"x": 20, "y": 20, "heading": "north", "running": true, "odometer": {"x": 20, "y": 20}}}}]}');
INSERT INTO "bodies" VALUES('c61f0a97ae7f93b65de1323432df36938ed4216bd76988ddd825457e28cfc6c9','{"args": {"cells": 2}, "looks": [{"rule": "within", "method": "where", "args": {}, "results": {"pose": {"x": 20, "y": 18, "heading": "north", "running": true, "odometer": {"x": 20, "y": 18}}}}], "failure": {"success": false, "source": "governance", "guard": "within", "correction": "fence: 3 cells from start", "error": "fence: 3 cells from start"}}');
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL,
    thing_id TEXT NOT NULL, thing TEXT NOT NULL, loan TEXT, label TEXT, tag TEXT,
    method TEXT, reads INTEGER, verdict TEXT, rule TEXT, call INTEGER, outcome TEXT,
    body TEXT NOT NULL, previous TEXT NOT NULL, hash TEXT NOT NULL
);
INSERT INTO "entries" VALUES(1,'2026-12-25T22:34:03.011Z','thing','a9e02a1df228f5d2','yard',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'162f7e5a8ee60dca8a0ae49f9f085d8b627b744d09bd4f235eb63de2674e2cf3','0000000000000000000000000000000000000000000000000000000000000000','31ca5bbccfeda86f7ada1f34f85fefe298348ab7e565b6a8ecd6cf223acee712');
INSERT INTO "entries" VALUES(2,'2026-12-25T22:34:03.065Z','thing','7530dba4c23d18a0','mower',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'5d6e77058b32bdacf27d5892110387984fa40906ab6995bddebd272b608ad1fa','31ca5bbccfeda86f7ada1f34f85fefe298348ab7e565b6a8ecd6cf223acee712','94a92e83941c8bfc483e564d7a2d54e1cfba5306cf1f2c1477e73d5c2119379d');
INSERT INTO "entries" VALUES(3,'2026-12-25T22:34:04.122Z','loan','7530dba4c23d18a0','mower','fb6b915cedd0ec107c9ff9c2665ecb610c998062ca114a9ca2763a72f1fbe0b0','neighbor',NULL,NULL,NULL,NULL,NULL,NULL,NULL,'ca8f08f89ffce31ab858389d10d4f748b858b8a25b5951c2ff2d41004048a60f','94a92e83941c8bfc483e564d7a2d54e1cfba5306cf1f2c1477e73d5c2119379d','421a79cf006472536b3c44714982ebebd2bc00a405f907518aec44eb022f98a3');
INSERT INTO "entries" VALUES(4,'2026-12-25T22:34:05.055Z','loan','7530dba4c23d18a0','mower','2c9981fcfcb99047b774d169f908a77a95f67e89ed1ada7e3f4537683ec1b496',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'b32ce6a36c96668fb04cd22d75c99f99fa37b155b6ba3d08c6ada4edfda0d357','421a79cf006472536b3c44714982ebebd2bc00a405f907518aec44eb022f98a3','ad210c24f789b094661746e9355d54aa0ed61eb67edccade8b08cf29f86051d2');
INSERT INTO "entries" VALUES(5,'2026-12-25T22:34:05.727Z','revocation','7530dba4c23d18a0','mower','2c9981fcfcb99047b774d169f908a77a95f67e89ed1ada7e3f4537683ec1b496',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a','ad210c24f789b094661746e9355d54aa0ed61eb67edccade8b08cf29f86051d2','e302b7c13f8936a04d658dc5c9bbf340cf28bb7542616916b5e5ba4c74bc4a83');
INSERT INTO "entries" VALUES(6,'2026-12-25T22:34:06.271Z','call','7530dba4c23d18a0','mower','fb6b915cedd0ec107c9ff9c2665ecb610c998062ca114a9ca2763a72f1fbe0b0','neighbor',NULL,'Mower.start',0,'allowed',NULL,NULL,NULL,'f697679f3bbb7e5faf7acc641fbfb4becf394548ab5b8754e92e54eda42748d1','e302b7c13f8936a04d658dc5c9bbf340cf28bb7542616916b5e5ba4c74bc4a83','a9602435feaec608de2cb0e17b5c4e35b1e23de2cd33b0bb68621be685a89b3e');
INSERT INTO "entries" VALUES(7,'2026-12-25T22:34:06.284Z','outcome','7530dba4c23d18a0','mower','fb6b915cedd0ec107c9ff9c2665ecb610c998062ca114a9ca2763a72f1fbe0b0','neighbor',NULL,NULL,NULL,NULL,NULL,6,'ok','e0ded8d5f4f0fc7a8ceb580c260b53c421750f9ce3c150dc587ba6c371b38cd9','a9602435feaec608de2cb0e17b5c4e35b1e23de2cd33b0bb68621be685a89b3e','73d43d31304e2ee79ad33eb3405173dfaaff0da6188d93f0f2f803d57d37b41e');
INSERT INTO "entries" VALUES(8,'2026-12-25T22:34:06.289Z','call','7530dba4c23d18a0','mower','fb6b915cedd0ec107c9ff9c2665ecb610c998062ca114a9ca2763a72f1fbe0b0','neighbor',NULL,'Mower.push',0,'allowed',NULL,NULL,NULL,'a592179cb2c7cd1c9825860630fdc7d17adc93b04531c78fa3c420d2a4b4a8b7','73d43d31304e2ee79ad33eb3405173dfaaff0da6188d93f0f2f803d57d37b41e','07be97eb1401d485dea790220781ac7c2c09637cced77e469c4295151dc4e279');
INSERT INTO "entries" VALUES(9,'2026-12-25T22:34:06.297Z','outcome','7530dba4c23d18a0','mower','fb6b915cedd0ec107c9ff9c2665ecb610c998062ca114a9ca2763a72f1fbe0b0','neighbor',NULL,NULL,NULL,NULL,NULL,8,'ok','e0ded8d5f4f0fc7a8ceb580c260b53c421750f9ce3c150dc587ba6c371b38cd9','07be97eb1401d485dea790220781ac7c2c09637cced77e469c4295151dc4e279','aee3e719c12aae116d9ac6357a415c026079b72eb9635c363d78e1d8f3534b30');
INSERT INTO "entries" VALUES(10,'2026-12-25T22:34:06.301Z','call','7530dba4c23d18a0','mower','fb6b915cedd0ec107c9ff9c2665ecb610c998062ca114a9ca2763a72f1fbe0b0','neighbor',NULL,'Mower.push',0,'refused','within',NULL,NULL,'c61f0a97ae7f93b65de1323432df36938ed4216bd76988ddd825457e28cfc6c9','aee3e719c12aae116d9ac6357a415c026079b72eb9635c363d78e1d8f3534b30','548e7c7e00117078e2148c79c798b896efe0f5fabb65953a555ebb144574ab3f');
CREATE TABLE loans (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, parent TEXT, thing_id TEXT NOT NULL,
    caveat TEXT NOT NULL, listed TEXT NOT NULL, state TEXT, revoked INTEGER NOT NULL DEFAULT 0
);
INSERT INTO "loans" VALUES(1,'fb6b915cedd0ec107c9ff9c2665ecb610c998062ca114a9ca2763a72f1fbe0b0',NULL,'7530dba4c23d18a0','{"to":"neighbor","salt":"JInPDnyJ7gyC","rules":[{"rule":"within","cells":3},{"rule":"max_calls","calls":5},{"rule":"until","time":"2999-01-01T00:00:00Z"}]}','2026-12-25T22:34:04.122Z','[{"origin": [20, 20]}, {"used": 2}, {}]',0);
INSERT INTO "loans" VALUES(2,'2c9981fcfcb99047b774d169f908a77a95f67e89ed1ada7e3f4537683ec1b496',NULL,'7530dba4c23d18a0','{"salt":"TYbmIakbFZiI","rules":[]}','2026-12-25T22:34:05.055Z',NULL,1);
CREATE INDEX calls_by_loan ON entries (loan) WHERE kind = 'call';
CREATE UNIQUE INDEX outcomes_by_call ON entries (call) WHERE call IS NOT NULL;
CREATE TRIGGER entries_never_change BEFORE UPDATE ON entries
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER entries_never_go BEFORE DELETE ON entries
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE INDEX loans_by_parent ON loans (parent);
COMMIT;
PRAGMA user_version = 1;
