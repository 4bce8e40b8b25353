/** Blocks each command that has the word "forbidden" in it. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI) {
  pi.on("tool_call", ({ input }) =>
    JSON.stringify(input).includes("forbidden") ? { block: true, reason: "Censored." } : undefined,
  );
}
