/** Stand-ins for Pi and the daemon, and builders of the daemon's messages. */

import { setImmediate as nextTick } from "node:timers/promises";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Blocker, RunNotice, RunResult, Summary } from "../../../client/pi/src/protocol.ts";
import type { Session } from "../../../client/pi/src/session.ts";

export function summary(fields: Partial<Summary> = {}): Summary {
  return { runId: "r1", workflowName: "review", state: "completed", runDirectory: "/runs/r1", ...fields } as Summary;
}

export function resultNews(fields: Partial<RunResult> = {}): RunNotice {
  const result: RunResult = { runId: "r1", state: "completed", value: 42, ...fields };
  return { run: summary({ runId: result.runId }), seq: 7, foreground: false, result };
}

export function questionNews(fields: Partial<Blocker> = {}): RunNotice {
  const question = { kind: "checkpoint", name: "ship", prompt: "Ship it?", message: "", ...fields } as Blocker;
  return { run: summary({ state: "awaiting_input" }), seq: 3, foreground: false, question };
}

/** A Pi session that records what it is sent. As in Pi, a message is saved some time after it is sent. */
export class FakePi {
  readonly messages: { content: string; details: object; triggerTurn: boolean }[] = [];
  readonly requests: [method: string, params: object][] = [];
  readonly entries: object[];
  readonly #listeners: [string, (params: unknown) => unknown][] = [];

  readonly ctx = {
    hasUI: true,
    mode: "rpc",
    model: { maxTokens: 100 },
    isIdle: () => false,
    getContextUsage: () => ({ tokens: 0, contextWindow: 10_000 }),
    sessionManager: { getEntries: () => this.entries },
  };

  readonly api = {
    sendMessage: (message: { content: string; details: object }, { triggerTurn }: { triggerTurn: boolean }) =>
      this.messages.push({ ...message, triggerTurn }),
    appendEntry: (customType: string, data: object) => this.entries.push({ type: "custom", customType, data }),
  } as unknown as ExtensionAPI;

  readonly session = {
    id: crypto.randomUUID(),
    pi: this.api,
    ctx: this.ctx,
    signal: new AbortController().signal,
    on: (event: string, listener: (params: unknown) => unknown) => this.#listeners.push([event, listener]),
    guard: (work: () => unknown) => work(),
    call: async (method: string, params: object) => {
      this.requests.push([method, params]);
      return { taken: false };
    },
  } as unknown as Session;

  /** Passing the entries of an earlier instance reopens that session. */
  constructor(entries: object[] = []) {
    this.entries = entries;
  }

  /** Sends a notification from the daemon, and waits for the promises that it sets off. */
  async notify(event: string, params: object): Promise<void> {
    for (const [name, listener] of this.#listeners) if (name === event) listener(params);
    await nextTick();
  }

  saveMessages(): void {
    for (const { details } of this.messages) this.entries.push({ type: "custom_message", details });
  }
}
