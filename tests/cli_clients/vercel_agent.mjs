// An agent on the Vercel AI SDK with one local tool: node vercel_agent.mjs FORMAT URL whole|streamed
import { appendFileSync } from "node:fs";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogle } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, isStepCount, streamText, tool } from "ai";
import { z } from "zod";

const [format, url, mode] = process.argv.slice(2);
const at = (path) => ({ baseURL: url + path, apiKey: "scripted" });
const models = {
  chat: createOpenAI(at("/openai/v1")).chat("gpt-4o-mini"),
  responses: createOpenAI(at("/openai/v1")).responses("gpt-4o-mini"),
  messages: createAnthropic(at("/anthropic/v1"))("claude-haiku-4-5"),
  gemini: createGoogle(at("/gemini/v1beta"))("gemini-2.5-flash"),
};
const refund_order = tool({
  description: "Refund an order.",
  inputSchema: z.object({ order: z.string() }),
  execute: async ({ order }) => {
    appendFileSync("ledger.txt", `${order}\n`);
    return "Refunded.";
  },
});
const task = {
  model: models[format],
  prompt: "Refund order A-17.",
  tools: { refund_order },
  stopWhen: isStepCount(3),
};

if (mode === "streamed") {
  for await (const part of streamText(task).fullStream) {
    if (part.type === "error") throw part.error;
    if (part.type === "text-delta") process.stdout.write(part.text);
  }
} else {
  console.log((await generateText(task)).text);
}
