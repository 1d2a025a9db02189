import type { Database } from "bun:sqlite";
import { NEW_CARD, nextSchedule, type Schedule } from "./sm2";

export const DAY = 24 * 60 * 60 * 1000;

export interface Sides {
  front: string;
  back: string;
}

export interface Card extends Sides, Schedule {
  id: number;
  deck: string;
  due: number;
}

export class Collection {
  constructor(
    private db: Database,
    private now: () => number = Date.now,
  ) {}

  /** Adds a card that is due at once. Returns null if the deck has that front already. */
  add(deck: string, { front, back }: Sides): Card | null {
    if (!front.trim() || !back.trim()) throw new Error("a card needs a front and a back");
    return this.db
      .query(
        `INSERT INTO cards (deck, front, back, repetitions, interval, ease, due)
         VALUES ($deck, $front, $back, $repetitions, $interval, $ease, $due)
         ON CONFLICT DO NOTHING RETURNING *`,
      )
      .get({ deck, front: front.trim(), back: back.trim(), ...NEW_CARD, due: this.now() }) as Card | null;
  }

  /** The cards of one deck or of all, the longest overdue first. */
  list(deck?: string): Card[] {
    return this.db
      .query("SELECT * FROM cards WHERE $deck IS NULL OR deck = $deck ORDER BY due, id")
      .all({ deck: deck ?? null }) as Card[];
  }

  due(deck?: string): Card[] {
    return this.list(deck).filter((card) => card.due <= this.now());
  }

  review(card: Card, grade: number): Card {
    const schedule = nextSchedule(card, grade);
    const due = this.now() + schedule.interval * DAY;
    this.db.transaction(() => {
      this.db
        .query("UPDATE cards SET repetitions = $repetitions, interval = $interval, ease = $ease, due = $due WHERE id = $id")
        .run({ ...schedule, due, id: card.id });
      this.db.query("INSERT INTO reviews VALUES (?, ?, ?)").run(card.id, grade, this.now());
    })();
    return { ...card, ...schedule, due };
  }

  remove(id: number): boolean {
    return this.db.query("DELETE FROM cards WHERE id = ?").run(id).changes > 0;
  }
}
