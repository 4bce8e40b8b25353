/**
 * One agent's work on its task, from the first request or from where its session file stops.
 *
 * Every request passes `#admit`, whoever caused it: the model's calls, a reminder, Pi's retries or an extension. So
 * none but the first is made without the daemon's leave, and none at all once there is a result or a failure.
 * The outcome comes from this conversation's own events, because Pi takes failed replies out of `session.messages`.
 */

import type { AgentContext, AgentEvent } from "@earendil-works/pi-agent-core";
import { type AssistantMessage, contentText } from "@earendil-works/pi-ai";
import type { AgentSession, AgentSessionEvent, ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { type Exchange, Failure } from "../exchange.ts";
import { answeringFor } from "../faults.ts";
import { close } from "../session/resources.ts";
import { type Additions, createSession, spentBy } from "../session/session.ts";
import { fileChangedBy, userBashFor } from "../session/tools.ts";
import { guardCheckout } from "../session/worktree.ts";
import { type Accounting, type Answered, type Converse, type Failed, RESULT_TOOL } from "../wire.ts";
import { Children } from "./children.ts";
import { Refusals } from "./provider.ts";
import { Referee } from "./referee.ts";
import { replay } from "./replay.ts";
import { ownBranch } from "./sections.ts";
import { Terminal } from "./terminal.ts";
import { submitToHooks } from "./tool-hooks.ts";
import * as transcript from "./transcript.ts";
import { CONTINUE, CUT_OFF, NOT_RUN } from "./wording.ts";

const ANY_ARGUMENTS = { type: "object" };

export function converse(order: Converse, exchange: Exchange): Promise<Answered | Failed> {
  return answeringFor(
    order.extensions,
    (fault) => exchange.halt(new Failure("AGENT_FAILED", fault)),
    () => new Conversation(order, exchange).run(),
  );
}

export class Conversation {
  readonly #order: Converse;
  readonly #exchange: Exchange;
  readonly #referee: Referee;
  readonly #additions: Additions;
  readonly #children: Children;
  readonly #terminal: Terminal | undefined;
  readonly #runningCalls = new Set<string>();
  #session!: AgentSession;
  #refusals!: Refusals;
  #admitted = true;
  /** Whether the next reply is a saved one, which takes no request. */
  #replaying = false;
  #lastReply: AssistantMessage | undefined;
  #systemPrompt: string | undefined;

  constructor(
    order: Converse,
    exchange: Exchange,
    additions: Additions & { referee?: Referee; children?: Children } = {},
  ) {
    this.#order = order;
    this.#exchange = exchange;
    this.#terminal = order.display && new Terminal(order.display, exchange);
    this.#children = additions.children ?? new Children(order, exchange);
    this.#additions = { customTools: this.#children.tools, ...additions };
    this.#referee =
      additions.referee ?? new Referee(order.outputSchema, exchange, (accepted) => this.recordResult(accepted));
  }

  get spent(): Accounting {
    return spentBy(this.#session);
  }

  get lastReply(): AssistantMessage | undefined {
    return this.#lastReply;
  }

  get #over(): boolean {
    return this.#referee.accepted !== undefined || this.#exchange.failure !== undefined;
  }

  /** The whole of it. Behind a transport, `setup/` takes the same steps one by one. */
  async run(): Promise<Answered | Failed> {
    const exchange = this.#exchange;
    const { sessionId, thinkingLevel } = await this.open();
    exchange.report({ type: "opened", sessionId, thinking: thinkingLevel, spent: this.spent });
    try {
      await exchange.patiently(this.#work());
    } catch (error) {
      exchange.halt(Failure.of(error, "AGENT_FAILED"));
    }
    await this.close();
    return this.outcome();
  }

  async open(): Promise<AgentSession> {
    const [exchange, { tool }] = [this.#exchange, this.#referee];
    const session = await createSession(this.#order, exchange, tool, (pi) => this.#extend(pi), this.#additions);
    this.#session = session;
    this.#refusals = new Refusals(session, exchange);
    this.#takeControl();
    void exchange.halted.then(() => session.abort());
    return session;
  }

  close(): Promise<void> {
    this.#terminal?.close();
    return close(this.#session);
  }

  recordResult(accepted: transcript.Accepted): void {
    transcript.recordResult(this.#session.sessionManager, accepted);
  }

  async outcome(): Promise<Answered | Failed> {
    const { accepted } = this.#referee;
    // A result that was accepted is paid for, so it outranks whatever went wrong after it.
    if (accepted) return { type: "answered", value: accepted.value, spent: this.spent };
    return (await this.#exchange.halted).report(this.spent);
  }

  async #work(): Promise<void> {
    await this.begin(this.#order.prompt, this.#order.notes);
    while (!this.#over) {
      const { stopReason, content } = this.#finishedReply();
      await this.tell(this.#referee.reminderAfter(stopReason, contentText(content)));
    }
  }

  /** Works until the model stops. */
  async begin(prompt: string, notes: string[]): Promise<void> {
    const session = this.#session;
    transcript.dropIdleContinuation(session);
    const past = ownBranch(session.sessionManager);
    this.#referee.accepted = transcript.acceptedResult(past);
    const submission = transcript.lastSubmission(past);
    if (submission && !this.#over) await this.#referee.judge(submission.arguments);
    const held = this.#terminal?.held;
    const stopped = held ? undefined : transcript.stoppedReply(past, this.#order.childTools);
    if (stopped) replay(session, stopped);
    this.#replaying = stopped !== undefined;
    if (held && !transcript.holdsTask(past)) transcript.recordTask(session, prompt);
    await (this.#terminal?.open(session) ?? session.bindExtensions({ mode: "print" }));
    if (this.#over) return;

    this.#children.rejoin(past, stopped);
    this.#exchange.steering.unshift(...transcript.unread(notes, past));
    if (held) return this.#settle();
    if (transcript.holdsTask(past)) await this.tell(CONTINUE);
    else await session.prompt(prompt, { expandPromptTemplates: false });
    await this.#settle();
  }

  async tell(text: string): Promise<void> {
    if (this.#over) return;
    this.#lastReply = undefined;
    await this.#session.sendCustomMessage(transcript.note(text), { triggerTurn: true });
    await this.#settle();
  }

  /** Waits for the model to stop; and if a person has the agent, for the end. */
  async #settle(): Promise<void> {
    await this.#session.waitForIdle();
    if (this.#over || !this.#terminal?.isWanted) return;
    this.#admitted = false; // they may take their time
    await this.#terminal.hold(this.#session, () => this.#over);
  }

  /** The reply that ended a run. Pi reports a provider's error there, and not by throwing. */
  #finishedReply(): AssistantMessage {
    const reply = this.#lastReply;
    if (reply && transcript.isFinished(reply)) return reply;
    if (reply?.stopReason === "error") throw new Failure("AGENT_FAILED", `${this.#order.model}: ${reply.errorMessage}`);
    throw new Failure("AGENT_FAILED", "An extension stopped the agent. Leave it out with the `extensions` option.");
  }

  /** Whether the next request may be made. Compaction and the request that it makes room for share one gate. */
  async #admit(): Promise<boolean> {
    if (!this.#admitted && !this.#over) await this.#exchange.ask({ type: "gate", before: "turn" });
    this.#admitted = true;
    this.#refusals.beforeRequest();
    return !this.#over;
  }

  /** Runs after the user's extensions. */
  #extend(pi: ExtensionAPI): void {
    this.#terminal?.extend(pi);
    guardCheckout(pi, this.#order);
    if (this.#order.hasToolHooks) submitToHooks(pi, this.#exchange);
    const { confined } = this.#order;
    if (confined)
      pi.on("user_bash", () => ({ operations: userBashFor(this.#order, confined, this.#session.settingsManager) }));
    // A replay would set the summary aside.
    pi.on("session_before_compact", async () =>
      !this.#replaying && (await this.#admit()) ? undefined : { cancel: true },
    );
    pi.on("before_agent_start", () => {
      const active = pi.getActiveTools();
      if (!active.includes(RESULT_TOOL)) pi.setActiveTools([...active, RESULT_TOOL]);
    });
  }

  #takeControl(): void {
    const session = this.#session;
    const { agent } = session;
    const { prepareRequest, finishTurn } = agent;

    agent.subscribe((event) => this.#observe(event));
    session.subscribe((event) => this.#observeNested(event));

    agent.prepareRequest = async (request, signal) => {
      // Asked before the transcript is rewound, so that even a kill at this gate leaves the calls known not to have run.
      if (this.#replaying) await this.#exchange.ask({ type: "gate", before: "tools" });
      if (!(await this.#admit())) {
        // Also catches an abort that Pi dropped because it came before the run had begun.
        void session.abort();
        throw new Error("The run halted the agent here.");
      }
      this.#admitted = false;
      if (this.#replaying) return { context: withResultUnchecked(request.context) };
      this.#beforeRequest();
      const prepared = await prepareRequest?.(request, signal);
      return { ...prepared, context: withResultUnchecked(prepared?.context ?? request.context) };
    };

    agent.finishTurn = async (turn, signal) => {
      const decision = await finishTurn?.(turn, signal);
      if (transcript.isFinished(turn.message)) this.#referee.noteTurn(turn.message, turn.toolResults);
      if (!this.#over) return decision ?? undefined;
      session.clearQueue(); // or a queued message would start another run
      return { action: "end" };
    };
  }

  /** Steering bypasses Pi's queue, which has been read by now. Pi builds the request from the transcript. */
  #beforeRequest(): void {
    const session = this.#session;
    const steering = this.#exchange.steering.splice(0);
    for (const text of steering) transcript.recordNote(session.sessionManager, text);
    if (steering.length > 0) session.refreshContext();

    const text = session.systemPrompt;
    if (text !== this.#systemPrompt) this.#exchange.report({ type: "systemPrompt", text });
    this.#systemPrompt = text;
  }

  /** Pi waits for this, and has saved a message by the time that it tells of its end. */
  async #observe(event: AgentEvent): Promise<void> {
    const exchange = this.#exchange;
    if (event.type === "message_end" && event.message.role === "assistant") {
      this.#lastReply = event.message;
      if (transcript.isFinished(event.message)) await this.#onReply(event.message);
      else await this.#refusals.hear(event.message);
    } else if (event.type === "tool_execution_start" && event.toolName !== RESULT_TOOL) {
      if (exchange.failure || this.#lastReply?.stopReason === "length") return;
      this.#onCallStart(
        event.toolCallId,
        event.toolName,
        fileChangedBy(this.#session, event.toolName, event.args?.path),
      );
    } else if (event.type === "tool_execution_end" && event.toolName !== RESULT_TOOL) {
      if (exchange.failure && event.isError) {
        // Pi's "aborted" would leave whoever continues the session guessing whether the call had begun.
        const ran = event.durationMs !== undefined;
        const output = ran ? event.result.content : [];
        event.result.content = [...output, { type: "text", text: ran ? CUT_OFF : NOT_RUN }];
      }
      this.#onCallEnd(event.toolCallId, event.isError);
    }
  }

  /** Of the calls that a tool such as codemode makes, only those that change a file are worth telling. */
  #observeNested(event: AgentSessionEvent): void {
    if (event.type === "tool_execution_start" && event.parentToolCallId) {
      const file = fileChangedBy(this.#session, event.toolName, event.args?.path);
      if (file) this.#onCallStart(event.toolCallId, event.toolName, file);
    } else if (event.type === "tool_execution_end" && event.parentToolCallId) {
      this.#onCallEnd(event.toolCallId, event.isError);
    }
  }

  #onCallStart(call: string, name: string, file: string | undefined): void {
    this.#runningCalls.add(call);
    this.#exchange.report({ type: "toolStarted", call, name, file });
  }

  #onCallEnd(call: string, failed: boolean): void {
    if (this.#runningCalls.delete(call)) this.#exchange.report({ type: "toolEnded", call, failed });
  }

  async #onReply(reply: AssistantMessage): Promise<void> {
    this.#referee.noteReply(reply);
    if (this.#replaying) {
      this.#replaying = false;
      return;
    }
    this.#exchange.report({ type: "replied", text: contentText(reply.content), spent: spentBy(this.#session) });
    if (transcript.asksForWork(reply)) {
      await this.#exchange.ask({ type: "gate", before: "tools" });
      if (this.#exchange.failure) void this.#session.abort();
    }
  }
}

/** Pi checks and coerces arguments by a request's tools, while the model is shown those of the transcript. */
function withResultUnchecked(context: AgentContext): AgentContext {
  const tools = context.tools?.map((tool) =>
    tool.name === RESULT_TOOL ? { ...tool, parameters: ANY_ARGUMENTS } : tool,
  );
  return { ...context, tools };
}
