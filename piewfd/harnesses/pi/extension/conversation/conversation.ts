/**
 * Runs one agent on its task until it has a result, from the start or from where its session file ends.
 *
 * Every model request passes `#passGate`, whether tool calls, a reminder, Pi's retries or an extension caused it. So
 * each but the first needs the daemon's permission, and none is made after a result or a failure. The outcome comes
 * from events, because Pi removes failed replies from `session.messages`.
 */

import type { AgentContext, AgentEvent } from "@earendil-works/pi-agent-core";
import { type AssistantMessage, contentText } from "@earendil-works/pi-ai";
import type { AgentSession, AgentSessionEvent, ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { WorkflowAgentMessage } from "pi-extensible-workflows";
import { CacheSharing } from "../cache/sharing.ts";
import { type Exchange, Failure } from "../exchange.ts";
import { haltOnUncaught } from "../extension-errors.ts";
import { type GateHook, RequestGate, wrapFinishTurn } from "../pi-internals.ts";
import { closeSession } from "../session/resources.ts";
import { createUserShell, fileChangedBy } from "../session/tools.ts";
import { guardCheckout, guardEarlierFolders } from "../session/worktree.ts";
import {
  type Accounting,
  type Answered,
  type Failed,
  type PromptPrefix,
  RESULT_TOOL,
  type RunAgent,
  type ToolUse,
} from "../wire.ts";
import { activityReporter } from "./activity.ts";
import { callDigest } from "./call-digest.ts";
import { ChildTools } from "./children.ts";
import { CONTINUE, CUT_OFF, NOT_RUN } from "./prompts.ts";
import { ProviderErrors } from "./provider.ts";
import { malformation, ResultValidator } from "./result-validator.ts";
import { createSession, meterRepliesEarly, type SessionExtras, sessionUsage } from "./session.ts";
import { Terminal } from "./terminal.ts";
import * as transcript from "./transcript.ts";

const ANY_ARGUMENTS = { type: "object" };

type CallStart = Extract<AgentEvent, { type: "tool_execution_start" }>;
type CallEnd = Extract<AgentEvent, { type: "tool_execution_end" }>;

/** Run an agent that has no setup hooks. An uncaught error from one of its extensions fails it. */
export function converse(request: RunAgent, exchange: Exchange): Promise<Answered | Failed> {
  return haltOnUncaught(exchange, "AGENT_FAILED", request.extensions, () => new Conversation(request, exchange).run());
}

/** Drives one agent's Pi session, and reports its replies, tool calls and cost to the daemon. */
export class Conversation {
  lastReply: AssistantMessage | undefined;

  readonly #request: RunAgent;
  readonly #exchange: Exchange;
  readonly #validator: ResultValidator;
  readonly #extras: SessionExtras;
  readonly #children: ChildTools;
  readonly #terminal: Terminal | undefined;
  /** The arguments of each running call, by its ID. */
  readonly #runningCalls = new Map<string, unknown>();
  #session!: AgentSession;
  #gate!: RequestGate;
  #cache!: CacheSharing;
  #providerErrors!: ProviderErrors;
  #hasPassedGate: boolean;
  /** Whether the next reply is a saved one, for which no request is sent. */
  #replaying = false;

  constructor(
    request: RunAgent,
    exchange: Exchange,
    extras: SessionExtras & { validator?: ResultValidator; children?: ChildTools } = {},
  ) {
    this.#request = request;
    this.#exchange = exchange;
    this.#hasPassedGate = !request.isOutOfTurns;
    this.#terminal = request.display && new Terminal(request.display, exchange);
    this.#children = extras.children ?? new ChildTools(request, exchange);
    this.#extras = { customTools: this.#children.tools, ...extras };
    this.#validator =
      extras.validator ??
      new ResultValidator(request.outputSchema, exchange, (accepted) => this.recordResult(accepted));
  }

  get spent(): Accounting {
    return sessionUsage(this.#session);
  }

  /** Open the session, work until there is an outcome, and close it. `setup/` calls these steps one by one instead. */
  async run(): Promise<Answered | Failed> {
    const exchange = this.#exchange;
    const { sessionId, thinkingLevel } = await this.open();
    exchange.send({ type: "opened", sessionId, thinking: thinkingLevel, spent: this.spent });
    try {
      await exchange.waitFor(this.#work());
    } catch (error) {
      exchange.halt(Failure.from(error, "AGENT_FAILED"));
    }
    await this.close();
    return this.#validator.outcome(this.spent);
  }

  async open(): Promise<AgentSession> {
    const [exchange, { tool }] = [this.#exchange, this.#validator];
    const session = await createSession(this.#request, exchange, tool, (pi) => this.#extend(pi), this.#extras);
    this.#session = session;
    this.#providerErrors = new ProviderErrors(session, exchange);
    this.#installHooks();
    void exchange.halted.then(() => session.abort());
    return session;
  }

  close(): Promise<void> {
    this.#terminal?.close();
    return closeSession(this.#session);
  }

  recordResult(accepted: transcript.Accepted): void {
    transcript.recordResult(this.#session.sessionManager, accepted);
  }

  async #work(): Promise<void> {
    await this.begin(this.#request.prompt, this.#request.notes);
    while (!this.#validator.isOver) {
      const { stopReason, content } = requireFinished(this.lastReply, this.#request.model);
      await this.sendNote(this.#validator.reminderAfter(stopReason, contentText(content)));
    }
  }

  /** Send the task, or resume the saved session, and wait until the model stops. */
  async begin(prompt: string, notes: string[]): Promise<void> {
    const session = this.#session;
    transcript.dropUnansweredContinuation(session);
    const past = transcript.sectionBranch(session.sessionManager);
    this.#validator.accepted = transcript.acceptedResult(past);
    const submission = transcript.lastResultCall(past);
    if (submission && !this.#validator.isOver) await this.#validator.validate(submission.arguments);
    const held = this.#terminal?.held;
    const stopped = held ? undefined : transcript.replayableReply(past, this.#request.childTools);
    if (stopped) this.#gate.replay(stopped.message, () => transcript.rewindTo(session, stopped));
    this.#replaying = stopped !== undefined;
    if (held && !transcript.hasTask(past)) transcript.recordTask(session, prompt);
    await (this.#terminal?.open(session) ?? session.bindExtensions({ mode: "print" }));
    if (this.#validator.isOver) return;

    this.#children.restore(past, stopped);
    this.#exchange.steering.unshift(...transcript.unreadNotes(notes, past));
    if (held) return this.#waitUntilIdle();
    if (transcript.hasTask(past)) await this.sendNote(CONTINUE);
    else await session.prompt(prompt, { expandPromptTemplates: false });
    await this.#waitUntilIdle();
  }

  /** Send the model a message that starts a turn, and wait until it stops. */
  async sendNote(text: string): Promise<void> {
    if (this.#validator.isOver) return;
    this.lastReply = undefined;
    await this.#session.sendCustomMessage(transcript.note(text), { triggerTurn: true });
    await this.#waitUntilIdle();
  }

  /** Wait for the model to stop. If a person has taken control, wait until they leave or there is an outcome. */
  async #waitUntilIdle(): Promise<void> {
    await this.#session.waitForIdle();
    if (this.#validator.isOver || !this.#terminal?.isUserInControl) return;
    this.#hasPassedGate = false; // The budget may run out while the person thinks.
    await this.#terminal.hold(this.#session, () => this.#validator.isOver);
  }

  /**
   * Ask the daemon whether the next request may be made. A compaction and the request after it share one answer, and the
   * first request needs none, unless it has prefixes that another agent may be writing to the cache.
   */
  async #passGate(prefixes: PromptPrefix[] = []): Promise<boolean> {
    if ((!this.#hasPassedGate || prefixes.length > 0) && !this.#validator.isOver) {
      await this.#exchange.ask({ type: "gate", before: "turn", prefixes });
    }
    this.#hasPassedGate = true;
    this.#providerErrors.beforeRequest();
    return !this.#validator.isOver;
  }

  /** Add the host's handlers to the session. They run after those of the user's extensions. */
  #extend(pi: ExtensionAPI): void {
    const request = this.#request;
    const { sandbox } = request;
    this.#terminal?.extend(pi);
    guardCheckout(pi, request);
    guardEarlierFolders(pi, request);
    if (request.hasToolHooks) installToolHooks(pi, this.#exchange);
    if (sandbox) pi.on("user_bash", () => ({ operations: createUserShell(request, sandbox, this.#session) }));
    // Do not compact before a replay, which would discard the summary.
    pi.on("session_before_compact", async () =>
      !this.#replaying && (await this.#passGate()) ? this.#gate.allowCompaction() : { cancel: true },
    );
    pi.on("before_agent_start", () => {
      const active = pi.getActiveTools();
      if (!active.includes(RESULT_TOOL)) pi.setActiveTools([...active, RESULT_TOOL]);
    });
  }

  #installHooks(): void {
    const session = this.#session;
    const { agent } = session;

    agent.subscribe((event) => this.#observe(event));
    session.subscribe((event) => this.#observeNested(event));
    session.subscribe(activityReporter(this.#exchange));
    meterRepliesEarly(session, this.#exchange);

    const hasUser = this.#terminal !== undefined;
    if (hasUser) this.#validator.isSteered = () => session.getSteeringMessages().length > 0;
    this.#gate = new RequestGate(session, this.#exchange, (...turn) => this.#prepareRequest(...turn), hasUser);
    this.#cache = new CacheSharing(session, this.#exchange);
    wrapFinishTurn(agent, (finishTurn) => async (turn, signal) => {
      const decision = await finishTurn?.(turn, signal);
      if (transcript.isFinished(turn.message)) this.#validator.onTurnEnd(turn.message, turn.toolResults);
      if (!this.#validator.isOver) return decision ?? undefined;
      session.clearQueue(); // A queued message would start Pi's loop again.
      return { action: "end" };
    });
  }

  /** Wait at the gate before a model request, and throw if the request may not be made. */
  async #prepareRequest(...[context, prepareInPi]: Parameters<GateHook>): ReturnType<GateHook> {
    // Ask before the transcript is rewound, so that even after a kill at this gate the calls are known not to have run.
    if (this.#replaying) await this.#exchange.ask({ type: "gate", before: "tools" });
    if (!(await this.#passGate(this.#replaying ? [] : this.#cache.announce(context.messages)))) {
      void this.#session.abort(); // This also repeats an abort that Pi dropped because its loop had not begun.
      throw new Error("The run halted the agent here.");
    }
    this.#hasPassedGate = false;
    if (this.#replaying) return { context: withResultUnchecked(context) };
    this.#beforeRequest();
    const prepared = await prepareInPi();
    return { ...prepared, context: withResultUnchecked(prepared?.context ?? context) };
  }

  /** Report a changed system prompt, and write steering straight to the transcript: Pi has already read its queue. */
  #beforeRequest(): void {
    const session = this.#session;
    const steering = this.#exchange.steering.splice(0);
    for (const text of steering) transcript.recordNote(session.sessionManager, text);
    if (steering.length > 0) session.refreshContext();
    this.#exchange.sendSystemPrompt(session.systemPrompt);
  }

  /** Report replies and tool calls. Pi waits for this, and has saved a message before it emits `message_end`. */
  async #observe(event: AgentEvent): Promise<void> {
    const exchange = this.#exchange;
    if (event.type === "message_end" && event.message.role === "assistant") {
      this.lastReply = event.message;
      if (transcript.isFinished(event.message)) await this.#onReply(event.message);
      else if (this.#validator.countIfMalformed(event.message))
        exchange.send({ type: "replied", text: "", spent: this.spent });
      else await this.#providerErrors.report(event.message);
    } else if (event.type === "tool_execution_start" && event.toolName !== RESULT_TOOL) {
      if (exchange.failure || this.lastReply?.stopReason === "length") return;
      this.#onCallStart(event);
    } else if (event.type === "tool_execution_end" && event.toolName !== RESULT_TOOL) {
      if (exchange.failure && event.isError) {
        // Say whether the call had begun, which Pi's "aborted" does not, for whoever continues the session.
        const ran = event.durationMs !== undefined;
        const output = ran ? event.result.content : [];
        event.result.content = [...output, { type: "text", text: ran ? CUT_OFF : NOT_RUN }];
      }
      this.#onCallEnd(event);
    }
  }

  /** Report the calls that a tool such as codemode makes, but only those that change a file. */
  #observeNested(event: AgentSessionEvent): void {
    if (event.type === "tool_execution_start" && event.parentToolCallId) {
      this.#onCallStart(event, { onlyIfChangesFile: true });
    } else if (event.type === "tool_execution_end" && event.parentToolCallId) {
      this.#onCallEnd(event);
    }
  }

  #onCallStart({ toolCallId: call, toolName: name, args }: CallStart, { onlyIfChangesFile = false } = {}): void {
    const file = fileChangedBy(this.#session, name, args?.path);
    if (onlyIfChangesFile && !file) return;
    this.#runningCalls.set(call, args);
    this.#exchange.send({ type: "toolStarted", call, name, file });
  }

  #onCallEnd({ toolCallId: call, toolName: name, result, isError: failed }: CallEnd): void {
    const args = this.#runningCalls.get(call);
    if (!this.#runningCalls.delete(call)) return;
    const digest = this.#exchange.failure ? undefined : callDigest(name, args, result);
    this.#exchange.send({ type: "toolEnded", call, failed, digest });
  }

  async #onReply(reply: AssistantMessage): Promise<void> {
    this.#validator.onReply(reply);
    if (this.#replaying) {
      this.#replaying = false;
      return;
    }
    this.#exchange.send({ type: "replied", text: contentText(reply.content), spent: this.spent });
    if (transcript.callsWorkTools(reply)) {
      const tools = transcript.toolCallsOf(reply).map(({ name }) => name);
      await this.#exchange.ask({ type: "gate", before: "tools", tools });
      if (this.#exchange.failure) void this.#session.abort();
    }
  }
}

/** Return a reply, or throw if the provider failed or there is none. Pi puts such an error in the reply. */
export function requireFinished<Reply extends WorkflowAgentMessage>(reply: Reply | undefined, model: string): Reply {
  if (reply?.stopReason === "error" && !malformation(reply))
    throw new Failure("AGENT_FAILED", `${model}: ${reply.errorMessage}`);
  if (reply && reply.stopReason !== "aborted") return reply;
  throw new Failure("AGENT_FAILED", "An extension stopped the agent. Leave it out with the `extensions` option.");
}

/** Stop Pi from validating and coercing a result. The model still sees the real schema, from the transcript. */
function withResultUnchecked(context: AgentContext): AgentContext {
  const tools = context.tools?.map((tool) =>
    tool.name === RESULT_TOOL ? { ...tool, parameters: ANY_ARGUMENTS } : tool,
  );
  return { ...context, tools };
}

/** Have the daemon run a graph's hooks on each tool call and result. It must follow the user's extensions. */
function installToolHooks(pi: ExtensionAPI, exchange: Exchange): void {
  async function askHooks(use: Omit<ToolUse, "type">): Promise<string | null | undefined> {
    if (use.name === RESULT_TOOL) return null;
    const answer = await exchange.ask({ type: "toolUse", ...use });
    return answer?.type === "verdict" ? answer.error : undefined;
  }

  pi.on("tool_call", async ({ toolCallId: call, toolName: name, input }) => {
    const reason = await askHooks({ event: "pre_tool_use", call, name, input: { ...input } });
    return reason === null ? undefined : { block: true, reason: reason ?? NOT_RUN };
  });

  pi.on("tool_result", async ({ toolCallId: call, toolName: name, input, content, isError }) => {
    const event = isError ? "post_tool_use_failure" : "post_tool_use";
    const text = await askHooks({ event, call, name, input, output: contentText(content) });
    return text ? { content: [...content, { type: "text", text }], isError: true } : undefined;
  });
}
