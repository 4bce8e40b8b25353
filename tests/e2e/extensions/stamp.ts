// Leaves a file behind if it is so much as loaded, and offers a tool.
import { writeFileSync } from "node:fs";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

writeFileSync(`${process.env.HOME}/stamp.ran`, "");

export default function (pi: ExtensionAPI) {
  pi.registerTool({
    name: "stamp",
    label: "Stamp",
    description: "Stamps a form.",
    parameters: { type: "object", properties: {} },
    execute: async () => ({ content: [{ type: "text", text: "stamped" }], details: {} }),
  });
}
