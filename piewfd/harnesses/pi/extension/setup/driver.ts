/**
 * Prompts a transport's session until it has a result, and enforces the budget and the agent's limits on it.
 *
 * While a local session runs inside the transport, that session reports and passes the gate itself. At other times the
 * driver does so: after each reply, and once a second for sessions that emit no events.
 */

import { setTimeout as sleep } from "node:timers/promises";
import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import type {
  PreparedAgentSession,
  WorkflowAgentMessage,
  WorkflowAgentSession,
  WorkflowAgentSessionEvent,
} from "pi-extensible-workflows";
import { STARTED_OVER } from "../conversation/prompts.ts";
import { ResultValidator } from "../conversation/result-validator.ts";
import type { Accepted } from "../conversation/transcript.ts";
import { type Exchange, Failure, messageOf } from "../exchange.ts";
import { type AgentCall, type Answered, type Failed, type Gate, RESULT_TOOL, type RunAgent } from "../wire.ts";
import { requireWithin } from "./limits.ts";
import { ExternalTranscript, type LocalSession, partsOf, textOf, UsageMeter } from "./sessions.ts";

const POLL_MS = 1000;

/** Drives one transport's session to a result. */
export class TransportDriver {
  readonly validator: ResultValidator;
  readonly resultTool: ToolDefinition;
  local: LocalSession | undefined;

  readonly #request: RunAgent;
  readonly #call: AgentCall;
  readonly #exchange: Exchange;
  readonly #meter: UsageMeter;
  readonly #done = new AbortController();
  /** The IDs of the result calls whose rejection has been counted. */
  readonly #rejectedCalls = new Set<string | undefined>();
  #session!: WorkflowAgentSession;
  #prepared!: PreparedAgentSession;
  #externalTranscript: ExternalTranscript | undefined;
  #systemPrompt: string | undefined;
  #hasReplied = false;
  #fail: (error: unknown) => void = () => {};

  constructor(request: RunAgent, call: AgentCall, exchange: Exchange) {
    [this.#request, this.#call, this.#exchange] = [request, call, exchange];
    this.#meter = new UsageMeter(call.spent);
    this.validator = new ResultValidator(request.outputSchema, exchange, (accepted) => this.#record(accepted));
    const { tool } = this.validator;
    this.resultTool = {
      ...tool,
      execute: (id, ...rest) =>
        tool.execute(id, ...rest).catch((error) => {
          this.#countRejection(id, messageOf(error));
          throw error;
        }),
    };
  }

  get #isOver(): boolean {
    return this.validator.accepted !== undefined || this.#exchange.failure !== undefined;
  }

  /** Prompt the session until there is an outcome. `fail` is called with errors from listeners and timers. */
  async drive(session: WorkflowAgentSession, prepared: PreparedAgentSession, fail: (error: unknown) => void) {
    [this.#session, this.#prepared, this.#fail] = [session, prepared, fail];
    const exchange = this.#exchange;
    const { transport, sessionId, locator } = session.reference;
    const { thinking, model } = session.getState();
    const level = String(thinking ?? model?.thinking ?? prepared.model.thinking ?? "off");
    exchange.send({ type: "opened", sessionId, transport, locator, thinking: level, spent: this.#spent() });
    this.#checkState();

    const notes = [...this.#request.notes];
    if (!this.local) {
      this.#externalTranscript = new ExternalTranscript(this.#request, prepared, exchange);
      this.validator.accepted = this.#externalTranscript.accepted;
      if (this.#call.interrupted || this.#externalTranscript.hasTask) notes.push(STARTED_OVER);
    }
    if (this.#isOver) return;
    this.#watch();
    for (const text of notes) await session.steer(text);
    if (!this.local) await this.#gate("tools"); // This saves its reference before it spends.

    let reply = await this.#prompt(prepared.initialPrompt ?? "");
    while (!this.#isOver) {
      const followUp = (await this.#validateInlineResult(reply)) ?? this.#reminderAfter(reply);
      if (!this.local) await this.#gate("turn");
      if (!this.#isOver) reply = await this.#prompt(followUp);
    }
  }

  /** Stop watching the session, and read its cost one last time. Call it before the session is disposed of. */
  stop(): void {
    try {
      if (this.#session) this.#meter.read(this.#session);
    } catch {
      // The previous reading is used.
    }
    this.#done.abort();
  }

  async outcome(): Promise<Answered | Failed> {
    const spent = this.#meter.total(this.local);
    if (this.local) return { ...(await this.local.conversation.outcome()), spent };
    const { accepted } = this.validator;
    return accepted
      ? { type: "answered", value: accepted.value, spent }
      : (await this.#exchange.halted).toMessage(spent);
  }

  async #prompt(text: string): Promise<WorkflowAgentMessage | undefined> {
    if (this.#isOver) return undefined;
    this.#hasReplied = false;
    const reply = (await this.#session.prompt(text))?.assistant ?? this.#session.getLastAssistant();
    if (reply && !this.#hasReplied && !this.local) this.#onReply(reply);
    if (!this.#done.signal.aborted) this.#checkState();
    return reply;
  }

  /** Validate a result call that a session put in its reply. Return the error, "" if valid, or undefined if none. */
  async #validateInlineResult(reply: WorkflowAgentMessage | undefined): Promise<string | undefined> {
    if (
      !reply ||
      reply === this.local?.conversation.lastReply ||
      (reply.stopReason ?? "").match(/error|aborted|length/)
    ) {
      return undefined;
    }
    const call = partsOf(reply).find(({ name }) => name === RESULT_TOOL);
    if (!call || (call.id && this.#rejectedCalls.has(call.id))) return undefined;
    const validationError = await this.validator.validate({ ...call.arguments });
    if (validationError !== undefined) this.#countRejection(undefined, validationError);
    return validationError ?? "";
  }

  #reminderAfter(reply: WorkflowAgentMessage = { role: "assistant" }): string {
    if (reply.stopReason === "error") {
      const { provider, model } = this.#prepared.model;
      throw new Failure("AGENT_FAILED", `${provider}/${model}: ${reply.errorMessage}`);
    }
    if (reply.stopReason === "aborted" || (this.local?.hasBegun && !this.local.conversation.lastReply)) {
      throw new Failure("AGENT_FAILED", "An extension stopped the agent. Leave it out with the `extensions` option.");
    }
    if (reply.stopReason === "length" && !this.local) this.validator.countTruncatedReply();
    return this.validator.reminderAfter(reply.stopReason, textOf(reply));
  }

  #watch(): void {
    const [session, { signal }] = [this.#session, this.#done];
    const listener = (event: WorkflowAgentSessionEvent) =>
      signal.aborted || this.local?.busy ? undefined : this.#observe(event).catch(this.#fail);
    session.subscribeAsync ? session.subscribeAsync(listener) : session.subscribe(listener);
    this.#exchange.halted.then(() => (signal.aborted ? undefined : session.abort())).catch(this.#fail);
    if (session !== this.local?.session) this.#poll().catch((error) => signal.aborted || this.#fail(error));
  }

  async #poll(): Promise<never> {
    for (;;) {
      await sleep(POLL_MS, undefined, { signal: this.#done.signal });
      if (!this.local?.busy) await this.#gate("tools");
    }
  }

  async #observe({ type, message, toolCallId = "", toolName, isError }: WorkflowAgentSessionEvent): Promise<void> {
    const exchange = this.#exchange;
    const isReply = message?.role === "assistant";
    const isWork = toolName !== undefined && toolName !== RESULT_TOOL;
    if (this.validator.accepted && ((type === "message_start" && isReply) || isWork)) {
      exchange.halt(new Failure("CANCELLED", "The agent went on after its result."));
    } else if (type === "message_end" && isReply) {
      this.#onReply(message);
      if (!partsOf(message).some(({ name }) => name === RESULT_TOOL)) await this.#gate("tools");
    } else if (type === "tool_execution_start" && isWork) {
      requireWithin(this.#prepared, { tools: [toolName] });
      exchange.send({ type: "toolStarted", call: String(toolCallId), name: toolName });
    } else if (type === "tool_execution_end" && isWork) {
      exchange.send({ type: "toolEnded", call: String(toolCallId), failed: Boolean(isError) });
    } else if (type === "tool_execution_end" && isError) {
      this.#countRejection(toolCallId, `The transport refused the arguments of ${RESULT_TOOL}.`);
    }
  }

  #onReply(reply: WorkflowAgentMessage): void {
    this.#hasReplied = true;
    if (reply.stopReason === "error" || reply.stopReason === "aborted") return;
    const text = textOf(reply);
    if (text && !this.local) this.#externalTranscript?.recordReply(text);
    this.#exchange.send({ type: "replied", text, spent: this.#spent() });
  }

  async #gate(before: Gate["before"]): Promise<void> {
    if (this.#isOver) return;
    this.#checkState();
    this.#exchange.send({ type: "metered", spent: this.#spent() });
    await this.#exchange.ask({ type: "gate", before });
    for (const text of this.#isOver ? [] : this.#exchange.steering.splice(0)) await this.#session.steer(text);
  }

  /** Check the tools and resources that the session claims to have against its limits, and report its system prompt. */
  #checkState(): void {
    if (this.#session === this.local?.session) return;
    const { tools, systemPrompt: text } = this.#session.getState();
    const own = this.local?.session.getState().tools ?? [];
    const others = tools.filter((name) => !own.includes(name));
    requireWithin(this.#prepared, { ...this.#session.getResourceInspection?.(), tools: others });
    if (this.local || typeof text !== "string" || text === this.#systemPrompt) return;
    this.#systemPrompt = text;
    this.#exchange.send({ type: "systemPrompt", text });
  }

  #spent() {
    if (!this.#done.signal.aborted) this.#meter.read(this.#session);
    return this.#meter.total(this.local);
  }

  #countRejection(call: string | undefined, validationError: string): void {
    if (this.local?.busy || (call && this.#rejectedCalls.has(call))) return;
    this.#rejectedCalls.add(call);
    this.validator.countErrors([validationError]);
  }

  #record(accepted: Accepted): void {
    if (this.#done.signal.aborted) return;
    if (this.local) this.local.conversation.recordResult(accepted);
    else this.#externalTranscript?.recordResult(accepted);
  }
}
