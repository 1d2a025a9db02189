import type { Sides } from "./collection";

type Environment = Record<string, string | undefined>;

/** Asks an OpenAI-compatible endpoint for cards about a topic. */
export async function generateCards(topic: string, count: number, env: Environment = process.env): Promise<Sides[]> {
  if (!Number.isInteger(count) || count < 1 || count > 50) throw new Error("the count is a whole number from 1 to 50");
  if (!env.OPENAI_API_KEY && !env.OPENAI_BASE_URL) {
    throw new Error("set OPENAI_API_KEY, or OPENAI_BASE_URL for a local server");
  }
  const base = (env.OPENAI_BASE_URL || "https://api.openai.com/v1").replace(/\/$/, "");
  const instruction =
    `Write ${count} flashcards on the user's topic, each testing one fact. ` +
    `Reply with JSON alone: {"cards": [{"front": "question", "back": "answer"}]}`;
  const response = await fetch(`${base}/chat/completions`, {
    method: "POST",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${env.OPENAI_API_KEY ?? "none"}` },
    body: JSON.stringify({
      model: env.OPENAI_MODEL || "gpt-4o-mini",
      response_format: { type: "json_object" },
      messages: [
        { role: "system", content: instruction },
        { role: "user", content: topic },
      ],
    }),
    signal: AbortSignal.timeout(120_000),
  });
  if (!response.ok) throw new Error(`the model's server answered ${response.status}: ${await response.text()}`);
  const body = (await response.json()) as { choices?: { message?: { content?: string } }[] };
  return parseCards(body.choices?.[0]?.message?.content ?? "").slice(0, count);
}

function parseCards(reply: string): Sides[] {
  let cards: unknown;
  try {
    // Some models wrap the JSON in prose or a code fence.
    cards = JSON.parse(reply.slice(reply.indexOf("{"), reply.lastIndexOf("}") + 1)).cards;
  } catch {
    throw new Error("the model's reply is not JSON; try again");
  }
  const filled = (side: unknown) => typeof side === "string" && side.trim() !== "";
  const usable = Array.isArray(cards) ? cards.filter((card) => filled(card?.front) && filled(card?.back)) : [];
  if (usable.length === 0) throw new Error("the model's reply has no cards; try again");
  return usable.map(({ front, back }) => ({ front, back }));
}
