// Returns agent: the Vercel AI SDK, over ES modules, a CommonJS module, JSON and a prompt file.
import { readFileSync } from "node:fs";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, isStepCount } from "ai";
import { tools } from "./src/tools.mjs";

const openai = createOpenAI({ baseURL: `${process.env.PROVIDER_URL}/v1` });
const { text } = await generateText({
  model: openai.chat("gpt-4o-mini"),
  instructions: readFileSync("prompts/system.txt", "utf8"),
  prompt: "Order A-1001 arrived broken.",
  tools,
  stopWhen: isStepCount(6),
});
console.log(`Answer: ${text}`);
