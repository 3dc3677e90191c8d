-- What PostgresStore wrote for the entries in test_formats.py, from pg_dump. Never edit it.
CREATE TABLE taintguard_store (
    namespace bytea NOT NULL,
    key bytea NOT NULL,
    value bytea NOT NULL,
    metadata bytea NOT NULL,
    created_at bytea NOT NULL,
    expires_at_turn bigint
);
CREATE TABLE taintguard_store_format (
    format bigint NOT NULL
);
INSERT INTO taintguard_store VALUES ('\x64656661756c74', '\x61636d65', '\x436166c3a90a70617973206d6f6e74686c79', '\x7b226167656e74223a202262696c6c696e67222c202273636f7265223a20312e307d', '\x323032362d30312d30325430333a30343a30352e3030303030362b30303a3030', NULL);
INSERT INTO taintguard_store VALUES ('\x64656661756c74', '\x6472616674', '\x', '\x7b7d', '\x323032362d30312d30335430303a30303a30302b30303a3030', 3);
INSERT INTO taintguard_store VALUES ('\xc3a97175697065', '\x763a636cc3a9', '\x610062', '\x7b227a223a205b6e756c6c2c20747275655d2c202261223a2022c3a9227d', '\x323032362d30312d30345430303a30303a30302b30303a3030', NULL);
INSERT INTO taintguard_store_format VALUES (1);
ALTER TABLE ONLY taintguard_store_format
    ADD CONSTRAINT taintguard_store_format_pkey PRIMARY KEY (format);
ALTER TABLE ONLY taintguard_store
    ADD CONSTRAINT taintguard_store_pkey PRIMARY KEY (namespace, key);
