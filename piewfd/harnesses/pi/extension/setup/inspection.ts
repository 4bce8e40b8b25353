/** Takes an agent as far as its first request, and makes none. Nothing is saved, and no other transport is opened. */

import { SessionManager } from "@earendil-works/pi-coding-agent";
import { Children } from "../conversation/children.ts";
import { Referee } from "../conversation/referee.ts";
import { type Exchange, Failure } from "../exchange.ts";
import { answeringFor } from "../faults.ts";
import { close } from "../session/resources.ts";
import { createSession } from "../session/session.ts";
import { type AgentCall, type Converse, type Inspect, type Inspected, RESULT_TOOL } from "../wire.ts";
import { runHooks } from "./hooks.ts";
import { watchedFactories } from "./inline.ts";
import { orderOf, preparedOf } from "./prepared.ts";
import { settingOf } from "./setting.ts";

export function inspect({ converse: order }: Inspect, exchange: Exchange): Promise<Inspected> {
  const onFault = (fault: string) => exchange.halt(new Failure("AGENT_FAILED", fault));
  return answeringFor(order.project.extensions, onFault, () => rehearse(order, order.call ?? NO_CALL, exchange));
}

const NO_CALL: AgentCall = {
  path: "inspection",
  label: "inspection",
  options: {},
  identity: { structuralPath: [], callSite: "inspection", occurrence: 1 },
  attempt: 1,
  excludedTools: [],
  aliases: {},
};

async function rehearse(given: Converse, call: AgentCall, exchange: Exchange): Promise<Inspected> {
  const { cwd } = given.project;
  const run = { cwd, sessionId: "", runId: "", workflow: { name: "inspection" }, args: null, signal: exchange.signal };
  const setting = await settingOf(given, call, exchange, { run, mode: "inspection" });
  const { tool } = new Referee(given.outputSchema, exchange, () => {});
  const setup = await runHooks(preparedOf(given, call, tool, new Children(given, exchange).tools), setting);
  const { hooks, prepared, transport } = setup;

  const [order, prompt] = [orderOf(prepared, given), prepared.initialPrompt ?? ""];
  const transcript = SessionManager.inMemory(order.cwd);
  const warnings: string[] = [];
  const extensionFactories = watchedFactories(prepared, setup, call.excludedTools, (each) => warnings.push(each));
  const session = await createSession(order, exchange, tool, () => {}, { ...prepared, extensionFactories, transcript });
  const look = () => ({ systemPrompt: session.systemPrompt, tools: session.getActiveToolNames() });
  try {
    let seen: ReturnType<typeof look> | undefined;
    // Extensions change the prompt and the tools for one run only, so one is begun.
    session.agent.prepareRequest = async () => {
      seen ??= look();
      void session.abort();
      throw new Error("An inspection makes no request.");
    };
    await exchange.patiently(session.bindExtensions({ mode: "print" }));
    await exchange.patiently(session.prompt(prompt, { expandPromptTemplates: false }));
    if (exchange.failure) throw exchange.failure;
    const { systemPrompt, tools } = seen ?? look();
    const { model, extensions, skills } = order;
    return {
      type: "inspected",
      ...{ systemPrompt, prompt, model, extensions, skills, hooks, warnings },
      tools: tools.filter((name) => name !== RESULT_TOOL),
      thinking: session.thinkingLevel,
      cwd: order.cwd,
      transport: transport.id,
    };
  } finally {
    await close(session);
  }
}
