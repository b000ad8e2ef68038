-- A database at schema version 2. Every later deadheat must open it, so never edit this file.
BEGIN TRANSACTION;
CREATE TABLE dh_chat (
	id TEXT NOT NULL, 
	next_position INTEGER NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "dh_chat" VALUES('c',2);
CREATE TABLE dh_claim (
	message INTEGER NOT NULL, 
	holder TEXT NOT NULL, 
	claimed_at INTEGER NOT NULL, 
	expires_at INTEGER NOT NULL, 
	PRIMARY KEY (message), 
	FOREIGN KEY(message) REFERENCES dh_message (id)
);
INSERT INTO "dh_claim" VALUES(1,'a',1798277997534,1798278297534);
CREATE TABLE dh_entry (
	chat TEXT NOT NULL, 
	id TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	role TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (chat, id), 
	CONSTRAINT dh_entry_position UNIQUE (chat, position), 
	FOREIGN KEY(chat) REFERENCES dh_chat (id)
);
INSERT INTO "dh_entry" VALUES('c','1',1,'user','{"id":"1","role":"user","text":"\u0000\u00e9"}');
CREATE TABLE dh_inbox (
	handle TEXT NOT NULL, 
	size INTEGER NOT NULL, 
	PRIMARY KEY (handle)
);
INSERT INTO "dh_inbox" VALUES('asker',1);
CREATE TABLE dh_job (
	id INTEGER NOT NULL, 
	queue TEXT NOT NULL, 
	job TEXT NOT NULL, 
	worker TEXT, 
	receipt TEXT, 
	held_until INTEGER DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id), 
	CONSTRAINT dh_job_unfinished UNIQUE (queue, job)
);
INSERT INTO "dh_job" VALUES(1,'q','running','a','50402087998a9874720dd045',1798278297534);
INSERT INTO "dh_job" VALUES(2,'q','waiting',NULL,NULL,0);
CREATE TABLE dh_member (
	room TEXT NOT NULL, 
	handle TEXT NOT NULL, 
	PRIMARY KEY (room, handle)
);
INSERT INTO "dh_member" VALUES('room','a');
INSERT INTO "dh_member" VALUES('room','b');
CREATE TABLE dh_message (
	id INTEGER NOT NULL, 
	author TEXT NOT NULL, 
	room TEXT, 
	recipient TEXT, 
	body TEXT NOT NULL, 
	wins INTEGER DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id), 
	CONSTRAINT dh_message_one_address CHECK ((room IS NULL) <> (recipient IS NULL))
);
INSERT INTO "dh_message" VALUES(1,'asker','room',NULL,'"Who knows?"',1);
INSERT INTO "dh_message" VALUES(2,'a',NULL,'asker','"I do"',0);
CREATE TABLE dh_receipt (
	handle TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	message INTEGER NOT NULL, 
	winner TEXT NOT NULL, 
	PRIMARY KEY (handle, position)
);
INSERT INTO "dh_receipt" VALUES('asker',1,'claimed',1,'a');
CREATE TABLE dh_store (
	version INTEGER NOT NULL, 
	test_clock INTEGER
);
INSERT INTO "dh_store" VALUES(2,1798277997534);
CREATE INDEX dh_job_order ON dh_job (queue, id);
COMMIT;
