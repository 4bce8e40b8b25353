/**
 * Takes a transport's session to a result.
 *
 * While a local session is at work inside it, that reports and asks leave for itself. At all other times this does so,
 * after each reply that it hears of, and on a pulse for the sake of sessions that tell of none.
 */

import { setTimeout as sleep } from "node:timers/promises";
import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import type {
  PreparedAgentSession,
  WorkflowAgentMessage,
  WorkflowAgentSession,
  WorkflowAgentSessionEvent,
} from "pi-extensible-workflows";
import { Referee } from "../conversation/referee.ts";
import type { Accepted } from "../conversation/transcript.ts";
import { STARTED_OVER } from "../conversation/wording.ts";
import { type Exchange, Failure, messageOf } from "../exchange.ts";
import { type AgentCall, type Answered, type Converse, type Failed, type Gate, RESULT_TOOL } from "../wire.ts";
import { requireWithin } from "./ceiling.ts";
import { ForeignTranscript, partsOf, textOf } from "./foreign.ts";
import type { Local } from "./local.ts";
import { Meter } from "./meter.ts";

const PULSE_MS = 1000;

export class Driver {
  readonly referee: Referee;
  readonly resultTool: ToolDefinition;
  local: Local | undefined;

  readonly #order: Converse;
  readonly #call: AgentCall;
  readonly #exchange: Exchange;
  readonly #meter: Meter;
  readonly #done = new AbortController();
  /** The calls of the result tool that have been judged. */
  readonly #judged = new Set<string | undefined>();
  #session!: WorkflowAgentSession;
  #prepared!: PreparedAgentSession;
  #foreign: ForeignTranscript | undefined;
  #systemPrompt: string | undefined;
  #hasReplied = false;
  #fail: (error: unknown) => void = () => {};

  constructor(order: Converse, call: AgentCall, exchange: Exchange) {
    [this.#order, this.#call, this.#exchange] = [order, call, exchange];
    this.#meter = new Meter(call.spent);
    this.referee = new Referee(order.outputSchema, exchange, (accepted) => this.#record(accepted));
    const { tool } = this.referee;
    this.resultTool = {
      ...tool,
      execute: (id, ...rest) =>
        tool.execute(id, ...rest).catch((error) => {
          this.#noteRefusal(id, messageOf(error));
          throw error;
        }),
    };
  }

  get #over(): boolean {
    return this.referee.accepted !== undefined || this.#exchange.failure !== undefined;
  }

  /** `fail` takes what goes wrong outside of this call. */
  async drive(session: WorkflowAgentSession, prepared: PreparedAgentSession, fail: (error: unknown) => void) {
    [this.#session, this.#prepared, this.#fail] = [session, prepared, fail];
    const exchange = this.#exchange;
    const { transport, sessionId, locator } = session.reference;
    const { thinking, model } = session.getState();
    const level = String(thinking ?? model?.thinking ?? prepared.model.thinking ?? "off");
    exchange.report({ type: "opened", sessionId, transport, locator, thinking: level, spent: this.#spent() });
    this.#check();

    const notes = [...this.#order.notes];
    if (!this.local) {
      this.#foreign = new ForeignTranscript(this.#order, prepared, exchange);
      this.referee.accepted = this.#foreign.accepted;
      if (this.#call.interrupted || this.#foreign.holdsTask) notes.push(STARTED_OVER);
    }
    if (this.#over) return;
    this.#watch();
    for (const text of notes) await session.steer(text);
    if (!this.local) await this.#gate("tools"); // so that its reference is on disk before it spends

    let reply = await this.#prompt(prepared.initialPrompt ?? "");
    while (!this.#over) {
      const followUp = (await this.#objectionTo(reply)) ?? this.#reminderAfter(reply);
      if (!this.local) await this.#gate("turn");
      if (!this.#over) reply = await this.#prompt(followUp);
    }
  }

  /** Before the session is disposed of, and may know its cost no longer. */
  letGo(): void {
    try {
      if (this.#session) this.#meter.read(this.#session);
    } catch {
      // The last reading stands.
    }
    this.#done.abort();
  }

  async outcome(): Promise<Answered | Failed> {
    const spent = this.#meter.total(this.local);
    if (this.local) return { ...(await this.local.conversation.outcome()), spent };
    const { accepted } = this.referee;
    return accepted ? { type: "answered", value: accepted.value, spent } : (await this.#exchange.halted).report(spent);
  }

  async #prompt(text: string): Promise<WorkflowAgentMessage | undefined> {
    if (this.#over) return undefined;
    this.#hasReplied = false;
    const reply = (await this.#session.prompt(text))?.assistant ?? this.#session.getLastAssistant();
    if (reply && !this.#hasReplied && !this.local) this.#onReply(reply);
    if (!this.#done.signal.aborted) this.#check();
    return reply;
  }

  /** A session that cannot call the result tool may put the call in its reply. */
  async #objectionTo(reply: WorkflowAgentMessage | undefined): Promise<string | undefined> {
    if (
      !reply ||
      reply === this.local?.conversation.lastReply ||
      (reply.stopReason ?? "").match(/error|aborted|length/)
    ) {
      return undefined;
    }
    const call = partsOf(reply).find(({ name }) => name === RESULT_TOOL);
    if (!call || (call.id && this.#judged.has(call.id))) return undefined;
    const objection = await this.referee.judge({ ...call.arguments });
    if (objection !== undefined) this.#noteRefusal(undefined, objection);
    return objection ?? "";
  }

  #reminderAfter(reply: WorkflowAgentMessage = { role: "assistant" }): string {
    if (reply.stopReason === "error") {
      const { provider, model } = this.#prepared.model;
      throw new Failure("AGENT_FAILED", `${provider}/${model}: ${reply.errorMessage}`);
    }
    if (reply.stopReason === "aborted" || (this.local?.hasBegun && !this.local.conversation.lastReply)) {
      throw new Failure("AGENT_FAILED", "An extension stopped the agent. Leave it out with the `extensions` option.");
    }
    if (reply.stopReason === "length" && !this.local) this.referee.noteCutOff();
    return this.referee.reminderAfter(reply.stopReason, textOf(reply));
  }

  #watch(): void {
    const [session, { signal }] = [this.#session, this.#done];
    const listener = (event: WorkflowAgentSessionEvent) =>
      signal.aborted || this.local?.busy ? undefined : this.#observe(event).catch(this.#fail);
    session.subscribeAsync ? session.subscribeAsync(listener) : session.subscribe(listener);
    this.#exchange.halted.then(() => (signal.aborted ? undefined : session.abort())).catch(this.#fail);
    if (session !== this.local?.session) this.#pulse().catch((error) => signal.aborted || this.#fail(error));
  }

  async #pulse(): Promise<never> {
    for (;;) {
      await sleep(PULSE_MS, undefined, { signal: this.#done.signal });
      if (!this.local?.busy) await this.#gate("tools");
    }
  }

  async #observe({ type, message, toolCallId = "", toolName, isError }: WorkflowAgentSessionEvent): Promise<void> {
    const exchange = this.#exchange;
    const isReply = message?.role === "assistant";
    const isWork = toolName !== undefined && toolName !== RESULT_TOOL;
    if (this.referee.accepted && ((type === "message_start" && isReply) || isWork)) {
      exchange.halt(new Failure("CANCELLED", "The agent went on after its result."));
    } else if (type === "message_end" && isReply) {
      this.#onReply(message);
      if (!partsOf(message).some(({ name }) => name === RESULT_TOOL)) await this.#gate("tools");
    } else if (type === "tool_execution_start" && isWork) {
      requireWithin(this.#prepared, { tools: [toolName] });
      exchange.report({ type: "toolStarted", call: String(toolCallId), name: toolName });
    } else if (type === "tool_execution_end" && isWork) {
      exchange.report({ type: "toolEnded", call: String(toolCallId), failed: Boolean(isError) });
    } else if (type === "tool_execution_end" && isError) {
      this.#noteRefusal(toolCallId, `The transport refused the arguments of ${RESULT_TOOL}.`);
    }
  }

  #onReply(reply: WorkflowAgentMessage): void {
    this.#hasReplied = true;
    if (reply.stopReason === "error" || reply.stopReason === "aborted") return;
    const text = textOf(reply);
    if (text && !this.local) this.#foreign?.recordReply(text);
    this.#exchange.report({ type: "replied", text, spent: this.#spent() });
  }

  async #gate(before: Gate["before"]): Promise<void> {
    if (this.#over) return;
    this.#check();
    this.#exchange.report({ type: "metered", spent: this.#spent() });
    await this.#exchange.ask({ type: "gate", before });
    for (const text of this.#over ? [] : this.#exchange.steering.splice(0)) await this.#session.steer(text);
  }

  /** What a session says that it has is all that can be known of it. */
  #check(): void {
    if (this.#session === this.local?.session) return;
    const { tools, systemPrompt: text } = this.#session.getState();
    const own = this.local?.session.getState().tools ?? [];
    const others = tools.filter((name) => !own.includes(name));
    requireWithin(this.#prepared, { ...this.#session.getResourceInspection?.(), tools: others });
    if (this.local || typeof text !== "string" || text === this.#systemPrompt) return;
    this.#systemPrompt = text;
    this.#exchange.report({ type: "systemPrompt", text });
  }

  #spent() {
    if (!this.#done.signal.aborted) this.#meter.read(this.#session);
    return this.#meter.total(this.local);
  }

  #noteRefusal(call: string | undefined, objection: string): void {
    if (this.local?.busy || (call && this.#judged.has(call))) return;
    this.#judged.add(call);
    this.referee.noteObjections([objection]);
  }

  #record(accepted: Accepted): void {
    if (this.#done.signal.aborted) return;
    if (this.local) this.local.conversation.recordResult(accepted);
    else this.#foreign?.recordResult(accepted);
  }
}
