PRAGMA journal_mode = WAL;
BEGIN TRANSACTION;
CREATE TABLE bodies (hash TEXT PRIMARY KEY, body TEXT NOT NULL, last INTEGER);
INSERT INTO "bodies" VALUES('162f7e5a8ee60dca8a0ae49f9f085d8b627b744d09bd4f235eb63de2674e2cf3','{"interface": "Yard"}',9223372036854775807);
INSERT INTO "bodies" VALUES('5d6e77058b32bdacf27d5892110387984fa40906ab6995bddebd272b608ad1fa','{"interface": "Mower"}',9223372036854775807);
INSERT INTO "bodies" VALUES('cbaa446c748e9fbdd804b72573ae71bee32c6d9443cef5fdbf5e2b94668b9c06','{"interface": "Folder"}',9223372036854775807);
INSERT INTO "bodies" VALUES('aabb232f7239e8533481f0b8f8ecebef9bafbe02d7e8046161ea3591b44f4567','{"caveat": "{\"salt\":\"2daGdbyBud9k\",\"rules\":[{\"rule\":\"deny\",\"methods\":[\"read\",\"grep\"]}]}"}',9223372036854775807);
INSERT INTO "bodies" VALUES('6f81ef374a594f26662a7b5040d9bb11841938a96e40848efdeee128272da426','{"caveat": "{\"salt\":\"ZXji2GeTqiCu\",\"rules\":[{\"rule\":\"no_repeat\",\"on\":[\"grep\"]}]}"}',9223372036854775807);
INSERT INTO "bodies" VALUES('cedb53aa1409303352ab19786b8caf2b106326886c7d31f4fc174b11e15a21d3','{"caveat": "{\"salt\":\"SQi0VraXi7qP\",\"rules\":[{\"rule\":\"script\",\"sha256\":\"e7635b171868af4372c2bc5fdf164c73f249eefd8572adfb49949045a1f2447f\"}]}"}',9223372036854775807);
INSERT INTO "bodies" VALUES('0ec933e1ffc1cadcb2de3c58029d96b297fa7f202b3ecada02c78cdb9b226d31','{"args": {"pattern": "one", "path": "", "glob": "", "after": ""}}',9);
INSERT INTO "bodies" VALUES('4831d87326bc68733288523610edde1e3a7a7f7d58fc60bf8d50fae7d468805d','{"matches": [{"path": "a.txt", "line": 1, "text": "one"}], "skipped": [], "next": ""}',10);
INSERT INTO "bodies" VALUES('5e6223fecd873a725697edbfa721c6c13fe526798df420ac0270c168a022d4d2','{"hash": "2d711642b726b04401627ca9fbac32f5c8530fb1903cc4db02258717921a4881"}',12);
INSERT INTO "bodies" VALUES('c16a8cf96c21e3f49ac38e8ddba8d30fdd142a904892a66181804bd0690e6788','{"args": {"path": "early.txt", "text": "x", "hash": ""}}',11);
CREATE TABLE entries (
        seq INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL,
        thing_id TEXT NOT NULL, thing TEXT NOT NULL, loan TEXT, label TEXT, tag TEXT,
        method TEXT, reads INTEGER, verdict TEXT, rule TEXT, call INTEGER, outcome TEXT,
        body TEXT NOT NULL, previous TEXT NOT NULL, hash TEXT NOT NULL
    , about TEXT);
INSERT INTO "entries" VALUES(1,'2026-12-30T02:44:41.319Z','thing','8ad07a05f43869a5','yard',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'162f7e5a8ee60dca8a0ae49f9f085d8b627b744d09bd4f235eb63de2674e2cf3','0000000000000000000000000000000000000000000000000000000000000000','acf9f55a657d8698185c7c2c6e48bd7a073c662ebec4b5b95d0edbb921968741',NULL);
INSERT INTO "entries" VALUES(2,'2026-12-30T02:44:41.392Z','thing','6d4ae59ac827a649','mower',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'5d6e77058b32bdacf27d5892110387984fa40906ab6995bddebd272b608ad1fa','acf9f55a657d8698185c7c2c6e48bd7a073c662ebec4b5b95d0edbb921968741','47883956fc9b5c15212a67088826c3d0833554c20574143bce33c1f84e716af7',NULL);
INSERT INTO "entries" VALUES(3,'2026-12-30T02:44:42.751Z','thing','c3a539c6980cf7d7','shop',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'cbaa446c748e9fbdd804b72573ae71bee32c6d9443cef5fdbf5e2b94668b9c06','47883956fc9b5c15212a67088826c3d0833554c20574143bce33c1f84e716af7','7647375ef6185790594ae7b16cac6db8111b31c71ae8805f9b8e594cb0448f3f',NULL);
INSERT INTO "entries" VALUES(4,'2026-12-30T02:44:43.442Z','loan','c3a539c6980cf7d7','shop','027955315ca1edc91b3457a79dc8824e728b5e5efd5ad9d32b7d2f78aebc9cb2',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'aabb232f7239e8533481f0b8f8ecebef9bafbe02d7e8046161ea3591b44f4567','7647375ef6185790594ae7b16cac6db8111b31c71ae8805f9b8e594cb0448f3f','dc55ed4bbfa1d7226650f23baf3d2041a94323475fb3d8aa97d64a0d3ad4de88',NULL);
INSERT INTO "entries" VALUES(5,'2026-12-30T02:44:44.474Z','loan','c3a539c6980cf7d7','shop','d1416844bdc13126ee253ad0738ae72a43dbcf76ef345f7cd3d84767b9be675c',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'6f81ef374a594f26662a7b5040d9bb11841938a96e40848efdeee128272da426','dc55ed4bbfa1d7226650f23baf3d2041a94323475fb3d8aa97d64a0d3ad4de88','c5dbfaccdc395b2903262a198c8deb989a61bd1657d730a817b63990fa6197e8',NULL);
INSERT INTO "entries" VALUES(6,'2026-12-30T02:44:45.649Z','loan','c3a539c6980cf7d7','shop','c4b3c47225806d637ffba83b6e488c119598d6fd58df094fe9ce459cfc20d2ab',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'cedb53aa1409303352ab19786b8caf2b106326886c7d31f4fc174b11e15a21d3','c5dbfaccdc395b2903262a198c8deb989a61bd1657d730a817b63990fa6197e8','86598639354595f2831f41968cf781175b7c39eb528bd61464fb8bd08caae07a',NULL);
INSERT INTO "entries" VALUES(7,'2026-12-30T02:44:45.974Z','call','c3a539c6980cf7d7','shop','d1416844bdc13126ee253ad0738ae72a43dbcf76ef345f7cd3d84767b9be675c',NULL,NULL,'Folder.grep',1,'allowed',NULL,NULL,NULL,'0ec933e1ffc1cadcb2de3c58029d96b297fa7f202b3ecada02c78cdb9b226d31','86598639354595f2831f41968cf781175b7c39eb528bd61464fb8bd08caae07a','ea027028c4239f2b4ada35d75385353e5846691d1da003323152320f1d0aee64',NULL);
INSERT INTO "entries" VALUES(8,'2026-12-30T02:44:45.979Z','outcome','c3a539c6980cf7d7','shop','d1416844bdc13126ee253ad0738ae72a43dbcf76ef345f7cd3d84767b9be675c',NULL,NULL,NULL,NULL,NULL,NULL,7,'ok','4831d87326bc68733288523610edde1e3a7a7f7d58fc60bf8d50fae7d468805d','ea027028c4239f2b4ada35d75385353e5846691d1da003323152320f1d0aee64','907dea525fe8ef6ed224b7d45d351be73bf826da232910151b27ae949bd89e22',NULL);
INSERT INTO "entries" VALUES(9,'2026-12-30T02:44:46.591Z','call','c3a539c6980cf7d7','shop','c4b3c47225806d637ffba83b6e488c119598d6fd58df094fe9ce459cfc20d2ab',NULL,NULL,'Folder.grep',1,'allowed',NULL,NULL,NULL,'0ec933e1ffc1cadcb2de3c58029d96b297fa7f202b3ecada02c78cdb9b226d31','907dea525fe8ef6ed224b7d45d351be73bf826da232910151b27ae949bd89e22','ceca556bba17fd7591cf58df22628a856a0d66819fcebd9ee0921230afd0c776',NULL);
INSERT INTO "entries" VALUES(10,'2026-12-30T02:44:46.596Z','outcome','c3a539c6980cf7d7','shop','c4b3c47225806d637ffba83b6e488c119598d6fd58df094fe9ce459cfc20d2ab',NULL,NULL,NULL,NULL,NULL,NULL,9,'ok','4831d87326bc68733288523610edde1e3a7a7f7d58fc60bf8d50fae7d468805d','ceca556bba17fd7591cf58df22628a856a0d66819fcebd9ee0921230afd0c776','36cb83ac22141262bc80ea060e87f2653f37e159cbf7ba7b5d99344b958cc210',NULL);
INSERT INTO "entries" VALUES(11,'2026-12-30T02:44:47.220Z','call','c3a539c6980cf7d7','shop','027955315ca1edc91b3457a79dc8824e728b5e5efd5ad9d32b7d2f78aebc9cb2',NULL,NULL,'Folder.write',0,'allowed',NULL,NULL,NULL,'c16a8cf96c21e3f49ac38e8ddba8d30fdd142a904892a66181804bd0690e6788','36cb83ac22141262bc80ea060e87f2653f37e159cbf7ba7b5d99344b958cc210','50534413765ca556349b820c65e34ac639c23a6f6dfc8755fbdd3d1b741fad31',NULL);
INSERT INTO "entries" VALUES(12,'2026-12-30T02:44:47.260Z','outcome','c3a539c6980cf7d7','shop','027955315ca1edc91b3457a79dc8824e728b5e5efd5ad9d32b7d2f78aebc9cb2',NULL,NULL,NULL,NULL,NULL,NULL,11,'ok','5e6223fecd873a725697edbfa721c6c13fe526798df420ac0270c168a022d4d2','50534413765ca556349b820c65e34ac639c23a6f6dfc8755fbdd3d1b741fad31','1f4321b1a5398111760cc881cf534695eb7cc64e0f45f3513699688c90130066',NULL);
CREATE TABLE loans (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, parent TEXT, thing_id TEXT NOT NULL,
        caveat TEXT NOT NULL, listed TEXT NOT NULL, root TEXT, thing TEXT, origin TEXT, seats TEXT);
INSERT INTO "loans" VALUES(1,'027955315ca1edc91b3457a79dc8824e728b5e5efd5ad9d32b7d2f78aebc9cb2',NULL,'c3a539c6980cf7d7','{"salt":"2daGdbyBud9k","rules":[{"rule":"deny","methods":["read","grep"]}]}','2026-12-30T02:44:43.442Z','thing:c3a539c6980cf7d7','shop',NULL,NULL);
INSERT INTO "loans" VALUES(2,'d1416844bdc13126ee253ad0738ae72a43dbcf76ef345f7cd3d84767b9be675c',NULL,'c3a539c6980cf7d7','{"salt":"ZXji2GeTqiCu","rules":[{"rule":"no_repeat","on":["grep"]}]}','2026-12-30T02:44:44.474Z','thing:c3a539c6980cf7d7','shop',NULL,NULL);
INSERT INTO "loans" VALUES(3,'c4b3c47225806d637ffba83b6e488c119598d6fd58df094fe9ce459cfc20d2ab',NULL,'c3a539c6980cf7d7','{"salt":"SQi0VraXi7qP","rules":[{"rule":"script","sha256":"e7635b171868af4372c2bc5fdf164c73f249eefd8572adfb49949045a1f2447f"}]}','2026-12-30T02:44:45.649Z','thing:c3a539c6980cf7d7','shop',NULL,NULL);
CREATE TABLE recent (
        seq INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL,
        thing_id TEXT NOT NULL, thing TEXT NOT NULL, loan TEXT, label TEXT, tag TEXT,
        method TEXT, reads INTEGER, verdict TEXT, rule TEXT, call INTEGER, outcome TEXT,
        body TEXT NOT NULL, previous TEXT NOT NULL, hash TEXT NOT NULL, about TEXT,
        content TEXT NOT NULL
    );
CREATE TABLE states (id TEXT PRIMARY KEY, state TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "states" VALUES('c4b3c47225806d637ffba83b6e488c119598d6fd58df094fe9ce459cfc20d2ab:0','{"kept": {}}');
INSERT INTO "states" VALUES('d1416844bdc13126ee253ad0738ae72a43dbcf76ef345f7cd3d84767b9be675c:0/b43f0d2266f8736fa1ab9e941dd9dc608cac7b1f067170cd0fef4914ac6cba0a','{"made": true}');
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
