/** Runs the setup hooks of one attempt. Each one's work is judged as it returns, so a fault has a name and a file. */

import { statSync } from "node:fs";
import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { InlineExtension } from "@earendil-works/pi-coding-agent";
import {
  type AgentSetup,
  type AgentSetupContext,
  type AgentTransport,
  localAgentTransport,
  type ModelSpec,
  type PreparedAgentSession,
} from "pi-extensible-workflows";
import { type Exchange, Failure } from "../exchange.ts";
import { whereIn } from "../frames.ts";
import type { LoadedProject } from "../project/project.ts";
import { registeringIn } from "../registry/registrar.ts";
import type { AgentCall, Failed } from "../wire.ts";
import type { Ceiling } from "./ceiling.ts";
import { hasGuarded, heldTo, withOptions } from "./guards.ts";
import { editable, LEVELS, modelSpec, sealed } from "./prepared.ts";
import { select } from "./selectors.ts";

export interface Setting {
  project: LoadedProject;
  call: AgentCall;
  ceiling: Ceiling;
  context: AgentSetupContext;
  exchange: Exchange;
}

export interface Setup {
  hooks: string[];
  /** Those of them that the agent's children are held to. */
  guards: string[];
  prepared: PreparedAgentSession;
  transport: AgentTransport;
  /** The hook that chose the transport, as a message would name it. */
  origin?: string;
  /** The hook that added each inline extension, likewise. */
  authors: Map<InlineExtension, string>;
}

class HookFailure extends Failure {
  readonly #hook: string;

  constructor(hook: string, code: string, message: string) {
    super(code, message);
    this.#hook = hook;
  }

  override report(): Failed {
    return { ...super.report(), hook: this.#hook };
  }
}

export async function runHooks(baseline: PreparedAgentSession, setting: Setting): Promise<Setup> {
  const { project, call, context, exchange } = setting;
  const authors: Setup["authors"] = new Map();
  let setup: Setup = { hooks: [], guards: [], prepared: sealed(baseline), transport: localAgentTransport, authors };
  for (const { name, member, file } of project.registry.all("agentSetupHooks")) {
    const subject = `setup hook ${name}, of ${file},`;
    const own = setup.prepared.options;
    const lent = call.guards?.hooks.includes(name) && ({ ...own, ...call.guards.options } as typeof own);
    const agent = offer(lent ? { ...setup, prepared: withOptions(setup.prepared, lent) } : setup);
    const blaming = (verb: string) => (error: unknown) => {
      const { code, message } = Failure.of(error, "AGENT_FAILED");
      throw exchange.failure ?? new HookFailure(name, code, `The ${subject} ${verb}${message}${whereIn(file, error)}`);
    };
    if (exchange.failure) throw exchange.failure;
    const work = registeringIn(project.registry, [], async () => member.setup(agent, context));
    await exchange.patiently(work).catch(blaming("threw: "));
    const prepared = await judged(agent, baseline, setting).catch(blaming(""));
    const origin = agent.transport === setup.transport ? setup.origin : subject;
    for (const each of prepared.extensionFactories ?? []) authors.set(each, authors.get(each) ?? subject);
    setup = {
      hooks: [...setup.hooks, name],
      guards: hasGuarded(setup.prepared, prepared, baseline) ? [...setup.guards, name] : setup.guards,
      prepared: lent ? withOptions(prepared, own) : prepared,
      transport: agent.transport,
      origin,
      authors,
    };
  }
  if (exchange.failure) throw exchange.failure;
  return call.guards ? { ...setup, prepared: heldTo(call.guards, setup.prepared, baseline) } : setup;
}

function offer({ prepared, transport }: Setup): AgentSetup {
  const sessionInput = editable(prepared);
  const agent = { prompt: prepared.initialPrompt ?? "", options: sessionInput.options ?? {}, sessionInput, transport };
  return Object.defineProperty(agent, "prepared", { value: prepared, enumerable: true }) as AgentSetup;
}

async function judged(agent: AgentSetup, limit: PreparedAgentSession, setting: Setting): Promise<PreparedAgentSession> {
  try {
    const wanted = withOptionsApplied(agent, setting);
    requireSound(wanted, agent.transport, setting.project.surveyed.models, limit.model);
    return sealed(setting.ceiling.admit(wanted, limit));
  } catch (error) {
    if (error instanceof Failure) throw error;
    throw new Failure("INVALID_METADATA", `left the agent in a shape that cannot be used (${error}).`);
  }
}

/** The options have been read by now, but a hook may still change the session through three of them. */
function withOptionsApplied(agent: AgentSetup, { call, project }: Setting): PreparedAgentSession {
  const { options, prepared, sessionInput } = agent;
  const changed = (key: string) => !isDeepStrictEqual(options[key], prepared.options?.[key]) && options[key];
  const [model, tools, cwd] = ["model", "tools", "cwd"].map(changed);
  return {
    ...sessionInput,
    initialPrompt: agent.prompt,
    options,
    cwd: resolve(prepared.cwd, cwd || sessionInput.cwd),
    model: model ? modelCalled(model, call, project.surveyed.models, sessionInput.model) : sessionInput.model,
    tools: tools ? toolsChosen(tools, sessionInput.tools) : sessionInput.tools,
  };
}

function modelCalled(reference: string, call: AgentCall, available: string[], earlier: ModelSpec): ModelSpec {
  const [written, level] = withLevel(reference);
  const [name, aliasLevel] = withLevel(Object.hasOwn(call.aliases, written) ? `${call.aliases[written]}` : written);
  const [match, ...others] = available.filter((model) => model.slice(model.indexOf("/") + 1) === name);
  const full = match && others.length === 0 && !available.includes(name) ? match : name;
  return modelSpec(full, level ?? aliasLevel ?? earlier.thinking);
}

function withLevel(reference: string): [name: string, level?: string] {
  const level = LEVELS.find((each) => reference.endsWith(`:${each}`));
  return level ? [reference.slice(0, -level.length - 1), level] : [reference];
}

/** A name that the agent lacks stays in, for the ceiling to refuse. */
function toolsChosen(selectors: string[], held: string[]): string[] {
  return select([...new Set([...held, ...selectors.filter((each) => /^[\w.-]+$/.test(each))])], selectors);
}

function requireSound(wanted: PreparedAgentSession, transport: AgentTransport, models: string[], given: ModelSpec) {
  const { initialPrompt, model, cwd, systemPrompt = "", systemPromptAppend = "" } = wanted;
  const faults: [found: boolean, fault: string][] = [
    [typeof initialPrompt !== "string" || !initialPrompt.trim(), "a prompt that is no text, or is blank"],
    [typeof systemPrompt !== "string" || typeof systemPromptAppend !== "string", "a system prompt that is no text"],
    [!statSync(cwd, { throwIfNoEntry: false })?.isDirectory(), `the cwd ${cwd}, which is no folder`],
    [!LEVELS.includes(model.thinking ?? "off"), `a thinking level that is none of ${LEVELS.join(", ")}`],
    [
      typeof transport?.id !== "string" || !transport.id || typeof transport.createSession !== "function",
      "a transport that lacks an id or a createSession",
    ],
  ];
  const fault = faults.find(([found]) => found)?.[1];
  if (fault) throw new Failure("INVALID_METADATA", `gave the agent ${fault}.`);

  // Another transport may have models that Pi does not.
  const name = `${model.provider}/${model.model}`;
  if (transport === localAgentTransport && name !== `${given.provider}/${given.model}` && !models.includes(name)) {
    const advice = "`pi --list-models` shows those that are.";
    throw new Failure("UNKNOWN_MODEL", `chose the model ${name.replace(/\/$/, "")}, which is not available. ${advice}`);
  }
}
