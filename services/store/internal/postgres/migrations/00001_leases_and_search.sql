-- +goose Up

-- A tool call's ID can be too long for an index. The lock on the parent keeps a child unique.
CREATE INDEX sessions_by_parent ON sessions (parent_id, parent_reply) WHERE parent_id IS NOT NULL;

-- The last turn is to be taken over when no writer holds the session.
ALTER TABLE sessions ADD COLUMN awaits_takeover BOOLEAN NOT NULL DEFAULT false;
CREATE INDEX sessions_awaiting_takeover ON sessions (id) WHERE awaits_takeover;

-- A row counts only while its replica holds the advisory lock of that number.
-- No such lock outlives the server, so the rows need not either.
CREATE UNLOGGED TABLE leases (
  session_id TEXT COLLATE "C" PRIMARY KEY, -- No foreign key: taking a lease must never wait for a transaction.
  replica    BIGINT NOT NULL,
  token      BIGINT NOT NULL, -- Tells a renewed lease from the one that it replaced.
  fence      BIGINT NOT NULL,
  holder     TEXT NOT NULL
);

CREATE TABLE passages (
  session_id TEXT COLLATE "C" NOT NULL REFERENCES sessions ON DELETE CASCADE,
  message_id BIGINT NOT NULL,
  number     INTEGER NOT NULL, -- The message's.
  passage    INTEGER NOT NULL,
  length     INTEGER NOT NULL, -- In terms.
  prose      BOOLEAN NOT NULL,
  terms      TEXT COLLATE "C" NOT NULL -- The store makes them itself. Spaces come between them.
);

CREATE INDEX passages_by_session ON passages (session_id);
CREATE INDEX passages_by_term ON passages USING gin (array_to_tsvector(string_to_array(terms, ' ')));
