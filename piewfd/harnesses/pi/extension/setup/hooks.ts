/**
 * Runs the setup hooks of one attempt. Each hook's changes are validated as it returns, so an error can name the hook.
 *
 * A hook may restrict an agent by what it adds. Such a hook is a guard, and it also runs for the agent's children with
 * the parent's options, because a model writes a child's options and must not be able to avoid it.
 */

import { statSync } from "node:fs";
import { resolve } from "node:path";
import { isDeepStrictEqual } from "node:util";
import {
  type ExtensionFactory,
  getAgentDir,
  type InlineExtension,
  type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import {
  type AgentSetup,
  type AgentSetupContext,
  type AgentTransport,
  LOCAL_TRANSPORT,
  localAgentTransport,
  type ModelSpec,
  type PreparedAgentSession,
  type SessionInput,
} from "pi-extensible-workflows";
import { type Exchange, Failure } from "../exchange.ts";
import { errorLocation } from "../extension-errors.ts";
import { observeToolRegistrations } from "../pi-internals.ts";
import { cachedProject } from "../project/project.ts";
import { withRegistry } from "../project/registry.ts";
import { runExtensionCode } from "../running-code.ts";
import { deepFreeze, isText, modelSpec, splitThinkingLevel, THINKING_LEVELS } from "../util.ts";
import type { AgentCall, Guards, RunAgent } from "../wire.ts";
import { exactPolicy, ResourceLimits, toolNames } from "./limits.ts";
import { select } from "./selectors.ts";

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
  context: AgentSetupContext;
  limits: ResourceLimits;
}

/** Run every setup hook in order, starting from the session that the agent was given. */
export async function runSetupHooks(
  request: RunAgent,
  call: AgentCall,
  exchange: Exchange,
  given: PreparedAgentSession,
  { run, mode, local }: Pick<AgentSetupContext, "run" | "mode"> & { local?: AgentTransport },
): Promise<SetupResult> {
  const { registry, snapshot } = await exchange.waitFor(cachedProject(request.project));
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
  const limits = new ResourceLimits(request.project, snapshot, call.excludedTools);

  /** Return the session that a hook has left, or throw if it is unusable or has more than the agent was given. */
  async function validate(agent: AgentSetup): Promise<PreparedAgentSession> {
    try {
      const wanted = withOptionsApplied(agent, call, snapshot.models);
      requireUsable(wanted, agent.transport, snapshot.models, given.model);
      return frozenCopy(limits.apply(wanted, given));
    } catch (error) {
      if (error instanceof Failure) throw error;
      throw new Failure("INVALID_METADATA", `left the agent with an invalid setup (${error}).`);
    }
  }

  const [prepared, transport, authors] = [frozenCopy(given), localAgentTransport, new Map<InlineExtension, string>()];
  const setup: SetupResult = { hooks: [], guards: [], prepared, transport, authors, context, limits };
  for (const { name, member, file } of registry.all("agentSetupHooks")) {
    const [before, subject] = [setup.prepared, `setup hook ${name}, of ${file},`];
    const inherited = call.guards?.hooks.includes(name) && { ...before.options, ...call.guards.options };
    const agent = createAgentSetup(inherited ? frozenCopy({ ...before, options: inherited }) : before, setup.transport);
    const failWith = (verb: string) => (error: unknown) => {
      const { code, message } = Failure.from(error, "AGENT_FAILED");
      const description = `The ${subject} ${verb}${message}${errorLocation(file, error)}`;
      throw exchange.failure ?? new Failure(code, description, name);
    };
    if (exchange.failure) throw exchange.failure;
    const code = { extension: file, part: `the setup hook ${name}` };
    const work = withRegistry(registry, [], async () => runExtensionCode(code, () => member.setup(agent, context)));
    await exchange.waitFor(work).catch(failWith("threw: "));
    const after = await validate(agent).catch(failWith(""));

    setup.hooks.push(name);
    if (addsGuard(before, after, given)) setup.guards.push(name);
    if (agent.transport !== setup.transport) [setup.transport, setup.origin] = [agent.transport, subject];
    for (const each of after.extensionFactories ?? []) authors.set(each, authors.get(each) ?? subject);
    setup.prepared = inherited ? frozenCopy({ ...after, options: before.options }) : after;
  }
  if (exchange.failure) throw exchange.failure;
  return call.guards ? { ...setup, prepared: applyInheritedGuards(call.guards, setup.prepared, given) } : setup;
}

/** Build the `agent` that a hook is called with, which holds a copy of the session for it to change. */
function createAgentSetup(prepared: PreparedAgentSession, transport: AgentTransport): AgentSetup {
  const { initialPrompt: prompt = "", resultTool, customTools = [], extensionFactories = [], ...data } = prepared;
  const sessionInput: SessionInput = {
    ...structuredClone(data),
    tools: [...data.tools],
    resultTool: resultTool && { ...resultTool },
    customTools: [...customTools],
    extensionFactories: [...extensionFactories],
  };
  const agent = { prompt, options: sessionInput.options ?? {}, sessionInput, transport };
  return Object.defineProperty(agent, "prepared", { value: prepared, enumerable: true }) as AgentSetup;
}

/** Apply a hook's changes to the options `model`, `tools` and `cwd`. The daemon has already read all the others. */
function withOptionsApplied(agent: AgentSetup, call: AgentCall, models: string[]): PreparedAgentSession {
  const { options, prepared, sessionInput } = agent;
  const changed = (key: string) => !isDeepStrictEqual(options[key], prepared.options?.[key]) && options[key];
  const [model, tools, cwd] = ["model", "tools", "cwd"].map(changed);
  return {
    ...sessionInput,
    initialPrompt: agent.prompt,
    options,
    cwd: resolve(prepared.cwd, cwd || sessionInput.cwd),
    model: model ? resolveModel(model, call, models, sessionInput.model) : sessionInput.model,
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
  const refuse = (what: string) => new Failure("INVALID_METADATA", `gave the agent ${what}.`);
  if (!isText(initialPrompt)) throw refuse("a prompt that is not text, or is blank");
  if (typeof systemPrompt !== "string" || typeof systemPromptAppend !== "string") {
    throw refuse("a system prompt that is not text");
  }
  if (!statSync(cwd, { throwIfNoEntry: false })?.isDirectory()) throw refuse(`the cwd ${cwd}, which is not a folder`);
  if (!THINKING_LEVELS.includes(model.thinking ?? "off")) {
    throw refuse(`a thinking level that is not one of ${THINKING_LEVELS.join(", ")}`);
  }
  if (typeof transport?.id !== "string" || !transport.id || typeof transport.createSession !== "function") {
    throw refuse("a transport that lacks an id or a createSession");
  }

  // Another transport may have models that Pi does not.
  const name = `${model.provider}/${model.model}`;
  if (transport === localAgentTransport && name !== `${given.provider}/${given.model}` && !models.includes(name)) {
    const advice = "`pi --list-models` lists the available models.";
    throw new Failure("UNKNOWN_MODEL", `chose the model ${name.replace(/\/$/, "")}, which is not available. ${advice}`);
  }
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

/** Restore all of a child's extensions, and remove each tool that was replaced for an ancestor but not for it. */
function applyInheritedGuards(guards: Guards, prepared: PreparedAgentSession, given: PreparedAgentSession) {
  const replaced = replacementTools(prepared, given).map(({ name }) => name);
  const isAllowed = (name: string) => !guards.replacedTools.includes(name) || replaced.includes(name);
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

/** Describe a request as the session that the first hook sees. */
export function toPreparedSession(
  request: RunAgent,
  call: AgentCall,
  resultTool: ToolDefinition,
  customTools: ToolDefinition[],
): PreparedAgentSession {
  const { tools, extensions } = request;
  const skills = request.skills.map(({ name }) => name);
  return {
    cwd: request.cwd,
    model: modelSpec(request.model, request.thinking),
    tools,
    sessionLabel: call.label,
    initialPrompt: request.prompt,
    agentDir: getAgentDir(),
    resultTool,
    customTools,
    sessionPath: request.continuation ? request.sessionFile : undefined,
    systemPrompt: request.systemPrompt,
    systemPromptAppend: request.systemPromptAppend ?? "",
    contextFiles: request.contextFiles,
    resourcePolicy: exactPolicy(request.project.trusted, { skills, extensions, tools }),
    options: call.options,
  };
}

/** Return the request with the hooks' changes. `prepared` must have passed `ResourceLimits`. */
export function applyToRequest(prepared: PreparedAgentSession, request: RunAgent): RunAgent {
  const { cwd, model, resourcePolicy: policy } = prepared;
  return {
    ...request,
    cwd,
    env: { ...request.env, PWD: cwd },
    model: `${model.provider}/${model.model}`,
    thinking: model.thinking ?? request.thinking,
    tools: [...prepared.tools],
    extensions: request.extensions.filter((path) => policy?.selectedExtensions?.includes(path)),
    skills: request.skills.filter(({ name }) => policy?.selectedSkills?.includes(name)),
    contextFiles: [...(prepared.contextFiles ?? request.contextFiles)],
    systemPrompt: prepared.systemPrompt,
    systemPromptAppend: prepared.systemPromptAppend,
  };
}

/** Return a frozen copy. Tools and factories belong to their authors, so only their lists are frozen. */
function frozenCopy(prepared: PreparedAgentSession): PreparedAgentSession {
  const { resultTool, customTools = [], extensionFactories = [], ...data } = prepared;
  return Object.freeze({
    ...deepFreeze(structuredClone(data)),
    resultTool,
    customTools: Object.freeze([...customTools]),
    extensionFactories: Object.freeze([...extensionFactories]),
  });
}
