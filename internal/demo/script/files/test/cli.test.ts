import { afterEach, beforeEach, expect, setDefaultTimeout, test } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { mockModel } from "./mock";

// Each command starts a process, which is slow on a busy machine.
setDefaultTimeout(60_000);

let folder: string;
beforeEach(() => void (folder = mkdtempSync(join(tmpdir(), "cards-"))));
afterEach(() => rmSync(folder, { recursive: true }));

async function cards(args: string[], input = "", env = {}) {
  const child = Bun.spawn([process.execPath, join(import.meta.dir, "../src/cli.ts"), ...args], {
    env: { ...env, FLASHCARDS_DB: join(folder, "cards.db") },
    stdin: new Blob([input]),
    stderr: "pipe",
  });
  const [out, error] = await Promise.all([child.stdout, child.stderr].map((stream) => new Response(stream).text()));
  return { text: out + error, code: await child.exited };
}

test("a card is added, reviewed and no longer due", async () => {
  await cards(["add", "2 + 2?", "4"]);
  const { text } = await cards(["review"], "\nnine\n5\n");
  expect(text).toContain("Type 0 to 5");
  expect(text).toContain("Reviewed 1; 0 still due.");
});

test("generated cards are stored in their deck", async () => {
  using model = mockModel('{"cards": [{"front": "H2O?", "back": "Water"}]}');
  await cards(["generate", "chemistry", "--deck", "science"], "", model.env);
  expect((await cards(["list", "--deck", "science"])).text).toContain("H2O?\tWater");
});

test("mistakes are named, with an exit code", async () => {
  expect(await cards(["remove", "7"])).toEqual({ text: "cards: there is no card 7\n", code: 1 });
  expect((await cards(["add", "only a front"])).code).toBe(2);
});
