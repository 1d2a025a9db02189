-- +goose Up
-- +goose StatementBegin
CREATE TABLE sessions (
  id                 TEXT PRIMARY KEY,
  workspace          TEXT NOT NULL,
  title              TEXT NOT NULL DEFAULT '',
  created_at         TEXT NOT NULL,
  updated_at         TEXT NOT NULL,
  forked_from        TEXT NOT NULL DEFAULT '', -- No foreign key: a fork outlives its source.
  forked_at          INTEGER NOT NULL DEFAULT 0,
  fence              INTEGER NOT NULL DEFAULT 0,
  outcome            TEXT NOT NULL DEFAULT '',
  outcome_reason     TEXT NOT NULL DEFAULT '',
  -- The rest is kept current by each append, so that nothing is ever recounted.
  model              TEXT NOT NULL DEFAULT '',
  last_record        INTEGER NOT NULL DEFAULT 0,
  messages           INTEGER NOT NULL DEFAULT 0,
  compactions        INTEGER NOT NULL DEFAULT 0,
  requests           INTEGER NOT NULL DEFAULT 0,
  unpriced_requests  INTEGER NOT NULL DEFAULT 0,
  input_tokens       INTEGER NOT NULL DEFAULT 0,
  cached_tokens      INTEGER NOT NULL DEFAULT 0,
  cache_write_tokens INTEGER NOT NULL DEFAULT 0,
  output_tokens      INTEGER NOT NULL DEFAULT 0,
  cost_usd           REAL NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE records (
  session_id TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
  number     INTEGER NOT NULL,
  kind       TEXT NOT NULL,
  time       TEXT,
  body       BLOB NOT NULL, -- A longhaul.transcript.v1.Record, less a message's texts and call arguments.
  PRIMARY KEY (session_id, number)
) STRICT;

CREATE TABLE settings (
  session_id     TEXT NOT NULL,
  number         INTEGER NOT NULL,
  model          TEXT NOT NULL,
  api            TEXT NOT NULL,
  context_window INTEGER NOT NULL,
  prefix_tokens  INTEGER NOT NULL,
  system_prompt  TEXT NOT NULL,
  PRIMARY KEY (session_id, number),
  FOREIGN KEY (session_id, number) REFERENCES records ON DELETE CASCADE
) STRICT;

CREATE TABLE messages (
  id           INTEGER PRIMARY KEY,
  session_id   TEXT NOT NULL,
  number       INTEGER NOT NULL,
  role         TEXT NOT NULL,
  origin       TEXT NOT NULL,
  tokens       INTEGER NOT NULL,
  model        TEXT NOT NULL,
  tool_call_id TEXT NOT NULL,
  tool_name    TEXT NOT NULL,
  tool_status  TEXT NOT NULL,
  text         TEXT NOT NULL,
  full_text    TEXT NOT NULL, -- Last, so that reading the other columns skips its pages.
  UNIQUE (session_id, number),
  FOREIGN KEY (session_id, number) REFERENCES records ON DELETE CASCADE
) STRICT;

CREATE TABLE tool_calls (
  session_id TEXT NOT NULL,
  message    INTEGER NOT NULL,
  position   INTEGER NOT NULL,
  id         TEXT NOT NULL,
  name       TEXT NOT NULL,
  arguments  TEXT NOT NULL,
  PRIMARY KEY (session_id, message, position),
  FOREIGN KEY (session_id, message) REFERENCES messages (session_id, number) ON DELETE CASCADE
) STRICT;

CREATE TABLE compactions (
  session_id    TEXT NOT NULL,
  number        INTEGER NOT NULL,
  triggered_by  TEXT NOT NULL,
  strategy      TEXT NOT NULL,
  follows       INTEGER NOT NULL,
  seen_through  INTEGER NOT NULL,
  tokens_before INTEGER NOT NULL,
  tokens_after  INTEGER NOT NULL,
  cost_usd      REAL,
  summary       TEXT NOT NULL,
  PRIMARY KEY (session_id, number),
  FOREIGN KEY (session_id, number) REFERENCES records ON DELETE CASCADE
) STRICT;

CREATE TABLE compacted_messages (
  session_id TEXT NOT NULL,
  compaction INTEGER NOT NULL,
  message    INTEGER NOT NULL,
  PRIMARY KEY (session_id, compaction, message),
  FOREIGN KEY (session_id, compaction) REFERENCES compactions ON DELETE CASCADE,
  FOREIGN KEY (session_id, message) REFERENCES messages (session_id, number) ON DELETE CASCADE
) STRICT, WITHOUT ROWID;

CREATE INDEX compacted_messages_by_message ON compacted_messages (session_id, message);

CREATE TABLE charges (
  session_id         TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
  id                 TEXT NOT NULL,
  time               TEXT NOT NULL,
  turn               INTEGER NOT NULL,
  purpose            TEXT NOT NULL,
  model              TEXT NOT NULL,
  input_tokens       INTEGER NOT NULL,
  cached_tokens      INTEGER NOT NULL,
  cache_write_tokens INTEGER NOT NULL,
  output_tokens      INTEGER NOT NULL,
  reasoning_tokens   INTEGER NOT NULL,
  cost_usd           REAL,
  PRIMARY KEY (session_id, id)
) STRICT, WITHOUT ROWID;

-- The rest is for SQLite only.

-- Its rowid is messages.id. The store splits and folds the words itself.
CREATE VIRTUAL TABLE search USING fts5 (session_id, words, content = '', contentless_delete = 1, tokenize = 'ascii');

CREATE TABLE search_queue (
  id INTEGER PRIMARY KEY REFERENCES messages ON DELETE CASCADE
) STRICT;

CREATE TRIGGER search_forgets AFTER DELETE ON messages BEGIN
  DELETE FROM search WHERE rowid = old.id;
END;
-- +goose StatementEnd
