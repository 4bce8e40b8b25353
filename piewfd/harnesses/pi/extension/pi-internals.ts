/**
 * Every place where the host replaces a member of Pi, or reads one that Pi does not document.
 *
 * A new Pi may change any of these, and the budget depends on some. So `checkPiInternals` tries them as a host starts,
 * `patch` refuses a member that is gone, and `RequestGate` refuses a model request that did not pass the gate.
 */

import { setTimeout as sleep } from "node:timers/promises";
import { Agent, type AgentContext, type AgentRequestUpdate } from "@earendil-works/pi-agent-core";
import {
  type AssistantMessage,
  type CredentialStore,
  createAssistantMessageEventStream,
  fauxAssistantMessage,
} from "@earendil-works/pi-ai";
import {
  type AgentSession,
  AgentSessionRuntime,
  type ExtensionAPI,
  type LoadExtensionsResult,
  ModelRuntime,
  SessionManager,
  SettingsManager,
  VERSION,
} from "@earendil-works/pi-coding-agent";
import { type Exchange, Failure } from "./exchange.ts";

/** The newest Pi that the tests have run on. A test compares it with the Pi that is installed for them. */
export const NEWEST_TESTED_PI = "1.11.0";

const USE_TESTED_PI = 'run `piewfctl runtime install` and `export PIEWF_PI="$(piewfctl runtime path)/pi"`';
const PROVIDER_REGISTRARS = ["registerProvider", "registerNativeProvider", "registerVirtualModel"] as const;
/** Pi itself holds up a first prompt this long for MCP servers. */
const MCP_CONNECT_MS = 10_000;

/** Return a warning if `version` is newer than any Pi that piewfd was tested with. */
export function untestedVersionWarning(version = VERSION): string | undefined {
  const release = version.replace(/[-+].*/, "");
  if (release.localeCompare(NEWEST_TESTED_PI, "en", { numeric: true }) <= 0) return undefined;
  const fact = `Pi ${version} is newer than ${NEWEST_TESTED_PI}, the newest that piewfd was tested with.`;
  return `${fact} If agents misbehave, ${USE_TESTED_PI}.`;
}

/** Throw PI_UNAVAILABLE if Pi lacks a patched member, or skips one in a mock turn. It uses no model and no file. */
export async function checkPiInternals(): Promise<void> {
  requireMember(SettingsManager.prototype, "SettingsManager", "getRetrySettings");
  requireMember(SessionManager.prototype, "SessionManager", "appendMessage");
  requireMember(AgentSessionRuntime.prototype, "AgentSessionRuntime", "dispose");
  for (const name of PROVIDER_REGISTRARS) requireMember(ModelRuntime.prototype, "ModelRuntime", name);

  const called: string[] = [];
  const agent = new Agent({ streamFn: () => streamOf(fauxAssistantMessage("")) });
  for (const name of ["prepareRequest", "onResponse", "finishTurn"] as const) {
    patch(agent, "Agent", name, () => () => void called.push(`Agent.${name}`));
  }
  patch(agent, "Agent", "streamFunction", (stream) => async (model, context, options) => {
    called.push("Agent.streamFunction");
    await options?.onResponse?.({ status: 200, headers: {} }, model);
    return stream(model, context, options);
  });
  await agent.prompt("Check.");
  const transcript = SessionManager.inMemory();
  wrapTranscriptWrites(transcript, () => void called.push("SessionManager._persist"));
  transcript.appendCustomEntry("check");

  const turn = ["prepareRequest", "streamFunction", "onResponse", "finishTurn"].map((name) => `Agent.${name}`);
  const skipped = [...turn, "SessionManager._persist"].find((member, index) => called[index] !== member);
  if (skipped) throw incompatible(`does not call ${skipped} when piewfd expects it to`);
}

/** Prepares a model request, or throws to refuse it. `prepareInPi` does Pi's own part of the preparation. */
export type GateHook = (
  context: AgentContext,
  prepareInPi: () => Promise<AgentRequestUpdate | undefined>,
) => Promise<AgentRequestUpdate>;

/**
 * Runs a hook before each model request of a session, and halts the exchange if Pi makes a request without it.
 *
 * Such a request is refused in `streamFunction`, before it is sent. If Pi bypasses that too, its reply is the last.
 */
export class RequestGate {
  readonly #session: AgentSession;
  readonly #pisStream: Agent["streamFunction"];
  #permit: "none" | "granted" | "used" = "none";
  #savedReply: AssistantMessage | undefined;

  /** With `hasUser`, the summaries that a person asks for in Pi's interface need not pass the hook. */
  constructor(session: AgentSession, exchange: Exchange, hook: GateHook, hasUser = false) {
    const { agent } = session;
    this.#session = session;
    this.#pisStream = agent.streamFunction;
    const halt = () => {
      const member = session.isCompacting ? "emitting session_before_compact" : "calling Agent.prepareRequest";
      const failure = incompatible(`began a model request without ${member}, so no budget could stop it`);
      exchange.halt(failure);
      return failure;
    };

    patch(agent, "Agent", "prepareRequest", (prepare) => async (request, signal) => {
      const update = await hook(request.context, async () => (await prepare?.(request, signal)) ?? undefined);
      this.#permit = "granted";
      return update;
    });
    patch(agent, "Agent", "streamFunction", (stream) => (model, context, options) => {
      if (hasUser && options?.signal !== agent.signal) return stream(model, context, options);
      if (this.#permit !== "granted") throw halt();
      const saved = this.#savedReply;
      [this.#permit, this.#savedReply] = ["used", undefined];
      return saved ? streamOf(saved) : stream(model, context, options);
    });
    const guardedStream = agent.streamFunction;
    session.subscribe(({ type }) => {
      if (type === "compaction_end") agent.streamFunction = guardedStream;
    });
    agent.subscribe((event) => {
      if (event.type !== "message_end" || event.message.role !== "assistant") return;
      if (this.#permit === "none" && !["error", "aborted"].includes(event.message.stopReason)) halt();
      this.#permit = "none";
    });
  }

  /** Let the current compaction make its requests. */
  allowCompaction(): void {
    this.#session.agent.streamFunction = this.#pisStream;
  }

  /**
   * Answer the next request with a saved reply, because Pi runs only the tool calls that it has just received.
   * When Pi would save that reply again, `restore` is called instead, and returns the ID of the original entry.
   */
  replay(reply: AssistantMessage, restore: () => string): void {
    const copy = structuredClone(reply); // Pi and extensions change a reply in place.
    this.#savedReply = copy;
    patch(this.#session.sessionManager, "SessionManager", "appendMessage", (append) => {
      return (message) => (message === copy ? restore() : append(message));
    });
  }
}

/** Wrap the hook that runs after each turn, and that can end the agent's loop. */
export function wrapFinishTurn(agent: Agent, wrap: Wrapper<Agent["finishTurn"]>): void {
  patch(agent, "Agent", "finishTurn", wrap);
}

/** Wrap the hook that turns the transcript into what the model is shown, for one request. */
export function wrapTransformContext(agent: Agent, wrap: Wrapper<Agent["transformContext"]>): void {
  patch(agent, "Agent", "transformContext", wrap);
}

/** Wrap the hook that can replace the body of each request. */
export function wrapOnPayload(agent: Agent, wrap: Wrapper<Agent["onPayload"]>): void {
  patch(agent, "Agent", "onPayload", wrap);
}

/** Wrap the hook that sees the status and headers of each response from a provider. */
export function wrapOnResponse(agent: Agent, wrap: Wrapper<Agent["onResponse"]>): void {
  patch(agent, "Agent", "onResponse", wrap);
}

/** Wrap the hook that sees each event of a provider's stream, before Pi reads it. */
export function wrapOnProviderStreamEvent(agent: Agent, wrap: Wrapper<Agent["onProviderStreamEvent"]>): void {
  patch(agent, "Agent", "onProviderStreamEvent", wrap);
}

/**
 * Show `listener` each reply to a request that is not a turn, such as for a compaction's summary, before Pi reads it.
 * `onUpdate` hears of each piece, as a session's listener does for a turn. Call it before a `RequestGate` is installed.
 */
export function interceptSummaries(
  agent: Agent,
  onUpdate: (event: { type: "message_update" }) => void,
  listener: (reply: AssistantMessage) => Promise<void>,
): void {
  patch(agent, "Agent", "streamFunction", (stream) => async (model, context, options) => {
    if (options?.signal === agent.signal) return stream(model, context, options);
    // Pi signs in on behalf of a function that is not its own. Its own does that better, and knows an OAuth token.
    const events = await stream(model, context, { ...options, apiKey: undefined, headers: undefined, env: undefined });
    for await (const _ of events) onUpdate({ type: "message_update" }); // Pi reads only the result.
    await listener(await events.result());
    return events;
  });
}

/** Return the HTTP status of a failed request to Bedrock, for which Pi does not call `onResponse`. */
export function bedrockStatus({ diagnostics }: AssistantMessage): number | undefined {
  const status = diagnostics?.find(({ type }) => type === "bedrock_response_failure")?.details?.status;
  return typeof status === "number" ? status : undefined;
}

/**
 * Return the output that Pi has cached for a `!command` key, and a function that makes Pi run the command again.
 * Saving a key does that for the whole process, so it is saved to a store in memory, and auth.json is left alone.
 */
export async function cachedCommandKey(runtime: ModelRuntime, command: string) {
  const storage = Reflect.get(runtime, "credentials")?.store?.constructor ?? {};
  requireMember(storage, "AuthStorage", "inMemory");
  const credential = { type: "api_key", key: command } as const;
  const store: CredentialStore = storage.inMemory({ any: credential });
  const cached = await store.read("any");
  return {
    key: cached?.type === "api_key" ? cached.key : undefined,
    forget: () => store.modify("any", async () => credential),
  };
}

/** Lay `overrides()` over the retry settings each time that Pi reads them. */
export function overrideRetrySettings(settings: SettingsManager, overrides: () => object | undefined): void {
  patch(settings, "SettingsManager", "getRetrySettings", (read) => () => ({ ...read(), ...overrides() }));
}

/** Pass each write of a session file through `around`. */
export function wrapTranscriptWrites(transcript: SessionManager, around: (write: () => void) => void): void {
  patch(transcript, "SessionManager", "_persist", (persist) => (entry) => around(() => persist(entry)));
}

/** Return a list that gains a function for each later provider registration, which repeats it on another runtime. */
export function recordProviderRegistrations(runtime: ModelRuntime): ((other: ModelRuntime) => void)[] {
  const registrations: ((other: ModelRuntime) => void)[] = [];
  for (const name of PROVIDER_REGISTRARS) {
    patch(runtime, "ModelRuntime", name, (register) => (...parameters: unknown[]) => {
      Reflect.apply(register, runtime, parameters);
      registrations.push((other) => Reflect.apply(other[name], other, parameters));
    });
  }
  return registrations;
}

/** Call `listener` with the name of each tool that an extension registers through `pi`. */
export function observeToolRegistrations(pi: ExtensionAPI, listener: (name: string) => void): void {
  patch(pi, "ExtensionAPI", "registerTool", (register) => (tool) => {
    listener(tool.name);
    register(tool);
  });
}

type Around = <T>(name: string, callback: () => T) => T;

/** Pass each call of a tool or an event handler that an extension registers through `pi` to a function, with its name. */
export function wrapCallbacks(pi: ExtensionAPI, aroundTool: Around, aroundHandler: Around): void {
  patch(pi, "ExtensionAPI", "registerTool", (register) => (tool) => {
    const execute: typeof tool.execute = (...call) => aroundTool(tool.name, () => tool.execute(...call));
    // A mere copy would lose the members of a class, and the changes that the extension makes later.
    register(new Proxy({ ...tool }, { get: (_, name) => (name === "execute" ? execute : Reflect.get(tool, name)) }));
  });
  type On = (event: string, handler: (...call: unknown[]) => unknown) => unknown;
  patch(pi as { on: On }, "ExtensionAPI", "on", (on) => (event, handler) => {
    return on(event, (...call) => aroundHandler(event, () => handler(...call)));
  });
}

/** Call `listener` when the person quits Pi's interface, and keep Pi from exiting, as it would after `dispose`. */
export function interceptQuit(runtime: AgentSessionRuntime, listener: () => void): void {
  patch(runtime, "AgentSessionRuntime", "dispose", () => () => new Promise(() => listener()));
}

/** Wait for MCP servers, whose tools are listed only once they connect. Return a warning for each that did not. */
export async function waitForMcpServers(session: AgentSession, loaded: LoadExtensionsResult): Promise<string[]> {
  requireMember(loaded.runtime, "ExtensionRuntime", "pendingNamespaces");
  const timeout = sleep(MCP_CONNECT_MS, "it took too long to connect", { ref: false });
  // A server whose tools are for codemode scripts is a pending namespace.
  const warnings = [...loaded.runtime.pendingNamespaces.values()].map(async ({ namespace, ready }) => {
    const error = await Promise.race([ready.catch(String), timeout]);
    return error ? [`Agents will not have the tools of ${namespace.name}: ${error}`] : [];
  });
  // Pi waits for the others in a handler for the first prompt. Call only that one, since there is no real prompt.
  const mcp = loaded.extensions.find(({ path }) => path === "builtin:mcp");
  for (const handler of mcp?.handlers.get("before_agent_start") ?? []) {
    await handler({ systemPromptOptions: { sections: {} } }, session.extensionRunner.createContext());
  }
  return (await Promise.all(warnings)).flat();
}

type Wrapper<Member> = (original: Member) => Member;

/** Replace a member of one object with a wrapper around it. `owner` names the object's class in an error. */
function patch<T extends object, Name extends keyof T>(target: T, owner: string, name: Name, wrap: Wrapper<T[Name]>) {
  requireMember(target, owner, name);
  const original = target[name];
  target[name] = wrap(typeof original === "function" ? original.bind(target) : original);
}

function requireMember<T extends object>(target: T, owner: string, name: keyof T): void {
  if (!(name in target)) throw incompatible(`has no ${owner}.${String(name)}, which piewfd needs`);
}

function incompatible(reason: string): Failure {
  const advice = `Update piewfd, or use Pi ${NEWEST_TESTED_PI}: ${USE_TESTED_PI}.`;
  return new Failure("PI_UNAVAILABLE", `Pi ${VERSION} cannot run agents, because it ${reason}. ${advice}`);
}

function streamOf(reply: AssistantMessage) {
  const stream = createAssistantMessageEventStream();
  stream.push({ type: "done", reason: "toolUse", message: reply });
  return stream;
}
