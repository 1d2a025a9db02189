import type { Collection } from "./collection";

/** Shows a prompt and reads a line, or null at the end of input. */
export type Ask = (prompt: string) => Promise<string | null>;

/** Goes through the due cards, saving each grade at once. Returns how many were graded. */
export async function study(cards: Collection, deck: string | undefined, ask: Ask): Promise<number> {
  let graded = 0;
  for (const card of cards.due(deck)) {
    if ((await ask(`\n${card.front}\n(Enter shows the answer) `)) === null) break;
    let grade = await ask(`${card.back}\nGrade, from 0 (forgot) to 5 (easy), or q to stop: `);
    while (grade !== null && !/^[0-5q]$/.test(grade)) grade = await ask("Type 0 to 5, or q: ");
    if (grade === null || grade === "q") break;
    console.log(`Next review in ${cards.review(card, Number(grade)).interval} day(s).`);
    graded++;
  }
  return graded;
}

export function terminal(): Ask {
  const lines = console[Symbol.asyncIterator]();
  return async (prompt) => {
    process.stdout.write(prompt);
    const line = await lines.next();
    return line.done ? null : line.value.trim();
  };
}
