/** Leaves a trace when it is loaded, and adds a tool and a command. */

import { appendFileSync } from "node:fs";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI) {
  appendFileSync("greeter.log", "loaded\n");
  pi.registerCommand("greet", { handler: async () => {} });
  pi.registerTool({
    name: "greet",
    label: "Greet",
    description: "Says hello",
    parameters: { type: "object" },
    execute: async () => ({ content: [{ type: "text", text: "hello" }], details: {} }),
  });
  pi.on("session_shutdown", () => appendFileSync("greeter.log", "shut down\n"));
}
