/** One attempt of an agent whose project has setup hooks or attempt actions: the hooks, and then a transport's session. */

import { setTimeout as sleep } from "node:timers/promises";
import type { AgentTransport, PreparedAgentSession, WorkflowAgentSession } from "pi-extensible-workflows";
import { offerLive } from "../actions/live.ts";
import { Children } from "../conversation/children.ts";
import { Conversation } from "../conversation/conversation.ts";
import { type Exchange, Failure, GRACE_MS } from "../exchange.ts";
import { answeringFor } from "../faults.ts";
import { runContext } from "../project/runs.ts";
import { type AgentCall, type Answered, type Converse, type Failed, RESULT_TOOL } from "../wire.ts";
import { Breach, requireWithin, toolNames } from "./ceiling.ts";
import { Driver } from "./driver.ts";
import { standIns } from "./guards.ts";
import { runHooks, type Setting, type Setup } from "./hooks.ts";
import { watchedFactories } from "./inline.ts";
import { Local } from "./local.ts";
import { orderOf, preparedOf } from "./prepared.ts";
import { settingOf } from "./setting.ts";

const REFERENCE_LIMIT = 1024;

export function attempt(order: Converse, call: AgentCall, exchange: Exchange): Promise<Answered | Failed> {
  return answeringFor(
    [...new Set([...order.project.extensions, ...order.extensions])],
    (fault) => exchange.halt(new Failure("AGENT_FAILED", fault)),
    () => new Attempt(order, call, exchange).run(),
  );
}

class Attempt {
  readonly #order: Converse;
  readonly #call: AgentCall;
  readonly #exchange: Exchange;
  readonly #driver: Driver;
  readonly #children: Children;
  #setting!: Setting;
  #setup: Setup | undefined;
  #session: WorkflowAgentSession | undefined;
  #withdraw: (() => void) | undefined;
  #hasLocal = false;
  #ended = false;

  constructor(order: Converse, call: AgentCall, exchange: Exchange) {
    [this.#order, this.#call, this.#exchange] = [order, call, exchange];
    this.#driver = new Driver(order, call, exchange);
    this.#children = new Children(order, exchange);
  }

  async run(): Promise<Answered | Failed> {
    const [order, call, exchange] = [this.#order, this.#call, this.#exchange];
    const local: AgentTransport = { id: "local", createSession: (wanted) => this.#openLocal(wanted) };
    const run = runContext(order.project, exchange);
    this.#setting = await settingOf(order, call, exchange, { run, mode: "execution", local });
    const given = preparedOf(order, call, this.#driver.resultTool, this.#children.tools);
    const setup = await runHooks(given, this.#setting);
    this.#setup = setup;

    const { model, thinking, cwd, skills, extensions } = orderOf(setup.prepared, order);
    const { hooks, transport } = setup;
    if (order.display && transport.id !== "local") {
      throw new Failure(
        "INVALID_STATE",
        `The agent runs on the transport ${transport.id}, which no terminal can show.`,
      );
    }
    const tools = toolNames(setup.prepared).filter((name) => name !== RESULT_TOOL);
    const forChildren = {
      guards: setup.guards,
      standIns: standIns(setup.prepared, given).map(({ name }) => name),
      removedSkills: order.skills.filter((skill) => !skills.includes(skill)).map(({ name }) => name),
      removedExtensions: order.extensions.filter((path) => !extensions.includes(path)),
    };
    exchange.report({ type: "setUp", hooks, transport: transport.id, model, thinking, tools, cwd, ...forChildren });
    try {
      await exchange.patiently(this.#work(setup));
    } catch (error) {
      exchange.halt(this.#blamed(error));
    }
    await this.#release();
    return this.#driver.outcome();
  }

  async #work({ transport, prepared }: Setup): Promise<void> {
    const session = await transport.createSession(prepared, this.#setting.context);
    if (this.#ended) return session.dispose();
    this.#session = session;
    requireReference(session, transport);
    this.#withdraw = offerLive(this.#setting.context.run.runId, this.#call.path, { liveSession: session, prepared });
    await this.#driver.drive(session, prepared, (error) => this.#exchange.halt(this.#blamed(error)));
  }

  async #openLocal(wanted: PreparedAgentSession): Promise<WorkflowAgentSession> {
    const [exchange, setup] = [this.#exchange, this.#setup];
    if (!setup || this.#ended || this.#hasLocal) {
      throw new Error(
        "An attempt has one local session, which only its transport's createSession or session can open.",
      );
    }
    requireWithin(setup.prepared, { tools: toolNames(wanted) });
    const prepared = this.#setting.ceiling.admit(wanted, setup.prepared);
    const order = orderOf(prepared, this.#order);
    const warn = (message: string) => exchange.report({ type: "warned", message });
    const conversation = new Conversation(order, exchange, {
      ...prepared,
      extensionFactories: watchedFactories(prepared, setup, this.#call.excludedTools, warn),
      referee: this.#driver.referee,
      children: this.#children,
    });
    this.#hasLocal = true;
    const local = new Local(conversation, await conversation.open(), order, exchange);
    if (this.#ended) await local.session.dispose();
    else this.#driver.local = local;
    return local.session;
  }

  /** A transport's disposal is waited for, but not for long once the work has to end. */
  async #release(): Promise<void> {
    this.#ended = true;
    this.#withdraw?.();
    this.#driver.letGo();
    const disposal = Promise.resolve().then(() => this.#session?.dispose());
    const overdue = this.#exchange.halted.then(() => sleep(GRACE_MS));
    await Promise.race([disposal, overdue]).catch((error) => console.error(this.#blamed(error).message));
    await this.#driver.local?.session.dispose();
  }

  #blamed(error: unknown): Failure {
    const failure = Failure.of(error, "AGENT_FAILED");
    const { origin, transport } = this.#setup ?? {};
    const isBreach = error instanceof Breach;
    if (!origin || (error instanceof Failure && !isBreach)) return failure;
    const subject = `The transport ${transport?.id}, from the ${origin}`;
    return new Failure(failure.code, `${subject} ${isBreach ? "" : "failed: "}${failure.message}`);
  }
}

function requireReference(session: WorkflowAgentSession, { id }: AgentTransport): void {
  const { transport, sessionId } = session?.reference ?? {};
  if (transport !== id || typeof sessionId !== "string") {
    throw new Breach("INTERNAL_ERROR", `gave a session whose reference is not {transport: "${id}", sessionId}.`);
  }
  if (JSON.stringify(session.reference).length > REFERENCE_LIMIT) {
    throw new Breach("INTERNAL_ERROR", `gave a session whose reference is over ${REFERENCE_LIMIT} characters.`);
  }
}
