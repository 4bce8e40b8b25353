/**
 * A conversation, in the shape of a transport's session. It still saves, reports and asks leave by itself, so whatever
 * wraps it changes none of that.
 */

import type { AgentSession } from "@earendil-works/pi-coding-agent";
import type { WorkflowAgentMessage, WorkflowAgentSession, WorkflowAgentSessionEvent } from "pi-extensible-workflows";
import type { Conversation } from "../conversation/conversation.ts";
import type { Exchange } from "../exchange.ts";
import { nameOf } from "../session/models.ts";
import type { Accounting, Converse } from "../wire.ts";
import { modelSpec } from "./prepared.ts";

export class Local {
  readonly conversation: Conversation;
  /** A plain object, since wrappers copy it with `...`. */
  readonly session: WorkflowAgentSession;
  readonly spentAtFirst: Accounting;
  /** Whether a prompt is in hand. */
  busy = false;
  hasBegun = false;

  readonly #exchange: Exchange;
  readonly #unread: string[] = [];
  #closing: Promise<void> | undefined;

  constructor(conversation: Conversation, pi: AgentSession, order: Converse, exchange: Exchange) {
    this.conversation = conversation;
    this.spentAtFirst = conversation.spent;
    this.#exchange = exchange;
    this.session = {
      reference: { transport: "local", sessionId: pi.sessionId, locator: { sessionFile: order.sessionFile } },
      getState: () => ({
        model: modelSpec(pi.model ? nameOf(pi.model) : order.model, pi.thinkingLevel),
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
      getResourceInspection: () => ({ skills: order.skills.map(({ name }) => name), extensions: order.extensions }),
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
    if (this.busy) throw new Error("The session is at work. Use `steer` to tell it something.");
    const [isFirst, unread] = [!this.hasBegun, this.#unread.splice(0)];
    this.busy = this.hasBegun = true;
    try {
      if (!isFirst) this.#exchange.steering.unshift(...unread);
      await (isFirst ? this.conversation.begin(text, unread) : this.conversation.tell(text));
      return this.conversation.lastReply;
    } finally {
      this.busy = false;
    }
  }
}
