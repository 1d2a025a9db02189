import { parseArgs } from "node:util";
import { Collection, type Sides } from "./collection";
import { openDatabase } from "./db";
import { generateCards } from "./generate";
import { study, terminal } from "./study";

const USAGE = `usage: bun run cards COMMAND [--deck NAME]
  add FRONT BACK
  generate TOPIC [--count N]
  review
  list
  remove ID`;

async function main(): Promise<number> {
  const { values, positionals } = parseArgs({
    options: { deck: { type: "string" }, count: { type: "string", default: "5" } },
    allowPositionals: true,
  });
  const [command, ...args] = positionals;
  const is = (name: string, arity: number) => command === name && args.length === arity;
  const cards = new Collection(openDatabase(process.env.FLASHCARDS_DB || "flashcards.db"));
  const add = (sides: Sides) => {
    const card = cards.add(values.deck ?? "default", sides);
    console.log(card ? `Added card ${card.id}: ${card.front}` : `Already there: ${sides.front}`);
  };

  if (is("add", 2)) {
    add({ front: args[0], back: args[1] });
  } else if (is("generate", 1)) {
    (await generateCards(args[0], Number(values.count))).forEach(add);
  } else if (is("review", 0)) {
    const graded = await study(cards, values.deck, terminal());
    console.log(`\nReviewed ${graded}; ${cards.due(values.deck).length} still due.`);
  } else if (is("list", 0)) {
    for (const { id, deck, due, front, back } of cards.list(values.deck)) {
      console.log([id, deck, new Date(due).toLocaleDateString("sv"), front, back].join("\t"));
    }
  } else if (is("remove", 1)) {
    if (!cards.remove(Number(args[0]))) throw new Error(`there is no card ${args[0]}`);
    console.log(`Removed card ${args[0]}.`);
  } else {
    console.error(USAGE);
    return 2;
  }
  return 0;
}

try {
  process.exit(await main());
} catch (error) {
  console.error(`cards: ${error instanceof Error ? error.message : error}`);
  process.exit(1);
}
