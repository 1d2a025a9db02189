import { expect, test } from "bun:test";
import { NEW_CARD, nextSchedule } from "../src/sm2";

const after = (...grades: number[]) => grades.reduce(nextSchedule, NEW_CARD);

test("intervals are 1 day, 6 days, then grow by the ease", () => {
  expect(after(4).interval).toBe(1);
  expect(after(4, 4).interval).toBe(6);
  expect(after(4, 4, 4).interval).toBe(15);
});

test("easy answers raise the ease, and hard ones lower it", () => {
  expect(after(5).ease).toBeCloseTo(2.6);
  expect(after(3).ease).toBeCloseTo(2.36);
});

test("a forgotten card starts again", () => {
  expect(after(4, 4, 4, 1)).toEqual({ repetitions: 0, interval: 1, ease: 2.5 });
});

test("the ease never falls below 1.3", () => {
  expect(after(...Array(12).fill(3)).ease).toBe(1.3);
});

test.each([-1, 6, 2.5, NaN])("the grade %p is refused", (grade) => {
  expect(() => after(grade)).toThrow("from 0 to 5");
});
