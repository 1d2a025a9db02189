-- +goose Up
-- +goose StatementBegin

-- Each turn as it stands. The store fills this in for the sessions of format 1 when it opens them.
CREATE TABLE turns (
  session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
  prompt     INTEGER NOT NULL,
  changed_at INTEGER NOT NULL, -- The log's last record when this row last changed.
  fence      INTEGER NOT NULL, -- The lease under which the turn was begun or resumed; 0 if unknown.
  outcome    TEXT NOT NULL,
  steps      INTEGER NOT NULL,
  derived    INTEGER NOT NULL,
  body       BLOB NOT NULL, -- A longhaul.transcript.v1.Turn, less its answer.
  answer     TEXT NOT NULL,
  cut_off    TEXT NOT NULL, -- This and the next are as in transcript.TurnState.
  tentative  TEXT NOT NULL,
  PRIMARY KEY (session_id, prompt)
) STRICT;

-- Differs from updated_at while the session has writes that its turns do not reflect.
ALTER TABLE sessions ADD COLUMN turns_updated_at TEXT NOT NULL DEFAULT '';

ALTER TABLE sessions ADD COLUMN estimated_requests INTEGER NOT NULL DEFAULT 0;
ALTER TABLE charges ADD COLUMN estimated INTEGER NOT NULL DEFAULT 0;

CREATE INDEX messages_from_user ON messages (session_id, number) WHERE role = 'user' AND origin != 'notice' OR tool_name = 'ask_user';
CREATE INDEX messages_from_model ON messages (session_id, number) WHERE role = 'assistant';

-- The rest is for SQLite only.

-- The index has a row for each passage, and is built anew from the queue.
-- Its rowid is messages.id << 20 | the passage's number << 1 | 1 for prose. The store makes the terms itself.
DROP TRIGGER search_forgets;
DROP TABLE search;
CREATE VIRTUAL TABLE search USING fts5 (session_id, terms, content = '', contentless_delete = 1, tokenize = 'ascii');
INSERT OR IGNORE INTO search_queue SELECT id FROM messages;

CREATE TRIGGER search_delete AFTER DELETE ON messages BEGIN
  DELETE FROM search WHERE rowid BETWEEN old.id << 20 AND old.id << 20 | 0xfffff;
END;
-- +goose StatementEnd
