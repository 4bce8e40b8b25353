/** Creates an agent's Pi session, with exactly the requested model, tools, extensions, skills and context. */

import type { AssistantMessage, ModelThinkingLevel, Usage } from "@earendil-works/pi-ai";
import {
  type AgentSession,
  createAgentSession,
  type ExtensionFactory,
  type InlineExtension,
  type SessionManager,
  type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import type { Exchange } from "../exchange.ts";
import { refreshIfStale } from "../project/credentials.ts";
import { cachedProject } from "../project/project.ts";
import { requireModel } from "../session/models.ts";
import { loadForAgent } from "../session/resources.ts";
import { createBashTool, isIndirect, isWorkflowTool, sandboxedTools } from "../session/tools.ts";
import { modelSpec } from "../util.ts";
import type { Accounting, RunAgent } from "../wire.ts";
import { openTranscript, sectionEntries } from "./transcript.ts";

/** Pi lets every MCP tool past a list of allowed tools, unless the list has a name with this prefix. */
const NO_OTHER_MCP_TOOLS = "mcp__";

/** The parts of a session that are objects in this process, and so cannot come in the daemon's request. */
export interface SessionExtras {
  customTools?: readonly ToolDefinition[];
  extensionFactories?: readonly InlineExtension[];
  /** Replaces the default result tool. */
  resultTool?: ToolDefinition;
  /** Replaces the request's session file. */
  transcript?: SessionManager;
}

/** Create the session without starting it. The caller must close it. */
export async function createSession(
  request: RunAgent,
  exchange: Exchange,
  plainResultTool: ToolDefinition,
  inline: ExtensionFactory,
  { customTools = [], extensionFactories = [], resultTool = plainResultTool, transcript }: SessionExtras = {},
): Promise<AgentSession> {
  const project = await exchange.waitFor(cachedProject(request.project));
  await exchange.waitFor(refreshIfStale(project.runtime, modelSpec(request.model).provider));
  const modelRuntime = await exchange.waitFor(project.runtimeForSession());
  const model = await exchange.waitFor(requireModel(modelRuntime, request.model));
  // The request lists what it needs from packages, so Pi need not search them again for every agent.
  const settingsManager = project.settings.copy({ packages: [] }, request.cwd);
  const resourceLoader = await exchange.waitFor(
    loadForAgent(request, project.modules, settingsManager, ...extensionFactories, inline),
  );
  const hasOwnBash = resourceLoader.getExtensions().extensions.some(({ tools }) => tools.has("bash"));
  const added = [...customTools, resultTool];
  // If two tools have the same name, the later one is used.
  const supplied = request.sandbox
    ? [...added, ...sandboxedTools(request, request.sandbox, settingsManager)]
    : [...(hasOwnBash ? [] : [createBashTool(request, settingsManager)]), ...added];
  const { session } = await createAgentSession({
    cwd: request.cwd,
    modelRuntime,
    model,
    thinkingLevel: request.thinking as ModelThinkingLevel,
    settingsManager,
    resourceLoader,
    sessionStartEvent: Object.assign({ type: "session_start", reason: "startup" } as const, {
      settings: request.settings ?? {},
    }),
    sessionManager: transcript ?? openTranscript(request, exchange),
    tools: [
      ...request.tools.filter((name) => !isWorkflowTool(name) && !(request.sandbox && name === "powershell")),
      ...added.map(({ name }) => name),
      NO_OTHER_MCP_TOOLS,
    ],
    customTools: supplied,
  });
  // Allowing a tool by name also shows it to the model, even one that asked not to be shown.
  const indirect = session.getAllTools().filter(isIndirect);
  const shown = session.getActiveToolNames().filter((name) => !indirect.some((tool) => tool.name === name));
  if (indirect.length > 0) session.setActiveToolsByName(shown);
  return session;
}

const NO_TOKENS = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };

/** Move a summary's usage to an entry of its own. Pi saves it only with a compaction that succeeds, and only in part. */
export function recordSummaryUsage(session: AgentSession, reply: AssistantMessage): void {
  const { provider, model, usage } = reply;
  session.sessionManager.appendUsage("summary", provider, model, usage);
  reply.usage = { ...NO_TOKENS, totalTokens: 0, cost: { ...NO_TOKENS, total: 0 } };
}

/** Report what a reply has cost as soon as the provider says, since a blocked or killed host never saves that reply. */
export function meterRepliesEarly(session: AgentSession, exchange: Exchange): void {
  let isMetered = false;
  session.agent.subscribe((event) => {
    if (event.type === "message_start") isMetered = false;
    if (isMetered || event.type !== "message_update" || event.message.role !== "assistant") return;
    isMetered = true;
    const { api, usage } = event.message;
    // Other APIs, and gateways that say nothing of the cache, may begin with an estimate.
    if (api !== "anthropic-messages" || usage.cacheRead + usage.cacheWrite === 0) return;
    exchange.send({ type: "metered", spent: sessionUsage(session, usage) });
  });
}

/**
 * Total a session's tokens and cost as Pi does, but with reasoning tokens and without a handle's other turns.
 * `unsaved` is that of a reply which is still streaming.
 */
export function sessionUsage(session: AgentSession, ...unsaved: Usage[]): Accounting {
  const usages = sectionEntries(session.sessionManager)
    .map((entry) => (entry.type === "message" ? entry.message : entry))
    .flatMap((spender) => ("usage" in spender && spender.usage ? [spender.usage] : []))
    .concat(unsaved);
  const total = (of: (usage: Usage) => number | undefined) => usages.reduce((sum, each) => sum + (of(each) || 0), 0);
  return {
    // An extension's provider may estimate, and the daemon counts whole tokens.
    input: Math.round(total(({ input }) => input)),
    output: Math.round(total(({ output }) => output)),
    cacheRead: Math.round(total(({ cacheRead }) => cacheRead)),
    cacheWrite: Math.round(total(({ cacheWrite }) => cacheWrite)),
    cost: Number(total(({ cost }) => cost.total).toFixed(12)),
    reasoning: Math.round(total(({ reasoning }) => reasoning)),
  };
}
