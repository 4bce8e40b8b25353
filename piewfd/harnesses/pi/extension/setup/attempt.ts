/** Runs an attempt in a project with setup hooks or attempt actions: first the hooks, then a transport's session. */

import { setTimeout as sleep } from "node:timers/promises";
import type { AgentTransport, PreparedAgentSession, WorkflowAgentSession } from "pi-extensible-workflows";
import { registerLiveSession } from "../actions.ts";
import { ChildTools } from "../conversation/children.ts";
import { Conversation } from "../conversation/conversation.ts";
import { type Exchange, Failure, GRACE_MS } from "../exchange.ts";
import { haltOnUncaught } from "../extension-errors.ts";
import { runContext } from "../project/cache.ts";
import { type AgentCall, type Answered, type Failed, RESULT_TOOL, type RunAgent } from "../wire.ts";
import { TransportDriver } from "./driver.ts";
import {
  createHookEnvironment,
  type HookEnvironment,
  replacementTools,
  runSetupHooks,
  type SetupResult,
  withToolWarnings,
} from "./hooks.ts";
import { LimitViolation, requireWithin, toolNames } from "./limits.ts";
import { applyToRequest, toPreparedSession } from "./prepared.ts";
import { LocalSession } from "./sessions.ts";

const REFERENCE_LIMIT = 1024;

/** Run one attempt of an agent. An uncaught error from one of the project's extensions fails it. */
export function runAttempt(request: RunAgent, call: AgentCall, exchange: Exchange): Promise<Answered | Failed> {
  const extensions = [...new Set([...request.project.extensions, ...request.extensions])];
  return haltOnUncaught(exchange, "AGENT_FAILED", extensions, () => new Attempt(request, call, exchange).run());
}

class Attempt {
  readonly #request: RunAgent;
  readonly #call: AgentCall;
  readonly #exchange: Exchange;
  readonly #driver: TransportDriver;
  readonly #children: ChildTools;
  #environment!: HookEnvironment;
  #setup: SetupResult | undefined;
  #session: WorkflowAgentSession | undefined;
  #unregister: (() => void) | undefined;
  #hasLocal = false;
  #ended = false;

  constructor(request: RunAgent, call: AgentCall, exchange: Exchange) {
    [this.#request, this.#call, this.#exchange] = [request, call, exchange];
    this.#driver = new TransportDriver(request, call, exchange);
    this.#children = new ChildTools(request, exchange);
  }

  async run(): Promise<Answered | Failed> {
    const [request, call, exchange] = [this.#request, this.#call, this.#exchange];
    const local: AgentTransport = { id: "local", createSession: (wanted) => this.#openLocal(wanted) };
    const run = runContext(request.project, exchange);
    this.#environment = await createHookEnvironment(request, call, exchange, { run, mode: "execution", local });
    const given = toPreparedSession(request, call, this.#driver.resultTool, this.#children.tools);
    const setup = await runSetupHooks(given, this.#environment);
    this.#setup = setup;

    const { model, thinking, cwd, skills, extensions } = applyToRequest(setup.prepared, request);
    const { hooks, transport } = setup;
    if (request.display && transport.id !== "local") {
      throw new Failure(
        "INVALID_STATE",
        `The agent runs on the transport ${transport.id}, which no terminal can show.`,
      );
    }
    const tools = toolNames(setup.prepared).filter((name) => name !== RESULT_TOOL);
    const forChildren = {
      guards: setup.guards,
      standIns: replacementTools(setup.prepared, given).map(({ name }) => name),
      removedSkills: request.skills.filter((skill) => !skills.includes(skill)).map(({ name }) => name),
      removedExtensions: request.extensions.filter((path) => !extensions.includes(path)),
    };
    exchange.send({ type: "setUp", hooks, transport: transport.id, model, thinking, tools, cwd, ...forChildren });
    try {
      await exchange.waitFor(this.#work(setup));
    } catch (error) {
      exchange.halt(this.#attribute(error));
    }
    await this.#release();
    return this.#driver.outcome();
  }

  async #work({ transport, prepared }: SetupResult): Promise<void> {
    const session = await transport.createSession(prepared, this.#environment.context);
    if (this.#ended) return session.dispose();
    this.#session = session;
    requireReference(session, transport);
    this.#unregister = registerLiveSession(this.#environment.context.run.runId, this.#call.path, {
      liveSession: session,
      prepared,
    });
    await this.#driver.drive(session, prepared, (error) => this.#exchange.halt(this.#attribute(error)));
  }

  /** Open the attempt's one Pi session, for the local transport or for a transport that wraps it. */
  async #openLocal(wanted: PreparedAgentSession): Promise<WorkflowAgentSession> {
    const [exchange, setup] = [this.#exchange, this.#setup];
    if (!setup || this.#ended || this.#hasLocal) {
      throw new Error(
        "An attempt has one local session, which only its transport's createSession or session can open.",
      );
    }
    requireWithin(setup.prepared, { tools: toolNames(wanted) });
    const prepared = this.#environment.limits.apply(wanted, setup.prepared);
    const request = applyToRequest(prepared, this.#request);
    const warn = (message: string) => exchange.send({ type: "warned", message });
    const conversation = new Conversation(request, exchange, {
      ...prepared,
      extensionFactories: withToolWarnings(prepared, setup, this.#call.excludedTools, warn),
      validator: this.#driver.validator,
      children: this.#children,
    });
    this.#hasLocal = true;
    const local = new LocalSession(conversation, await conversation.open(), request, exchange);
    if (this.#ended) await local.session.dispose();
    else this.#driver.local = local;
    return local.session;
  }

  /** Dispose of the sessions. After a halt, wait only briefly for the transport to do so. */
  async #release(): Promise<void> {
    this.#ended = true;
    this.#unregister?.();
    this.#driver.stop();
    const disposal = Promise.resolve().then(() => this.#session?.dispose());
    const overdue = this.#exchange.halted.then(() => sleep(GRACE_MS));
    await Promise.race([disposal, overdue]).catch((error) => console.error(this.#attribute(error).message));
    await this.#driver.local?.session.dispose();
  }

  /** Convert an error to a Failure that names the custom transport, if that is where it came from. */
  #attribute(error: unknown): Failure {
    const failure = Failure.from(error, "AGENT_FAILED");
    const { origin, transport } = this.#setup ?? {};
    const isViolation = error instanceof LimitViolation;
    if (!origin || (error instanceof Failure && !isViolation)) return failure;
    const subject = `The transport ${transport?.id}, from the ${origin}`;
    return new Failure(failure.code, `${subject} ${isViolation ? "" : "failed: "}${failure.message}`);
  }
}

function requireReference(session: WorkflowAgentSession, { id }: AgentTransport): void {
  const { transport, sessionId } = session?.reference ?? {};
  if (transport !== id || typeof sessionId !== "string") {
    throw new LimitViolation(
      "INTERNAL_ERROR",
      `gave a session whose reference is not {transport: "${id}", sessionId}.`,
    );
  }
  if (JSON.stringify(session.reference).length > REFERENCE_LIMIT) {
    throw new LimitViolation("INTERNAL_ERROR", `gave a session whose reference is over ${REFERENCE_LIMIT} characters.`);
  }
}
