/** MCP servers connect in the background, and their tools can be listed, and so selected, only once they have. */

import { setTimeout } from "node:timers/promises";
import type { AgentSession, LoadExtensionsResult } from "@earendil-works/pi-coding-agent";

/** As long as Pi holds up a first prompt for them. */
const CONNECT_MS = 10_000;

/** Pi lets every MCP tool past a list of allowed tools, unless that list has a name like this in it. */
export const NO_OTHER_MCP_TOOLS = "mcp__";

/** Waits for the servers, and gives a line for each whose tools have not come. */
export async function connectServers(session: AgentSession, loaded: LoadExtensionsResult): Promise<string[]> {
  const overdue = setTimeout(CONNECT_MS, "it took too long to connect", { ref: false });
  // Servers whose tools are for scripts are pending namespaces.
  const outcomes = [...loaded.runtime.pendingNamespaces.values()].map(async ({ namespace, ready }) => {
    const trouble = await Promise.race([ready.catch(String), overdue]);
    return trouble ? [`Agents will not have the tools of ${namespace.name}: ${trouble}`] : [];
  });
  // The rest are awaited only by a handler for the first prompt. Users' handlers must not hear of a prompt.
  const mcp = loaded.extensions.find(({ path }) => path === "builtin:mcp");
  for (const handler of mcp?.handlers.get("before_agent_start") ?? []) {
    await handler({ systemPromptOptions: { sections: {} } }, session.extensionRunner.createContext());
  }
  return (await Promise.all(outcomes)).flat();
}
