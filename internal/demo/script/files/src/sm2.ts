// SM-2, the scheduling algorithm that Piotr Wozniak designed for SuperMemo.

export interface Schedule {
  /** Successful reviews in a row. */
  repetitions: number;
  /** Days until the next review. */
  interval: number;
  /** How fast the interval grows. */
  ease: number;
}

export const NEW_CARD: Schedule = { repetitions: 0, interval: 0, ease: 2.5 };
export const PASSING_GRADE = 3;

/** The schedule after a review graded from 0 (forgotten) to 5 (perfect). */
export function nextSchedule(before: Schedule, grade: number): Schedule {
  if (!Number.isInteger(grade) || grade < 0 || grade > 5) {
    throw new RangeError("a grade is a whole number from 0 to 5");
  }
  if (grade < PASSING_GRADE) {
    return { repetitions: 0, interval: 1, ease: before.ease };
  }
  const miss = 5 - grade;
  const ease = before.ease + 0.1 - miss * (0.08 + miss * 0.02);
  const interval = [1, 6][before.repetitions] ?? Math.ceil(before.interval * before.ease);
  return { repetitions: before.repetitions + 1, interval, ease };
}
