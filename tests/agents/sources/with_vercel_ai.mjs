// A Vercel AI SDK agent on OpenAI Responses, with two sub-agents as tools.

import { createRequire } from "node:module";

// The packages are installed outside the project, where `import` does not look.
const require = createRequire(`${process.env.NODE_MODULES}/`);
const { generateText, registerTelemetry, stepCountIs, tool } = require("ai");
const { createOpenAI } = require("@ai-sdk/openai");
const { z } = require("zod");

// SPANS=legacy sends the `ai.*` spans of earlier versions, and SPANS=each every span as it ends.
const spans = process.env.SPANS;
let tracing;
if (spans) {
  const { LegacyOpenTelemetry, OpenTelemetry } = require("@ai-sdk/otel");
  const { OTLPTraceExporter } = require("@opentelemetry/exporter-trace-otlp-http");
  const sdk = require("@opentelemetry/sdk-trace-node");
  const Processor = spans === "each" ? sdk.SimpleSpanProcessor : sdk.BatchSpanProcessor;
  tracing = new sdk.NodeTracerProvider({ spanProcessors: [new Processor(new OTLPTraceExporter())] });
  tracing.register();
  registerTelemetry(spans === "legacy" ? new LegacyOpenTelemetry() : new OpenTelemetry());
}

const url = process.env.SCRIPTED_URL;
const model = createOpenAI({ baseURL: `${process.env.MODEL_URL ?? url}/v1` })("gpt-4o");

const get_stock = tool({
  description: "Says how many units of an item are in stock.",
  inputSchema: z.object({ sku: z.string() }),
  async execute({ sku }) {
    const response = await fetch(`${url}/stock/${sku}`);
    if (!response.ok) throw new Error(`HTTP Error ${response.status}: ${await response.text()}`);
    return response.json();
  },
});

async function ask(name, instructions, prompt, tools) {
  const { text } = await generateText({
    model,
    instructions,
    prompt,
    tools,
    stopWhen: stepCountIs(10),
    telemetry: { functionId: name },
    providerOptions: { openai: { store: false } },
  });
  return text;
}

function subAgent(name, instructions) {
  return tool({
    description: `Hands a task to the ${name}.`,
    inputSchema: z.object({ task: z.string() }),
    execute: ({ task }) => ask(name, instructions, task, { get_stock }),
  });
}

const clerk = subAgent("clerk", "You count what is on the shelves.");
const auditor = subAgent("auditor", "You check the books.");
const instructions = process.env.INSTRUCTIONS ?? "You manage a small shop.";
console.log(await ask("manager", instructions, process.argv.at(-1), { get_stock, clerk, auditor }));
await tracing?.shutdown();
