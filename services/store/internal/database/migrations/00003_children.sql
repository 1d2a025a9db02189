-- +goose Up
-- +goose StatementBegin

-- These are as in longhaul.transcript.v1.Parent. parent_id is null unless the session is a child.
ALTER TABLE sessions ADD COLUMN parent_id TEXT REFERENCES sessions ON DELETE CASCADE;
ALTER TABLE sessions ADD COLUMN parent_reply INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN parent_call TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN parent_turn INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN child_kind TEXT NOT NULL DEFAULT '';

-- The rest is for SQLite only.

CREATE UNIQUE INDEX sessions_by_parent ON sessions (parent_id, parent_reply, parent_call);
-- +goose StatementEnd
