import { Database } from "bun:sqlite";

export function openDatabase(path: string): Database {
  const db = new Database(path, { create: true, strict: true });
  db.run(`
    PRAGMA foreign_keys = ON;
    CREATE TABLE IF NOT EXISTS cards (
      id INTEGER PRIMARY KEY,
      deck TEXT NOT NULL,
      front TEXT NOT NULL,
      back TEXT NOT NULL,
      repetitions INTEGER NOT NULL,
      interval INTEGER NOT NULL,
      ease REAL NOT NULL,
      due INTEGER NOT NULL, -- Unix time in milliseconds
      UNIQUE (deck, front)
    );
    CREATE INDEX IF NOT EXISTS cards_by_due ON cards (due);
    CREATE TABLE IF NOT EXISTS reviews (
      card INTEGER NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
      grade INTEGER NOT NULL,
      reviewed INTEGER NOT NULL
    );`);
  return db;
}
