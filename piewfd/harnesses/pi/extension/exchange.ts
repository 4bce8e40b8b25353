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
  static of(error: unknown, code: string): Failure {
    if (error instanceof Failure) return error;
    return new Failure(error instanceof WorkflowError ? error.code : code, messageOf(error));
  }

  report(spent?: Accounting): Failed {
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

  #send: ((report: Report) => void) | undefined;
  /** The daemon answers in the order of asking. */
  readonly #unanswered: ((answer?: Answer) => void)[] = [];
  readonly #listeners = new Map<Order["type"], (order: never) => void>();
  readonly #abort = new AbortController();
  readonly #halted = Promise.withResolvers<Failure>();
  readonly #overdue = this.#halted.promise.then(
    (failure) => new Promise<Failure>((resolve) => setTimeout(resolve, GRACE_MS, failure)),
  );

  constructor(send: (report: Report) => void) {
    this.#send = send;
  }

  get halted(): Promise<Failure> {
    return this.#halted.promise;
  }

  /** For users' code. It is aborted when the exchange halts. */
  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  listen<Type extends Order["type"]>(type: Type, listener: (order: Extract<Order, { type: Type }>) => void): void {
    this.#listeners.set(type, listener);
  }

  receive(order: Order): void {
    if (order.type === "steer") this.steering.push(order.text);
    else if (order.type === "abort") this.halt(new Failure("CANCELLED", "The agent was stopped."));
    else if (order.type === "proceed" || order.type === "again" || order.type === "verdict")
      this.#unanswered.shift()?.(order);
    else this.#listeners.get(order.type)?.(order as never);
  }

  report(report: Report): void {
    this.#send?.(report);
  }

  /** The daemon's answer, or nothing if the exchange halts first. */
  ask(question: Gate | Refused | Proposed | ToolUse): Promise<Answer | undefined> {
    if (this.failure) return Promise.resolve(undefined);
    this.report(question);
    return new Promise((resolve) => this.#unanswered.push(resolve));
  }

  halt(failure: Failure): void {
    this.failure ??= failure;
    this.#halted.resolve(this.failure);
    for (const answer of this.#unanswered.splice(0)) answer();
    this.#abort.abort(this.failure);
  }

  /** Waits for work that runs users' code, which need not heed a halt, and so may have to be left behind. */
  patiently<T>(work: Promise<T>): Promise<T> {
    return Promise.race([work, this.#overdue.then((failure) => Promise.reject(failure))]);
  }

  close(closing: Closing): void {
    this.report(closing);
    this.#send = undefined;
  }
}
