// Provides the model `house/special`, at the address in HOUSE_URL.
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI) {
  pi.registerProvider("house", {
    baseUrl: process.env.HOUSE_URL,
    api: "openai-completions",
    apiKey: "unused",
    models: [
      {
        id: "special",
        name: "Special",
        reasoning: false,
        input: ["text"],
        contextWindow: 100_000,
        maxTokens: 1000,
        cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
      },
    ],
  });
}
