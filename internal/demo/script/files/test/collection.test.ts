import { beforeEach, expect, test } from "bun:test";
import { Collection, DAY } from "../src/collection";
import { openDatabase } from "../src/db";

const peru = { front: "Capital of Peru?", back: "Lima" };
let now: number;
let cards: Collection;

beforeEach(() => {
  now = Date.UTC(2030, 0, 1);
  cards = new Collection(openDatabase(":memory:"), () => now);
});

test("a reviewed card comes back after its interval", () => {
  cards.review(cards.add("geo", peru)!, 5);
  expect(cards.due()).toEqual([]);
  now += DAY;
  expect(cards.due()).toMatchObject([{ ...peru, repetitions: 1 }]);
});

test("a front is unique within its deck", () => {
  cards.add("geo", peru);
  expect(cards.add("geo", peru)).toBeNull();
  expect(cards.add("travel", peru)).not.toBeNull();
  expect(cards.list("geo")).toHaveLength(1);
});

test("a blank side is refused", () => {
  expect(() => cards.add("geo", { front: " ", back: "Lima" })).toThrow("front and a back");
});

test("a card can be removed once", () => {
  const { id } = cards.review(cards.add("geo", peru)!, 4);
  expect([cards.remove(id), cards.remove(id)]).toEqual([true, false]);
});
