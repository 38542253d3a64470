PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE bodies (hash TEXT PRIMARY KEY, body TEXT NOT NULL, last INTEGER);
INSERT INTO "bodies" VALUES('162f7e5a8ee60dca8a0ae49f9f085d8b627b744d09bd4f235eb63de2674e2cf3','{"interface": "Yard"}',9223372036854775807);
INSERT INTO "bodies" VALUES('5d6e77058b32bdacf27d5892110387984fa40906ab6995bddebd272b608ad1fa','{"interface": "Mower"}',9223372036854775807);
INSERT INTO "bodies" VALUES('a1951a0e3949a43c9b4e59a6e4e4c818910686639a7a0c637bab696e3a42ad34','{"caveat": "{\"salt\":\"S4sTXX3Ux8vJ\",\"rules\":[{\"rule\":\"within\",\"cells\":2},{\"rule\":\"max_calls\",\"calls\":5}]}"}',9223372036854775807);
CREATE TABLE entries (
        seq INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL,
        thing_id TEXT NOT NULL, thing TEXT NOT NULL, loan TEXT, label TEXT, tag TEXT,
        method TEXT, reads INTEGER, verdict TEXT, rule TEXT, call INTEGER, outcome TEXT,
        body TEXT NOT NULL, previous TEXT NOT NULL, hash TEXT NOT NULL
    , about TEXT);
INSERT INTO "entries" VALUES(1,'2026-12-26T19:27:21.903Z','thing','6e459b1008609e2c','yard',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'162f7e5a8ee60dca8a0ae49f9f085d8b627b744d09bd4f235eb63de2674e2cf3','0000000000000000000000000000000000000000000000000000000000000000','1980abd2fdc53f2d7d5d980f8bef0a9481745fd6329506ea477614d0b437f0dc',NULL);
INSERT INTO "entries" VALUES(2,'2026-12-26T19:27:21.939Z','thing','d813c043734a6a23','mower',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'5d6e77058b32bdacf27d5892110387984fa40906ab6995bddebd272b608ad1fa','1980abd2fdc53f2d7d5d980f8bef0a9481745fd6329506ea477614d0b437f0dc','66a1daaf5b8c25572766d545051305751e09e7779117a62f0d464b3a75061424',NULL);
INSERT INTO "entries" VALUES(3,'2026-12-26T19:27:22.430Z','loan','d813c043734a6a23','mower','128d5bcdee11104b6da98b32b68676936b762aa0605d9af17754195ac513b70d',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'a1951a0e3949a43c9b4e59a6e4e4c818910686639a7a0c637bab696e3a42ad34','66a1daaf5b8c25572766d545051305751e09e7779117a62f0d464b3a75061424','67df97a28df02357ded035d86ff5ff9abdbb17dee036cb0a7dee636ada8f38df',NULL);
CREATE TABLE loans (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, parent TEXT, thing_id TEXT NOT NULL,
        caveat TEXT NOT NULL, listed TEXT NOT NULL, root TEXT, thing TEXT, origin TEXT, seats TEXT);
INSERT INTO "loans" VALUES(1,'128d5bcdee11104b6da98b32b68676936b762aa0605d9af17754195ac513b70d',NULL,'d813c043734a6a23','{"salt":"S4sTXX3Ux8vJ","rules":[{"rule":"within","cells":2},{"rule":"max_calls","calls":5}]}','2026-12-26T19:27:22.430Z','thing:d813c043734a6a23','mower',NULL,NULL);
CREATE TABLE recent (
        seq INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL,
        thing_id TEXT NOT NULL, thing TEXT NOT NULL, loan TEXT, label TEXT, tag TEXT,
        method TEXT, reads INTEGER, verdict TEXT, rule TEXT, call INTEGER, outcome TEXT,
        body TEXT NOT NULL, previous TEXT NOT NULL, hash TEXT NOT NULL, about TEXT,
        content TEXT NOT NULL
    );
INSERT INTO "recent" VALUES(4,'2026-12-26T19:27:22.705Z','call','d813c043734a6a23','mower','128d5bcdee11104b6da98b32b68676936b762aa0605d9af17754195ac513b70d',NULL,NULL,'Mower.start',0,'allowed',NULL,NULL,NULL,'f697679f3bbb7e5faf7acc641fbfb4becf394548ab5b8754e92e54eda42748d1','67df97a28df02357ded035d86ff5ff9abdbb17dee036cb0a7dee636ada8f38df','2d8c31150ced7e87da727ba50f1135609fdae9124015bb4f017bd5100fa3bcbe',NULL,'{"args": {}, "looks": [{"rule": "within", "method": "where", "args": {}, "results": {"pose": {"x": 20, "y": 20, "heading": "north", "running": false, "odometer": {"x": 20, "y": 20}}}}]}');
INSERT INTO "recent" VALUES(5,'2026-12-26T19:27:22.709Z','outcome','d813c043734a6a23','mower','128d5bcdee11104b6da98b32b68676936b762aa0605d9af17754195ac513b70d',NULL,NULL,NULL,NULL,NULL,NULL,4,'ok','e0ded8d5f4f0fc7a8ceb580c260b53c421750f9ce3c150dc587ba6c371b38cd9','2d8c31150ced7e87da727ba50f1135609fdae9124015bb4f017bd5100fa3bcbe','3e48e70fe417a120cedbfa6b675e5d81d499a952b5690583ef8892ad5fab9284',NULL,'{"mower": {"interface": "Mower"}}');
INSERT INTO "recent" VALUES(6,'2026-12-26T19:27:22.711Z','call','d813c043734a6a23','mower','128d5bcdee11104b6da98b32b68676936b762aa0605d9af17754195ac513b70d',NULL,NULL,'Mower.push',0,'allowed',NULL,NULL,NULL,'7138656c974c4899347e6a6f82e2015e7625af36828dac332aa1cb9015d887b4','3e48e70fe417a120cedbfa6b675e5d81d499a952b5690583ef8892ad5fab9284','9871611200247bf9b38d25b02e443415f8efba111b18429e4d76c65bc36f56ac',NULL,'{"args": {"cells": 1}, "looks": [{"rule": "within", "method": "where", "args": {}, "results": {"pose": {"x": 20, "y": 20, "heading": "north", "running": true, "odometer": {"x": 20, "y": 20}}}}]}');
INSERT INTO "recent" VALUES(7,'2026-12-26T19:27:22.713Z','outcome','d813c043734a6a23','mower','128d5bcdee11104b6da98b32b68676936b762aa0605d9af17754195ac513b70d',NULL,NULL,NULL,NULL,NULL,NULL,6,'ok','e0ded8d5f4f0fc7a8ceb580c260b53c421750f9ce3c150dc587ba6c371b38cd9','9871611200247bf9b38d25b02e443415f8efba111b18429e4d76c65bc36f56ac','311fba2b4cb47e62122e473eed6e09938af082e2e4212eeebea3a24f56145070',NULL,'{"mower": {"interface": "Mower"}}');
INSERT INTO "recent" VALUES(8,'2026-12-26T19:27:22.715Z','call','d813c043734a6a23','mower','128d5bcdee11104b6da98b32b68676936b762aa0605d9af17754195ac513b70d',NULL,NULL,'Mower.push',0,'refused','within',NULL,NULL,'9f34e9f79f88a9ab972b921b9cf655fd20b57fc3076c0f78dc8d44ccdfefd28c','311fba2b4cb47e62122e473eed6e09938af082e2e4212eeebea3a24f56145070','fb0ab3df9789674c965bceef948bf976641dd89b5495c5595254cfdea5c2b5b5',NULL,'{"args": {"cells": 5}, "looks": [{"rule": "within", "method": "where", "args": {}, "results": {"pose": {"x": 20, "y": 19, "heading": "north", "running": true, "odometer": {"x": 20, "y": 19}}}}], "failure": {"success": false, "source": "governance", "guard": "within", "correction": "fence: 2 cells from start", "error": "fence: 2 cells from start"}}');
CREATE TABLE states (id TEXT PRIMARY KEY, state TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "states" VALUES('128d5bcdee11104b6da98b32b68676936b762aa0605d9af17754195ac513b70d:0','{"origin": [20, 20]}');
INSERT INTO "states" VALUES('128d5bcdee11104b6da98b32b68676936b762aa0605d9af17754195ac513b70d:1','{"used": 2}');
CREATE TABLE task_loans (task TEXT, loan TEXT, PRIMARY KEY (task, loan)) WITHOUT ROWID;
CREATE UNIQUE INDEX outcomes_by_call ON entries (call) WHERE call IS NOT NULL;
CREATE TRIGGER entries_never_change BEFORE UPDATE ON entries
        BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER entries_never_go BEFORE DELETE ON entries
        BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE INDEX loans_by_parent ON loans (parent);
CREATE INDEX rare_entries ON entries (kind) WHERE kind IN ('thing', 'task', 'prune');
CREATE INDEX entries_by_loan ON entries (loan) WHERE loan NOTNULL;
CREATE INDEX entries_by_thing ON entries (thing);
CREATE INDEX entries_by_time ON entries (time);
CREATE INDEX refusals ON entries (verdict) WHERE verdict = 'refused';
CREATE INDEX journals ON entries (seq) WHERE about NOTNULL;
CREATE TRIGGER recent_can_be_filed BEFORE INSERT ON recent
        WHEN coalesce(new.call, new.seq) <= (SELECT max(seq) FROM entries)
            OR EXISTS (SELECT 1 FROM recent WHERE seq > new.call AND call = new.call)
        BEGIN SELECT RAISE(ABORT, 'that entry could not be filed'); END;
CREATE TRIGGER recent_never_change BEFORE UPDATE ON recent
        BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER recent_go_once_filed BEFORE DELETE ON recent
        WHEN NOT EXISTS (SELECT 1 FROM entries WHERE seq = old.seq AND hash = old.hash)
        BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
COMMIT;
PRAGMA user_version = 3;
