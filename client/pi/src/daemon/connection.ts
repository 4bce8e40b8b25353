/** One JSON-RPC connection to the daemon. `DaemonClient` replaces it when it closes. */

import type { Socket } from "node:net";
import type { Failure, Methods } from "../protocol.ts";
import { WorkflowError } from "./errors.ts";

type Incoming = { id?: number; result?: unknown; error?: { data: Failure }; method?: string; params?: unknown };

/** The connection closed before the daemon responded. */
export class ConnectionClosed extends Error {}

export class Connection {
  readonly closed: Promise<void>;
  readonly #socket: Socket;
  readonly #pending = new Map<number, PromiseWithResolvers<unknown>>();
  readonly #welcomed = Promise.withResolvers<null>();
  #lastId = 0;
  #activeRequests = 0;

  constructor(socket: Socket, onNotification: (method: string, params: unknown) => void) {
    this.#socket = socket.setEncoding("utf8").unref();
    socket.on("error", () => {}); // A `close` event always follows.
    socket.on(
      "data",
      lineSplitter((line) => {
        const message: Incoming = JSON.parse(line);
        if (message.method === "session.welcome") this.#welcomed.resolve(null);
        if (message.method) onNotification(message.method, message.params);
        else this.#handleResponse(message);
      }),
    );
    this.closed = new Promise((resolve) =>
      socket.once("close", () => {
        resolve();
        for (const { reject } of this.#pending.values()) reject(new ConnectionClosed());
      }),
    );
  }

  get isOpen(): boolean {
    return this.#socket.writable;
  }

  /** Sends a request and returns its result. The socket keeps the process alive only while a request is pending. */
  async request<M extends keyof Methods>(method: M, params: Methods[M][0]): Promise<Methods[M][1]> {
    if (this.#activeRequests++ === 0) this.#socket.ref();
    try {
      const response = this.#send(method, params);
      return (await (method === "session.attend" ? this.#awaitWelcome(response) : response)) as Methods[M][1];
    } finally {
      if (--this.#activeRequests === 0) this.#socket.unref();
    }
  }

  /** Closes the socket once all that was written has been sent. */
  close(): void {
    this.#socket.unref().destroySoon();
  }

  /** Resolves at the welcome, as `session.attend` responds only when it ends. Its end closes the connection. */
  #awaitWelcome(response: Promise<unknown>): Promise<unknown> {
    return Promise.race([response.finally(() => this.close()), this.#welcomed.promise]);
  }

  async #send(method: string, params: object): Promise<unknown> {
    if (!this.isOpen) throw new ConnectionClosed();
    const [id, response] = [++this.#lastId, Promise.withResolvers<unknown>()];
    this.#socket.write(encodeLine({ jsonrpc: "2.0", id, method, params }));
    this.#pending.set(id, response);
    return response.promise;
  }

  #handleResponse({ id, result, error }: Incoming): void {
    // The daemon rejects an oversized line without an ID, so every pending request gets that error.
    for (const each of id ? [id] : [...this.#pending.keys()]) {
      const response = this.#pending.get(each);
      this.#pending.delete(each);
      if (error) response?.reject(new WorkflowError(error.data));
      else response?.resolve(result);
    }
  }
}

/** Encodes a message, replacing lone surrogates, which the daemon rejects. `JSON.stringify` escapes only lone ones. */
function encodeLine(message: object): string {
  const json = JSON.stringify(message);
  return `${json.replace(/\\\\|\\ud[89a-f]../g, (escaped) => (escaped === "\\\\" ? escaped : "\ufffd"))}\n`;
}

/** Splits a stream at line feeds. `readline` would also split at U+2028, which JSON does not escape. */
function lineSplitter(onLine: (line: string) => void): (chunk: string) => void {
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
