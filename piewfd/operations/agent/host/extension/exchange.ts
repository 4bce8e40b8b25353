/** The host's end of one exchange. The first reason to halt is the one that counts, and no wait outlasts it for long. */

import type {
  Abort,
  Accounting,
  Closing,
  Code,
  Failed,
  Gate,
  Proceed,
  Proposed,
  Report,
  Steer,
  Verdict,
} from "./wire.ts";

/** How long an extension may hold up work that has to end. The daemon allows for twice this, and more. */
export const GRACE_MS = 2000;

const MESSAGE_LIMIT = 4000;

export class Failure extends Error {
  readonly code: Code;

  constructor(code: Code, message: string) {
    super(message);
    this.code = code;
  }

  static of(error: unknown, code: Code): Failure {
    return error instanceof Failure ? error : new Failure(code, messageOf(error));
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
  #answer: ((answer?: Proceed | Verdict) => void) | undefined;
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

  receive(order: Proceed | Verdict | Steer | Abort): void {
    if (order.type === "steer") this.steering.push(order.text);
    else if (order.type === "abort") this.halt(new Failure("CANCELLED", "The agent was stopped."));
    else this.#answer?.(order);
  }

  report(report: Report): void {
    this.#send?.(report);
  }

  /** The daemon's answer, or nothing if the exchange halts first. */
  ask(question: Gate | Proposed): Promise<Proceed | Verdict | undefined> {
    if (this.failure) return Promise.resolve(undefined);
    this.report(question);
    return new Promise((resolve) => {
      this.#answer = resolve;
    });
  }

  halt(failure: Failure): void {
    this.failure ??= failure;
    this.#halted.resolve(this.failure);
    this.#answer?.();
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
