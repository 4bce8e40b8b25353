/** Adapters between a transport's session and the host: the local session, a transcript for others, and their cost. */

import type { AgentSession, SessionManager } from "@earendil-works/pi-coding-agent";
import type {
  PreparedAgentSession,
  WorkflowAgentMessage,
  WorkflowAgentSession,
  WorkflowAgentSessionEvent,
} from "pi-extensible-workflows";
import type { Conversation } from "../conversation/conversation.ts";
import * as transcript from "../conversation/transcript.ts";
import type { Exchange } from "../exchange.ts";
import { nameOf } from "../session/models.ts";
import { modelSpec } from "../util.ts";
import type { Accounting, RunAgent } from "../wire.ts";

/** A Conversation behind the transport interface. It saves, reports and passes the gate itself, whatever wraps it. */
export class LocalSession {
  readonly conversation: Conversation;
  /** The session that transports get. It is a plain object, because wrappers copy it with `...`. */
  readonly session: WorkflowAgentSession;
  readonly initialUsage: Accounting;
  /** Whether a prompt is running. */
  busy = false;
  hasBegun = false;

  readonly #exchange: Exchange;
  readonly #unread: string[] = [];
  #closing: Promise<void> | undefined;

  constructor(conversation: Conversation, pi: AgentSession, request: RunAgent, exchange: Exchange) {
    this.conversation = conversation;
    this.initialUsage = conversation.spent;
    this.#exchange = exchange;
    this.session = {
      reference: { transport: "local", sessionId: pi.sessionId, locator: { sessionFile: request.sessionFile } },
      getState: () => ({
        model: modelSpec(pi.model ? nameOf(pi.model) : request.model, pi.thinkingLevel),
        thinking: pi.thinkingLevel,
        tools: pi.getActiveToolNames(),
        systemPrompt: pi.systemPrompt,
      }),
      getSessionStats() {
        const { input, output, cacheRead, cacheWrite, cost } = conversation.spent;
        const total = input + output + cacheRead + cacheWrite;
        return { tokens: { input, output, cacheRead, cacheWrite, total }, cost };
      },
      getLastAssistant: () => conversation.lastReply,
      getResourceInspection: () => ({ skills: request.skills.map(({ name }) => name), extensions: request.extensions }),
      subscribe: (listener) => pi.subscribe((event) => listener(event as WorkflowAgentSessionEvent)),
      subscribeAsync: (listener) => pi.agent.subscribe((event) => listener(event as WorkflowAgentSessionEvent)),
      prompt: async (text) => ({ assistant: await this.#prompt(text) }),
      steer: async (text) => void (this.busy ? exchange.steering : this.#unread).push(text),
      abort: async () => (this.#closing ? undefined : pi.abort()),
      dispose: () => (this.#closing ??= conversation.close()),
    };
  }

  async #prompt(text: string): Promise<WorkflowAgentMessage | undefined> {
    if (this.#closing) throw new Error("The session has been disposed of.");
    if (this.busy) throw new Error("The session is busy. Use `steer` to send it a message.");
    const [isFirst, unread] = [!this.hasBegun, this.#unread.splice(0)];
    this.busy = this.hasBegun = true;
    try {
      if (!isFirst) this.#exchange.steering.unshift(...unread);
      await (isFirst ? this.conversation.begin(text, unread) : this.conversation.sendNote(text));
      return this.conversation.lastReply;
    } finally {
      this.busy = false;
    }
  }
}

const ZERO_TOKENS = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };

/** The session file for a custom transport, which holds only the task, the text of the replies, and the result. */
export class ExternalTranscript {
  /** The result that the file already had, if any. */
  readonly accepted: transcript.Accepted | undefined;
  hasTask: boolean;
  readonly #file: SessionManager;
  readonly #prepared: PreparedAgentSession;

  constructor(request: RunAgent, prepared: PreparedAgentSession, exchange: Exchange) {
    this.#file = transcript.openTranscript(request, exchange);
    this.#prepared = prepared;
    this.accepted = transcript.acceptedResult(transcript.sectionBranch(this.#file));
    this.hasTask = transcript.hasTask(transcript.sectionBranch(this.#file));
  }

  recordReply(text: string): void {
    const { provider, model } = this.#prepared.model;
    this.#withTask().appendMessage({
      role: "assistant",
      content: [{ type: "text", text }],
      ...{ api: "transport", provider, model },
      usage: { ...ZERO_TOKENS, totalTokens: 0, cost: { ...ZERO_TOKENS, total: 0 } },
      stopReason: "stop",
      timestamp: Date.now(),
    });
  }

  recordResult(accepted: transcript.Accepted): void {
    transcript.recordResult(this.#withTask(), accepted);
  }

  /** Return the file with the task in it. That is saved late, since the transport may yet start a local session. */
  #withTask(): SessionManager {
    const content = this.#prepared.initialPrompt ?? "";
    if (!this.hasTask) this.#file.appendMessage({ role: "user", content, timestamp: Date.now() });
    this.hasTask = true;
    return this.#file;
  }
}

type Part = { type?: string; text?: string; id?: string; name?: string; arguments?: object };

/** Return a message's content as a list of Pi's parts. A transport may give a plain string instead. */
export function partsOf({ content }: WorkflowAgentMessage): Part[] {
  return typeof content === "string" ? [{ type: "text", text: content }] : Array.isArray(content) ? content : [];
}

export function textOf(message: WorkflowAgentMessage): string {
  return partsOf(message)
    .flatMap((part) => (part.type === "text" ? [part.text] : []))
    .join("\n");
}

const FIELDS = ["input", "output", "cacheRead", "cacheWrite", "cost", "reasoning"] as const;

/** Totals an attempt's tokens and cost over all the sessions that it has had. */
export class UsageMeter {
  /** The session to read, until `stop` is called. */
  session: WorkflowAgentSession | undefined;
  readonly #logged: Partial<Accounting>;
  #first: Partial<Accounting> | undefined;
  #latest: Partial<Accounting> = {};

  constructor(logged: Partial<Accounting> = {}) {
    this.#logged = logged;
  }

  /** Read the session for the last time. Call it before the session is disposed of. */
  stop(): void {
    try {
      this.#read();
    } catch {
      // The previous reading is used.
    }
    this.session = undefined;
  }

  #read(): void {
    if (!this.session) return;
    const { tokens, cost } = this.session.getSessionStats();
    this.#latest = { ...tokens, cost };
    this.#first ??= this.#latest;
  }

  /** Return the total. A session that starts below the logged usage adds to it. A wrapper cannot hide a local cost. */
  total(local: LocalSession | undefined): Accounting {
    this.#read();
    const own = local?.conversation.spent;
    const sums = FIELDS.map((field) => {
      const of = (spent: Partial<Accounting> = {}) => (Number.isFinite(spent[field]) ? Number(spent[field]) : 0);
      const earlier = Math.max(of(this.#logged) - Math.max(of(this.#first), of(local?.initialUsage)), 0);
      const sum = earlier + Math.max(of(this.#latest), of(own), 0);
      return [field, field === "cost" ? Number(sum.toFixed(12)) : Math.round(sum)];
    });
    return Object.fromEntries(sums);
  }
}
