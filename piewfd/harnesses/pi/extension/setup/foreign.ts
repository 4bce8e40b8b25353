/** What is saved of a session that another transport keeps: the task, the words of its replies, and its result. */

import type { SessionManager } from "@earendil-works/pi-coding-agent";
import type { PreparedAgentSession, WorkflowAgentMessage } from "pi-extensible-workflows";
import { ownBranch } from "../conversation/sections.ts";
import * as transcript from "../conversation/transcript.ts";
import type { Exchange } from "../exchange.ts";
import type { Converse } from "../wire.ts";

const NOTHING = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };

export class ForeignTranscript {
  readonly #file: SessionManager;
  readonly #prepared: PreparedAgentSession;
  #holdsTask: boolean;

  constructor(order: Converse, prepared: PreparedAgentSession, exchange: Exchange) {
    this.#file = transcript.openTranscript(order, exchange);
    this.#prepared = prepared;
    this.#holdsTask = transcript.holdsTask(ownBranch(this.#file));
  }

  get holdsTask(): boolean {
    return this.#holdsTask;
  }

  get accepted(): transcript.Accepted | undefined {
    return transcript.acceptedResult(ownBranch(this.#file));
  }

  recordReply(text: string): void {
    const { provider, model } = this.#prepared.model;
    this.#begun().appendMessage({
      role: "assistant",
      content: [{ type: "text", text }],
      ...{ api: "transport", provider, model },
      usage: { ...NOTHING, totalTokens: 0, cost: { ...NOTHING, total: 0 } },
      stopReason: "stop",
      timestamp: Date.now(),
    });
  }

  recordResult(accepted: transcript.Accepted): void {
    transcript.recordResult(this.#begun(), accepted);
  }

  /** The task waits until there is more to save, since the transport may yet hand it to a local session. */
  #begun(): SessionManager {
    const content = this.#prepared.initialPrompt ?? "";
    if (!this.#holdsTask) this.#file.appendMessage({ role: "user", content, timestamp: Date.now() });
    this.#holdsTask = true;
    return this.#file;
  }
}

type Part = { type?: string; text?: string; id?: string; name?: string; arguments?: object };

/** A transport's content is a string, or a list of parts as Pi has them. */
export function partsOf({ content }: WorkflowAgentMessage): Part[] {
  return typeof content === "string" ? [{ type: "text", text: content }] : Array.isArray(content) ? content : [];
}

export function textOf(message: WorkflowAgentMessage): string {
  return partsOf(message)
    .flatMap((part) => (part.type === "text" ? [part.text] : []))
    .join("\n");
}
