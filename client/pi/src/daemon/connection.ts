/** JSON-RPC on one socket, for as long as that lasts. */

import type { Socket } from "node:net";
import type { Failure, Methods } from "../protocol.ts";
import { WorkflowError } from "./errors.ts";

type Incoming = { id?: number; result?: unknown; error?: { data: Failure }; method?: string; params?: unknown };

/** The daemon went away before it answered. */
export class HungUp extends Error {}

export class Connection {
  readonly closed: Promise<void>;
  readonly #socket: Socket;
  readonly #unanswered = new Map<number, PromiseWithResolvers<unknown>>();
  readonly #welcomed = Promise.withResolvers<null>();
  #lastId = 0;
  #awaited = 0;

  constructor(socket: Socket, onNotice: (method: string, params: unknown) => void) {
    this.#socket = socket.setEncoding("utf8").unref();
    socket.on("error", () => {}); // `close` follows
    socket.on(
      "data",
      splitter((line) => {
        const message: Incoming = JSON.parse(line);
        if (message.method === "session.welcome") this.#welcomed.resolve(null);
        if (message.method) onNotice(message.method, message.params);
        else this.#settle(message);
      }),
    );
    this.closed = new Promise((resolve) =>
      socket.once("close", () => {
        resolve();
        for (const { reject } of this.#unanswered.values()) reject(new HungUp());
      }),
    );
  }

  get isOpen(): boolean {
    return this.#socket.writable;
  }

  /** Keeps the process alive until it is answered. */
  async request<M extends keyof Methods>(method: M, params: Methods[M][0]): Promise<Methods[M][1]> {
    if (this.#awaited++ === 0) this.#socket.ref();
    try {
      const answer = this.#send(method, params);
      return (await (method === "session.attend" ? this.#attending(answer) : answer)) as Methods[M][1];
    } finally {
      if (--this.#awaited === 0) this.#socket.unref();
    }
  }

  /** What has been written is still sent. */
  close(): void {
    this.#socket.unref().destroySoon();
  }

  /** Attending should last as long as the connection, so the welcome stands in for its answer, and its end ends that. */
  #attending(answer: Promise<unknown>): Promise<unknown> {
    return Promise.race([answer.finally(() => this.close()), this.#welcomed.promise]);
  }

  async #send(method: string, params: object): Promise<unknown> {
    if (!this.isOpen) throw new HungUp();
    const [id, answer] = [++this.#lastId, Promise.withResolvers<unknown>()];
    this.#socket.write(frame({ jsonrpc: "2.0", id, method, params }));
    this.#unanswered.set(id, answer);
    return answer.promise;
  }

  #settle({ id, result, error }: Incoming): void {
    // A line that is too long to read is refused without an ID, so any request may be the one.
    for (const each of id ? [id] : [...this.#unanswered.keys()]) {
      const answer = this.#unanswered.get(each);
      this.#unanswered.delete(each);
      if (error) answer?.reject(new WorkflowError(error.data));
      else answer?.resolve(result);
    }
  }
}

/** The daemon refuses a lone surrogate. Those are the only surrogates that `JSON.stringify` writes as escapes. */
function frame(message: object): string {
  const json = JSON.stringify(message);
  return `${json.replace(/\\\\|\\ud[89a-f]../g, (escaped) => (escaped === "\\\\" ? escaped : "\ufffd"))}\n`;
}

/** Cuts at line feeds alone: `readline` would also cut at U+2028, which JSON leaves bare. */
function splitter(onLine: (line: string) => void): (chunk: string) => void {
  let partial = "";
  return (chunk) => {
    const [first, ...rest] = chunk.split("\n");
    partial += first;
    for (const piece of rest) {
      onLine(partial);
      partial = piece;
    }
  };
}
