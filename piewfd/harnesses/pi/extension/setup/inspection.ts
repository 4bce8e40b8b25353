/**
 * Shows what an agent would be given, by running it up to its first request.
 *
 * No request is made, nothing is saved, and no custom transport is opened.
 */

import { SessionManager } from "@earendil-works/pi-coding-agent";
import { ChildTools } from "../conversation/children.ts";
import { ResultValidator } from "../conversation/result-validator.ts";
import { createSession } from "../conversation/session.ts";
import type { Exchange } from "../exchange.ts";
import { haltOnUncaught } from "../extension-errors.ts";
import { RequestGate } from "../pi-internals.ts";
import { closeSession } from "../session/resources.ts";
import { type AgentCall, type Inspect, type Inspected, RESULT_TOOL, type RunAgent } from "../wire.ts";
import { applyToRequest, runSetupHooks, toPreparedSession, withToolWarnings } from "./hooks.ts";

/** Return an agent's system prompt, tools and resources, as its hooks and extensions leave them. */
export function inspect({ agent, call }: Inspect, exchange: Exchange): Promise<Inspected> {
  return haltOnUncaught(exchange, "AGENT_FAILED", agent.project.extensions, () => inspectAgent(agent, call, exchange));
}

async function inspectAgent(given: RunAgent, call: AgentCall, exchange: Exchange): Promise<Inspected> {
  const { cwd } = given.project;
  const run = { cwd, sessionId: "", runId: "", workflow: { name: "inspection" }, args: null, signal: exchange.signal };
  const { tool } = new ResultValidator(given.outputSchema, exchange, () => {});
  const initial = toPreparedSession(given, call, tool, new ChildTools(given, exchange).tools);
  const setup = await runSetupHooks(given, call, exchange, initial, { run, mode: "inspection" });
  const { hooks, prepared, transport } = setup;

  const [request, prompt] = [applyToRequest(prepared, given), prepared.initialPrompt ?? ""];
  const transcript = SessionManager.inMemory(request.cwd);
  const warnings: string[] = [];
  const extensionFactories = withToolWarnings(prepared, setup, call.excludedTools, (each) => warnings.push(each));
  const extras = { ...prepared, extensionFactories, transcript };
  const session = await createSession(request, exchange, tool, () => {}, extras);
  const snapshot = () => ({ systemPrompt: session.systemPrompt, tools: session.getActiveToolNames() });
  try {
    let seen: ReturnType<typeof snapshot> | undefined;
    // Extensions change the prompt and the tools only while Pi's loop runs, so start it and stop at the gate.
    new RequestGate(session, exchange, async () => {
      seen ??= snapshot();
      void session.abort();
      throw new Error("An inspection makes no request.");
    });
    await exchange.waitFor(session.bindExtensions({ mode: "print" }));
    await exchange.waitFor(session.prompt(prompt, { expandPromptTemplates: false }));
    if (exchange.failure) throw exchange.failure;
    const { systemPrompt, tools } = seen ?? snapshot();
    const { model, extensions, skills } = request;
    return {
      type: "inspected",
      ...{ systemPrompt, prompt, model, extensions, skills, hooks, warnings },
      tools: tools.filter((name) => name !== RESULT_TOOL),
      thinking: session.thinkingLevel,
      transport: transport.id,
    };
  } finally {
    await closeSession(session);
  }
}
