/** The host's end of one exchange. The first reason to halt is the one that counts, and no wait outlasts it for long. */

import { WorkflowError } from "pi-extensible-workflows";
import type {
  Accounting,
  Again,
  Closing,
  Failed,
  Gate,
  Order,
  Proceed,
  Proposed,
  Refused,
  Report,
  ToolUse,
  Verdict,
} from "./wire.ts";

/** How long an extension may hold up work that has to end. The daemon allows for twice this, and more. */
export const GRACE_MS = 2000;

export const MESSAGE_LIMIT = 4000;

type Answer = Proceed | Again | Verdict;

export class Failure extends Error {
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
  }

  /** `code` is for an error that has none of ours. */
  static from(error: unknown, code: string): Failure {
    if (error instanceof Failure) return error;
    return new Failure(error instanceof WorkflowError ? error.code : code, messageOf(error));
  }

  toMessage(spent?: Accounting): Failed {
    return { type: "failed", failure: { code: this.code, message: this.message.slice(0, MESSAGE_LIMIT) }, spent };
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export class Exchange {
  /** Text from the daemon that the model has yet to read. */
  readonly steering: string[] = [];
  /** Why the work must end, if it must. */
  failure: Failure | undefined;

  #write: ((report: Report) => void) | undefined;
  /** The daemon answers in the order of asking. */
  readonly #pendingAnswers: ((answer?: Answer) => void)[] = [];
  readonly #listeners = new Map<Order["type"], (request: never) => void>();
  readonly #abort = new AbortController();
  readonly #halted = Promise.withResolvers<Failure>();
  readonly #graceExpired = this.#halted.promise.then(
    (failure) => new Promise<Failure>((resolve) => setTimeout(resolve, GRACE_MS, failure)),
  );

  constructor(write: (report: Report) => void) {
    this.#write = write;
  }

  get halted(): Promise<Failure> {
    return this.#halted.promise;
  }

  /** For users' code. It is aborted when the exchange halts. */
  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  on<Type extends Order["type"]>(type: Type, listener: (request: Extract<Order, { type: Type }>) => void): void {
    this.#listeners.set(type, listener);
  }

  receive(request: Order): void {
    if (request.type === "steer") this.steering.push(request.text);
    else if (request.type === "abort") this.halt(new Failure("CANCELLED", "The agent was stopped."));
    else if (request.type === "proceed" || request.type === "again" || request.type === "verdict")
      this.#pendingAnswers.shift()?.(request);
    else this.#listeners.get(request.type)?.(request as never);
  }

  send(report: Report): void {
    this.#write?.(report);
  }

  /** The daemon's answer, or nothing if the exchange halts first. */
  ask(question: Gate | Refused | Proposed | ToolUse): Promise<Answer | undefined> {
    if (this.failure) return Promise.resolve(undefined);
    this.send(question);
    return new Promise((resolve) => this.#pendingAnswers.push(resolve));
  }

  halt(failure: Failure): void {
    this.failure ??= failure;
    this.#halted.resolve(this.failure);
    for (const answer of this.#pendingAnswers.splice(0)) answer();
    this.#abort.abort(this.failure);
  }

  /** Waits for work that runs users' code, which need not heed a halt, and so may have to be left behind. */
  waitFor<T>(work: Promise<T>): Promise<T> {
    return Promise.race([work, this.#graceExpired.then((failure) => Promise.reject(failure))]);
  }

  close(closing: Closing): void {
    this.send(closing);
    this.#write = undefined;
  }
}
