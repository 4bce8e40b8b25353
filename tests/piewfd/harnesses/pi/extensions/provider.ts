/** Serves the scripted model under another provider's name. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type ExtensionAPI, getAgentDir } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI) {
  const { scripted } = JSON.parse(readFileSync(join(getAgentDir(), "models.json"), "utf8")).providers;
  const model = { ...scripted.models[0], id: "team/large", name: "Large", input: ["text"] };
  pi.registerProvider("gateway", { ...scripted, apiKey: "gateway-key", models: [model] });
  pi.on("session_shutdown", () => pi.unregisterProvider("gateway"));
}
