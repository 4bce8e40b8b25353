/** One agent's Pi session, with exactly the model, tools, extensions, skills and context that were ordered. */

import type { ModelThinkingLevel } from "@earendil-works/pi-ai";
import {
  type AgentSession,
  createAgentSession,
  type ExtensionFactory,
  type SessionEntry,
  type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { loaded } from "./editions.ts";
import type { Exchange } from "./exchange.ts";
import { NO_OTHER_MCP_TOOLS } from "./mcp.ts";
import { availableModel } from "./models.ts";
import { loadForAgent } from "./resources.ts";
import { bashFor, isIndirect, isWorkflowTool } from "./tools.ts";
import { openTranscript } from "./transcript.ts";
import type { Accounting, Converse } from "./wire.ts";

/** The session is not started yet, and the caller must close it. */
export async function createSession(
  order: Converse,
  exchange: Exchange,
  resultTool: ToolDefinition,
  inline: ExtensionFactory,
): Promise<AgentSession> {
  const project = await exchange.patiently(loaded(order.project));
  const modelRuntime = await exchange.patiently(project.models.forSession());
  const model = await exchange.patiently(availableModel(modelRuntime, order.model));
  // The order names what it needs of the packages, which Pi would otherwise look through for every agent.
  const settingsManager = project.settings.copy({ packages: [] });
  const resourceLoader = await exchange.patiently(loadForAgent(order, settingsManager, inline));
  const hasOwnBash = resourceLoader.getExtensions().extensions.some(({ tools }) => tools.has("bash"));
  const { session } = await createAgentSession({
    cwd: order.cwd,
    modelRuntime,
    model,
    thinkingLevel: order.thinking as ModelThinkingLevel,
    settingsManager,
    resourceLoader,
    sessionManager: openTranscript(order.sessionFile, order.cwd, exchange),
    tools: [...order.tools.filter((name) => !isWorkflowTool(name)), resultTool.name, NO_OTHER_MCP_TOOLS],
    customTools: hasOwnBash ? [resultTool] : [resultTool, bashFor(order, settingsManager)],
  });
  // Allowing a tool by name also shows it to the model, even one that asked not to be shown.
  const indirect = session.getAllTools().filter(isIndirect);
  if (indirect.length > 0) {
    session.setActiveToolsByName(
      session.getActiveToolNames().filter((name) => !indirect.some((tool) => tool.name === name)),
    );
  }
  return session;
}

export function spentBy(session: AgentSession): Accounting {
  const { tokens, cost } = session.getSessionStats();
  const { input, output, cacheRead, cacheWrite } = tokens;
  return {
    // An extension's provider may estimate, and the daemon counts whole tokens.
    input: Math.round(input) || 0,
    output: Math.round(output) || 0,
    cacheRead: Math.round(cacheRead) || 0,
    cacheWrite: Math.round(cacheWrite) || 0,
    cost: Number(cost.toFixed(12)) || 0,
    reasoning: Math.round(reasoningIn(session.sessionManager.getEntries())) || 0,
  };
}

/** Pi's totals leave these tokens out. */
function reasoningIn(entries: SessionEntry[]): number {
  return entries
    .map((entry) => (entry.type === "message" ? entry.message : entry))
    .reduce((sum, spender) => sum + (("usage" in spender && spender.usage?.reasoning) || 0), 0);
}
