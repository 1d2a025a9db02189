import { expect, test } from "bun:test";
import { generateCards } from "../src/generate";
import { mockModel } from "./mock";

const cards = [
  { front: "First Roman emperor?", back: "Augustus" },
  { front: "Which river did Caesar cross in 49 BC?", back: "The Rubicon" },
];

test("the topic and the key are sent, and cards come back", async () => {
  using model = mockModel(JSON.stringify({ cards }));
  expect(await generateCards("Rome", 2, model.env)).toEqual(cards);
  expect(model.requests).toEqual([
    { path: "/v1/chat/completions", key: "Bearer test-key", body: expect.stringContaining("Rome") },
  ]);
});

test("fences, broken cards and surplus cards are dropped", async () => {
  using model = mockModel("```json\n" + JSON.stringify({ cards: [{ front: "No back" }, ...cards] }) + "\n```");
  expect(await generateCards("Rome", 1, model.env)).toEqual([cards[0]]);
});

test.each([
  ["I cannot help.", 200, "not JSON"],
  ['{"cards": []}', 200, "no cards"],
  ["", 429, "answered 429"],
])("the reply %p with status %i is an error", async (reply, status, error) => {
  using model = mockModel(reply, status);
  await expect(generateCards("Rome", 2, model.env)).rejects.toThrow(error);
});

test("without an endpoint it says what to set", async () => {
  await expect(generateCards("Rome", 2, {})).rejects.toThrow("OPENAI_API_KEY");
});
