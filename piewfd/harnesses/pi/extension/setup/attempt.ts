/**
 * Runs an attempt in a project with setup hooks or attempt actions: first the hooks, then a transport's session.
 *
 * It prompts that session until there is a result, and enforces the budget and the agent's limits on it. While a local
 * session runs inside the transport, that session reports and passes the gate itself. At other times the attempt does
 * so: after each reply, and once a second for sessions that emit no events.
 */

import { setTimeout as sleep } from "node:timers/promises";
import type {
  AgentTransport,
  PreparedAgentSession,
  WorkflowAgentMessage,
  WorkflowAgentSession,
  WorkflowAgentSessionEvent,
} from "pi-extensible-workflows";
import { registerLiveSession } from "../actions.ts";
import { activityReporter } from "../conversation/activity.ts";
import { callDigest } from "../conversation/call-digest.ts";
import { ChildTools } from "../conversation/children.ts";
import { Conversation, requireFinished } from "../conversation/conversation.ts";
import { STARTED_OVER } from "../conversation/prompts.ts";
import { ResultValidator } from "../conversation/result-validator.ts";
import type { Accepted } from "../conversation/transcript.ts";
import { type Exchange, Failure, GRACE_MS, messageOf } from "../exchange.ts";
import { haltOnUncaught } from "../extension-errors.ts";
import { runContext } from "../project/project.ts";
import { type AgentCall, type Answered, type Failed, type Gate, RESULT_TOOL, type RunAgent } from "../wire.ts";
import {
  applyToRequest,
  replacementTools,
  runSetupHooks,
  type SetupResult,
  toPreparedSession,
  withToolWarnings,
} from "./hooks.ts";
import { LimitViolation, requireWithin, toolNames } from "./limits.ts";
import { ExternalTranscript, LocalSession, partsOf, textOf, UsageMeter } from "./sessions.ts";

const POLL_MS = 1000;
const REFERENCE_LIMIT = 1024;
const ONE_LOCAL_SESSION =
  "An attempt can open only one local session, and only from its transport's createSession or session.";

/** Run one attempt of an agent. An uncaught error from one of the project's extensions fails it. */
export function runAttempt(request: RunAgent, call: AgentCall, exchange: Exchange): Promise<Answered | Failed> {
  const extensions = [...new Set([...request.project.extensions, ...request.extensions])];
  return haltOnUncaught(exchange, "AGENT_FAILED", extensions, () => new Attempt(request, call, exchange).run());
}

class Attempt {
  readonly #request: RunAgent;
  readonly #call: AgentCall;
  readonly #exchange: Exchange;
  readonly #validator: ResultValidator;
  readonly #children: ChildTools;
  readonly #meter: UsageMeter;
  readonly #done = new AbortController();
  /** The IDs of the result calls whose rejection has been counted. */
  readonly #rejectedCalls = new Set<string | undefined>();
  /** The arguments of each running call, by its ID. */
  readonly #runningCalls = new Map<string, unknown>();
  readonly #fail = (error: unknown) => this.#exchange.halt(this.#attribute(error));
  #setup!: SetupResult;
  #session!: WorkflowAgentSession;
  #local: LocalSession | undefined;
  #externalTranscript: ExternalTranscript | undefined;
  #hasLocal = false;
  #hasReplied = false;

  constructor(request: RunAgent, call: AgentCall, exchange: Exchange) {
    [this.#request, this.#call, this.#exchange] = [request, call, exchange];
    this.#validator = new ResultValidator(request.outputSchema, exchange, (accepted) => this.#record(accepted));
    this.#children = new ChildTools(request, exchange);
    this.#meter = new UsageMeter(call.spent);
  }

  async run(): Promise<Answered | Failed> {
    await this.#setUp();
    await this.#exchange.waitFor(this.#work()).catch(this.#fail);
    await this.#release();
    return this.#validator.outcome(this.#meter.total(this.#local));
  }

  /** Run the setup hooks, and report the configuration that they leave. */
  async #setUp(): Promise<void> {
    const [request, call, exchange, { tool }] = [this.#request, this.#call, this.#exchange, this.#validator];
    const local: AgentTransport = { id: "local", createSession: (wanted) => this.#openLocal(wanted) };
    const execute: typeof tool.execute = (id, ...rest) =>
      tool.execute(id, ...rest).catch(async (error) => {
        this.#countRejection(id, messageOf(error));
        // Pass on the steering, which the model is to read next.
        if (this.#validator.isPostponement(messageOf(error)) && !this.#local?.busy) await this.#gate("turn");
        throw error;
      });
    const given = toPreparedSession(request, call, { ...tool, execute }, this.#children.tools);
    const run = runContext(request.project, exchange);
    this.#setup = await runSetupHooks(request, call, exchange, given, { run, mode: "execution", local });

    const { hooks, guards, prepared, transport } = this.#setup;
    const { model, thinking, cwd, skills, extensions } = applyToRequest(prepared, request);
    if (request.display && transport.id !== "local") {
      const message = `The agent runs on the transport ${transport.id}, which no terminal can show.`;
      throw new Failure("INVALID_STATE", message);
    }
    const tools = toolNames(prepared).filter((name) => name !== RESULT_TOOL);
    const forChildren = {
      guards,
      replacedTools: replacementTools(prepared, given).map(({ name }) => name),
      removedSkills: request.skills.filter((skill) => !skills.includes(skill)).map(({ name }) => name),
      removedExtensions: request.extensions.filter((path) => !extensions.includes(path)),
    };
    exchange.send({ type: "setUp", hooks, transport: transport.id, model, thinking, tools, cwd, ...forChildren });
  }

  /** Open the transport's session, and prompt it until there is an outcome. */
  async #work(): Promise<void> {
    const [exchange, validator, { transport, prepared, context }] = [this.#exchange, this.#validator, this.#setup];
    const session = await transport.createSession(prepared, context);
    if (this.#done.signal.aborted) return session.dispose();
    this.#session = session;
    requireReference(session, transport);
    registerLiveSession(context.run.runId, this.#call.path, { liveSession: session, prepared }, this.#done.signal);
    this.#meter.session = session;

    const { sessionId, locator } = session.reference;
    const state = session.getState();
    const thinking = String(state.thinking ?? state.model?.thinking ?? prepared.model.thinking ?? "off");
    const spent = this.#meter.total(this.#local);
    exchange.send({ type: "opened", sessionId, transport: transport.id, locator, thinking, spent });
    this.#checkState();

    const notes = [...this.#request.notes];
    if (!this.#local) {
      this.#externalTranscript = new ExternalTranscript(this.#request, prepared, exchange);
      validator.accepted = this.#externalTranscript.accepted;
      if (this.#call.interrupted || this.#externalTranscript.hasTask) notes.push(STARTED_OVER);
    }
    if (validator.isOver) return;
    this.#watch();
    for (const text of notes) await session.steer(text);
    // This logs the session's reference before any cost is incurred.
    if (!this.#local) await this.#gate(this.#request.isOutOfTurns ? "turn" : "tools");

    let reply = await this.#prompt(prepared.initialPrompt ?? "");
    while (!validator.isOver) {
      const followUp = (await this.#validateInlineResult(reply)) ?? this.#reminderAfter(reply);
      if (!this.#local) await this.#gate("turn");
      reply = await this.#prompt(followUp);
    }
  }

  /** Open the attempt's one Pi session, for the local transport or for a transport that wraps it. */
  async #openLocal(wanted: PreparedAgentSession): Promise<WorkflowAgentSession> {
    const [exchange, setup] = [this.#exchange, this.#setup];
    if (!setup || this.#done.signal.aborted || this.#hasLocal) {
      throw new Error(ONE_LOCAL_SESSION);
    }
    requireWithin(setup.prepared, { tools: toolNames(wanted) });
    const prepared = setup.limits.apply(wanted, setup.prepared);
    const request = applyToRequest(prepared, this.#request);
    const warn = (message: string) => exchange.send({ type: "warned", message });
    const conversation = new Conversation(request, exchange, {
      ...prepared,
      extensionFactories: withToolWarnings(prepared, setup, this.#call.excludedTools, warn),
      validator: this.#validator,
      children: this.#children,
    });
    this.#hasLocal = true;
    const local = new LocalSession(conversation, await conversation.open(), request, exchange);
    if (this.#done.signal.aborted) await local.session.dispose();
    else this.#local = local;
    return local.session;
  }

  async #prompt(text: string): Promise<WorkflowAgentMessage | undefined> {
    if (this.#validator.isOver) return undefined;
    this.#hasReplied = false;
    const reply = (await this.#session.prompt(text))?.assistant ?? this.#session.getLastAssistant();
    if (reply && !this.#hasReplied && !this.#local) this.#onReply(reply);
    if (!this.#done.signal.aborted) this.#checkState();
    return reply;
  }

  /** Validate a result call that a session put in its reply. Return the error, "" if valid, or undefined if none. */
  async #validateInlineResult(reply: WorkflowAgentMessage | undefined): Promise<string | undefined> {
    if (!reply || reply === this.#local?.conversation.lastReply) return undefined;
    if (/error|aborted|length/.test(reply.stopReason ?? "")) return undefined;
    const call = partsOf(reply).find(({ name }) => name === RESULT_TOOL);
    if (!call || (call.id && this.#rejectedCalls.has(call.id))) return undefined;
    const validationError = await this.#validator.validate({ ...call.arguments });
    if (validationError !== undefined) this.#countRejection(undefined, validationError);
    return validationError ?? "";
  }

  #reminderAfter(reply: WorkflowAgentMessage = { role: "assistant" }): string {
    const { provider, model } = this.#setup.prepared.model;
    const isUnanswered = this.#local?.hasBegun && !this.#local.conversation.lastReply && reply.stopReason !== "error";
    requireFinished(isUnanswered ? undefined : reply, `${provider}/${model}`);
    if (reply.stopReason === "length" && !this.#local) this.#validator.countTruncatedReply();
    if (!this.#local) this.#validator.countIfMalformed({ ...reply });
    return this.#validator.reminderAfter(reply.stopReason, textOf(reply));
  }

  #watch(): void {
    const [session, { signal }] = [this.#session, this.#done];
    const reportActivity = activityReporter(this.#exchange);
    const listener = (event: WorkflowAgentSessionEvent) => {
      if (signal.aborted || this.#local?.busy) return undefined;
      reportActivity(event);
      return this.#observe(event).catch(this.#fail);
    };
    session.subscribeAsync ? session.subscribeAsync(listener) : session.subscribe(listener);
    this.#exchange.halted.then(() => (signal.aborted ? undefined : session.abort())).catch(this.#fail);
    if (session !== this.#local?.session) this.#poll().catch((error) => signal.aborted || this.#fail(error));
  }

  async #poll(): Promise<never> {
    for (;;) {
      await sleep(POLL_MS, undefined, { signal: this.#done.signal });
      if (!this.#local?.busy) await this.#gate("tools");
    }
  }

  async #observe(event: WorkflowAgentSessionEvent): Promise<void> {
    const { type, message, toolCallId = "", toolName, args, result, isError } = event;
    const exchange = this.#exchange;
    const isReply = message?.role === "assistant";
    const isWork = toolName !== undefined && toolName !== RESULT_TOOL;
    if (this.#validator.accepted && ((type === "message_start" && isReply) || isWork)) {
      exchange.halt(new Failure("CANCELLED", "The agent went on after its result."));
    } else if (type === "message_end" && isReply) {
      this.#onReply(message);
      if (!partsOf(message).some(({ name }) => name === RESULT_TOOL)) await this.#gate("tools");
    } else if (type === "tool_execution_start" && isWork) {
      requireWithin(this.#setup.prepared, { tools: [toolName] });
      this.#runningCalls.set(toolCallId, args);
      exchange.send({ type: "toolStarted", call: String(toolCallId), name: toolName });
    } else if (type === "tool_execution_end" && isWork) {
      const sent = this.#runningCalls.get(toolCallId);
      this.#runningCalls.delete(toolCallId);
      const isShown = sent !== undefined && result !== undefined;
      const digest = isShown && !exchange.failure ? callDigest(toolName, sent, result) : undefined;
      exchange.send({ type: "toolEnded", call: String(toolCallId), failed: Boolean(isError), digest });
    } else if (type === "tool_execution_end" && isError) {
      this.#countRejection(toolCallId, `The transport refused the arguments of ${RESULT_TOOL}.`);
    }
  }

  #onReply(reply: WorkflowAgentMessage): void {
    this.#hasReplied = true;
    if (reply.stopReason === "error" || reply.stopReason === "aborted") return;
    const text = textOf(reply);
    if (text && !this.#local) this.#externalTranscript?.recordReply(text);
    this.#exchange.send({ type: "replied", text, spent: this.#meter.total(this.#local) });
  }

  async #gate(before: Gate["before"]): Promise<void> {
    if (this.#validator.isOver) return;
    this.#checkState();
    this.#exchange.send({ type: "metered", spent: this.#meter.total(this.#local) });
    await this.#exchange.ask({ type: "gate", before });
    for (const text of this.#validator.isOver ? [] : this.#exchange.steering.splice(0)) await this.#session.steer(text);
  }

  /** Check the tools and resources that the session claims to have against its limits, and report its system prompt. */
  #checkState(): void {
    if (this.#session === this.#local?.session) return;
    const { tools, systemPrompt: text } = this.#session.getState();
    const own = this.#local?.session.getState().tools ?? [];
    const others = tools.filter((name) => !own.includes(name));
    requireWithin(this.#setup.prepared, { ...this.#session.getResourceInspection?.(), tools: others });
    if (!this.#local && typeof text === "string") this.#exchange.sendSystemPrompt(text);
  }

  #countRejection(call: string | undefined, validationError: string): void {
    if (this.#local?.busy || (call && this.#rejectedCalls.has(call))) return;
    this.#rejectedCalls.add(call);
    this.#validator.countErrors([validationError]);
  }

  #record(accepted: Accepted): void {
    if (this.#done.signal.aborted) return;
    if (this.#local) this.#local.conversation.recordResult(accepted);
    else this.#externalTranscript?.recordResult(accepted);
  }

  /** Dispose of the sessions. After a halt, wait only briefly for the transport to do so. */
  async #release(): Promise<void> {
    this.#meter.stop();
    this.#done.abort();
    const disposal = Promise.resolve().then(() => this.#session?.dispose());
    const overdue = this.#exchange.halted.then(() => sleep(GRACE_MS));
    await Promise.race([disposal, overdue]).catch((error) => console.error(this.#attribute(error).message));
    await this.#local?.session.dispose();
  }

  /** Convert an error to a Failure that names the custom transport, if that is where it came from. */
  #attribute(error: unknown): Failure {
    const failure = Failure.from(error, "AGENT_FAILED");
    const { origin, transport } = this.#setup;
    const isViolation = error instanceof LimitViolation;
    if (!origin || (error instanceof Failure && !isViolation)) return failure;
    const subject = `The transport ${transport.id}, from the ${origin}`;
    return new Failure(failure.code, `${subject} ${isViolation ? "" : "failed: "}${failure.message}`);
  }
}

function requireReference(session: WorkflowAgentSession, { id }: AgentTransport): void {
  const refuse = (reason: string) => new LimitViolation(`gave a session whose reference ${reason}.`, "INTERNAL_ERROR");
  const { transport, sessionId } = session?.reference ?? {};
  if (transport !== id || typeof sessionId !== "string") throw refuse(`is not {transport: "${id}", sessionId}`);
  if (JSON.stringify(session.reference).length > REFERENCE_LIMIT) throw refuse(`is over ${REFERENCE_LIMIT} characters`);
}
