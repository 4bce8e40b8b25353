/**
 * Runs the setup hooks of one attempt. Each hook's changes are validated as it returns, so an error can name the hook.
 *
 * A hook may restrict an agent by what it adds. Such a hook is a guard, and it also runs for the agent's children with
 * the parent's options, because a model writes a child's options and must not be able to avoid it.
 */

import { statSync } from "node:fs";
import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { ExtensionFactory, InlineExtension } from "@earendil-works/pi-coding-agent";
import {
  type AgentInspectionMode,
  type AgentSetup,
  type AgentSetupContext,
  type AgentTransport,
  LOCAL_TRANSPORT,
  localAgentTransport,
  type ModelSpec,
  type PreparedAgentSession,
  type WorkflowRunContext,
} from "pi-extensible-workflows";
import { type Exchange, Failure } from "../exchange.ts";
import { errorLocation } from "../extension-errors.ts";
import { observeToolRegistrations } from "../pi-internals.ts";
import { cachedProject } from "../project/cache.ts";
import type { LoadedProject } from "../project/project.ts";
import { withRegistry } from "../project/registry.ts";
import { deepFreeze, modelSpec, splitThinkingLevel, THINKING_LEVELS } from "../util.ts";
import type { AgentCall, Guards, RunAgent } from "../wire.ts";
import { exactPolicy, ResourceLimits, toolNames } from "./limits.ts";
import { editableCopy, frozenCopy } from "./prepared.ts";
import { select } from "./selectors.ts";

/** What an attempt's hooks and its transport work with. */
export interface HookEnvironment {
  project: LoadedProject;
  call: AgentCall;
  limits: ResourceLimits;
  context: AgentSetupContext;
  exchange: Exchange;
}

/** The agent as the hooks have left it. */
export interface SetupResult {
  hooks: string[];
  /** The hooks that also apply to the agent's children. */
  guards: string[];
  prepared: PreparedAgentSession;
  transport: AgentTransport;
  /** The hook that chose the transport, as an error message names it. */
  origin?: string;
  /** The hook that added each inline extension, as an error message names it. */
  authors: Map<InlineExtension, string>;
}

/** Run every setup hook in order, starting from the session that the agent was given. */
export async function runSetupHooks(given: PreparedAgentSession, environment: HookEnvironment): Promise<SetupResult> {
  const { project, call, context, exchange } = environment;
  const [prepared, authors] = [frozenCopy(given), new Map<InlineExtension, string>()];
  const setup: SetupResult = { hooks: [], guards: [], prepared, transport: localAgentTransport, authors };
  for (const { name, member, file } of project.registry.all("agentSetupHooks")) {
    const [before, subject] = [setup.prepared, `setup hook ${name}, of ${file},`];
    const inherited = call.guards?.hooks.includes(name) && { ...before.options, ...call.guards.options };
    const agent = createAgentSetup(inherited ? withOptions(before, inherited) : before, setup.transport);
    const failWith = (verb: string) => (error: unknown) => {
      const { code, message } = Failure.from(error, "AGENT_FAILED");
      throw (
        exchange.failure ?? new Failure(code, `The ${subject} ${verb}${message}${errorLocation(file, error)}`, name)
      );
    };
    if (exchange.failure) throw exchange.failure;
    const work = withRegistry(project.registry, [], async () => member.setup(agent, context));
    await exchange.waitFor(work).catch(failWith("threw: "));
    const after = await validateSetup(agent, given, environment).catch(failWith(""));

    setup.hooks.push(name);
    if (addsGuard(before, after, given)) setup.guards.push(name);
    if (agent.transport !== setup.transport) [setup.transport, setup.origin] = [agent.transport, subject];
    for (const each of after.extensionFactories ?? []) authors.set(each, authors.get(each) ?? subject);
    setup.prepared = inherited ? withOptions(after, before.options) : after;
  }
  if (exchange.failure) throw exchange.failure;
  return call.guards ? { ...setup, prepared: applyInheritedGuards(call.guards, setup.prepared, given) } : setup;
}

function createAgentSetup(prepared: PreparedAgentSession, transport: AgentTransport): AgentSetup {
  const sessionInput = editableCopy(prepared);
  const agent = { prompt: prepared.initialPrompt ?? "", options: sessionInput.options ?? {}, sessionInput, transport };
  return Object.defineProperty(agent, "prepared", { value: prepared, enumerable: true }) as AgentSetup;
}

/** Return the session that a hook has left, or throw if it is unusable or exceeds `limit`. */
async function validateSetup(agent: AgentSetup, limit: PreparedAgentSession, environment: HookEnvironment) {
  try {
    const wanted = withOptionsApplied(agent, environment);
    requireUsable(wanted, agent.transport, environment.project.snapshot.models, limit.model);
    return frozenCopy(environment.limits.apply(wanted, limit));
  } catch (error) {
    if (error instanceof Failure) throw error;
    throw new Failure("INVALID_METADATA", `left the agent with an invalid setup (${error}).`);
  }
}

/** Apply a hook's changes to the options `model`, `tools` and `cwd`. The daemon has already read all the others. */
function withOptionsApplied(agent: AgentSetup, { call, project }: HookEnvironment): PreparedAgentSession {
  const { options, prepared, sessionInput } = agent;
  const changed = (key: string) => !isDeepStrictEqual(options[key], prepared.options?.[key]) && options[key];
  const [model, tools, cwd] = ["model", "tools", "cwd"].map(changed);
  return {
    ...sessionInput,
    initialPrompt: agent.prompt,
    options,
    cwd: resolve(prepared.cwd, cwd || sessionInput.cwd),
    model: model ? resolveModel(model, call, project.snapshot.models, sessionInput.model) : sessionInput.model,
    tools: tools ? selectTools(tools, sessionInput.tools) : sessionInput.tools,
  };
}

function resolveModel(reference: string, call: AgentCall, available: string[], earlier: ModelSpec): ModelSpec {
  const [written, level] = splitThinkingLevel(reference);
  const target = Object.hasOwn(call.aliases, written) ? `${call.aliases[written]}` : written;
  const [name, aliasLevel] = splitThinkingLevel(target);
  const [match, ...others] = available.filter((model) => model.slice(model.indexOf("/") + 1) === name);
  const full = match && others.length === 0 && !available.includes(name) ? match : name;
  return modelSpec(full, level ?? aliasLevel ?? earlier.thinking);
}

/** Apply tool selectors. A name that the agent lacks is kept, so that `ResourceLimits` refuses it. */
function selectTools(selectors: string[], current: string[]): string[] {
  return select([...new Set([...current, ...selectors.filter((each) => /^[\w.-]+$/.test(each))])], selectors);
}

function requireUsable(wanted: PreparedAgentSession, transport: AgentTransport, models: string[], given: ModelSpec) {
  const { initialPrompt, model, cwd, systemPrompt = "", systemPromptAppend = "" } = wanted;
  const checks: [found: boolean, reason: string][] = [
    [typeof initialPrompt !== "string" || !initialPrompt.trim(), "a prompt that is not text, or is blank"],
    [typeof systemPrompt !== "string" || typeof systemPromptAppend !== "string", "a system prompt that is not text"],
    [!statSync(cwd, { throwIfNoEntry: false })?.isDirectory(), `the cwd ${cwd}, which is not a folder`],
    [
      !THINKING_LEVELS.includes(model.thinking ?? "off"),
      `a thinking level that is not one of ${THINKING_LEVELS.join(", ")}`,
    ],
    [
      typeof transport?.id !== "string" || !transport.id || typeof transport.createSession !== "function",
      "a transport that lacks an id or a createSession",
    ],
  ];
  const reason = checks.find(([found]) => found)?.[1];
  if (reason) throw new Failure("INVALID_METADATA", `gave the agent ${reason}.`);

  // Another transport may have models that Pi does not.
  const name = `${model.provider}/${model.model}`;
  if (transport === localAgentTransport && name !== `${given.provider}/${given.model}` && !models.includes(name)) {
    const advice = "`pi --list-models` shows those that are.";
    throw new Failure("UNKNOWN_MODEL", `chose the model ${name.replace(/\/$/, "")}, which is not available. ${advice}`);
  }
}

/** Load the project, and build the context that hooks and the transport are called with. */
export async function createHookEnvironment(
  request: RunAgent,
  call: AgentCall,
  exchange: Exchange,
  { run, mode, local }: { run: WorkflowRunContext; mode: AgentInspectionMode; local?: AgentTransport },
): Promise<HookEnvironment> {
  const project = await exchange.waitFor(cachedProject(request.project));
  const context = Object.freeze({
    run,
    mode,
    identity: deepFreeze(call.identity),
    attempt: call.attempt,
    interrupted: deepFreeze(call.interrupted),
    signal: exchange.signal,
    env: Object.freeze({ ...request.env }),
    [LOCAL_TRANSPORT]: local,
  });
  const limits = new ResourceLimits(request.project, project.snapshot, call.excludedTools);
  return { project, call, context, exchange, limits };
}

/** Whether a hook's changes may restrict the agent: a new folder, an inline extension or a replaced tool. */
function addsGuard(before: PreparedAgentSession, after: PreparedAgentSession, given: PreparedAgentSession): boolean {
  return (
    after.cwd !== before.cwd ||
    (after.extensionFactories ?? []).some((each) => !before.extensionFactories?.includes(each)) ||
    replacementTools(after, given).some((each) => !before.customTools?.includes(each))
  );
}

/** Return the custom tools that replace one that the agent was given. */
export function replacementTools({ customTools = [] }: PreparedAgentSession, given: PreparedAgentSession) {
  return customTools.filter((tool) => given.tools.includes(tool.name) && !given.customTools?.includes(tool));
}

function withOptions(prepared: PreparedAgentSession, options: PreparedAgentSession["options"]) {
  return frozenCopy({ ...prepared, options });
}

/** Restore all of a child's extensions, and remove each tool that was replaced for an ancestor but not for it. */
function applyInheritedGuards(guards: Guards, prepared: PreparedAgentSession, given: PreparedAgentSession) {
  const replaced = replacementTools(prepared, given).map(({ name }) => name);
  const isAllowed = (name: string) => !guards.standIns.includes(name) || replaced.includes(name);
  const tools = prepared.tools.filter(isAllowed);
  const customTools = prepared.customTools?.filter(({ name }) => isAllowed(name));
  const { projectTrusted = false, selectedSkills: skills = [] } = prepared.resourcePolicy ?? {};
  const extensions = given.resourcePolicy?.selectedExtensions ?? [];
  const resourcePolicy = exactPolicy(projectTrusted, { skills, extensions, tools });
  return frozenCopy({ ...prepared, tools, customTools, resourcePolicy });
}

/** Wrap the inline extensions to warn of each tool that they register and the agent does not get. Pi says nothing. */
export function withToolWarnings(
  prepared: PreparedAgentSession,
  { authors }: SetupResult,
  excluded: readonly string[],
  warn: (message: string) => void,
): InlineExtension[] {
  const expected = [...toolNames(prepared), ...excluded];
  return (prepared.extensionFactories ?? []).map((extension) => {
    const subject = `An inline extension from the ${authors.get(extension) ?? "transport"}`;
    const advice = "A hook gives a new tool through `sessionInput.customTools`.";
    const factory: ExtensionFactory = (pi) => {
      observeToolRegistrations(pi, (name) => {
        if (!expected.includes(name)) warn(`${subject} registers ${name}, which the agent does not get. ${advice}`);
      });
      return typeof extension === "function" ? extension(pi) : extension.factory(pi);
    };
    return typeof extension === "function" ? factory : { ...extension, factory };
  });
}
