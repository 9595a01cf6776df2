// Drives the gateway with OpenAI's own Node client. test_node.py scripts the provider, in this order.
import assert from "node:assert/strict";
import OpenAI from "openai";

const client = new OpenAI({ baseURL: process.argv[2], apiKey: "unused", maxRetries: 0 });
const ask = { model: "whonext", messages: [{ role: "user", content: "What is 6 x 7?" }] };

const models = [];
for await (const model of client.models.list()) models.push(model.id);
assert.deepEqual(models, ["whonext", "gpt", "claude"]);

const { data, response } = await client.chat.completions.create({ ...ask, model: "gpt" }).withResponse();
assert.equal(data.choices[0].message.content, "It is 42.");
assert.equal(response.headers.get("x-whonext-episode"), data.id);
assert.deepEqual(await client.post("/feedback", { body: { id: data.id, score: 1 } }), { received: 1, new: 1 });

const tools = [{ type: "function", function: { name: "multiply", parameters: { type: "object" } } }];
for (const model of ["gpt", "claude"]) {
  const stream = client.chat.completions.stream({ ...ask, model, tools, stream_options: { include_usage: true } });
  const whole = await stream.finalChatCompletion();
  assert.deepEqual(JSON.parse(whole.choices[0].message.tool_calls[0].function.arguments), { a: 6, b: 7 });
  assert.ok(whole.usage.completion_tokens > 0);
}

const broken = await client.chat.completions.create({ ...ask, stream: true });
await assert.rejects(async () => {
  for await (const _ of broken);
}, OpenAI.APIError);
await assert.rejects(client.chat.completions.create({ ...ask, model: "nobody" }), { status: 404, code: "model_not_found" });
