/** A local Chat Completions server that always gives one reply, and records what it is asked. */
export function mockModel(content: string, status = 200) {
  const requests: { path: string; key: string | null; body: string }[] = [];
  const server = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    async fetch(request) {
      const path = new URL(request.url).pathname;
      requests.push({ path, key: request.headers.get("Authorization"), body: await request.text() });
      return Response.json({ choices: [{ message: { content } }] }, { status });
    },
  });
  const env = { OPENAI_BASE_URL: `${server.url}v1`, OPENAI_API_KEY: "test-key" };
  return { env, requests, [Symbol.dispose]: () => void server.stop(true) };
}
