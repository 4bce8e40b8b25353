/** The host's side of an exchange: one request from the daemon, and all the messages about it until it is closed. */

import { WorkflowError } from "pi-extensible-workflows";
import type * as wire from "./wire.ts";

/** How long an extension may delay work that has been halted. The daemon waits more than twice as long. */
export const GRACE_MS = 2000;

/** The most characters of an error message that are sent to the daemon. */
export const MESSAGE_LIMIT = 4000;

type Answer = wire.Proceed | wire.Retry | wire.Verdict;

/** An error with one of the daemon's stable codes. */
export class Failure extends Error {
  readonly code: string;
  /** The setup hook that caused it, if one did. */
  readonly hook: string | undefined;

  constructor(code: string, message: string, hook?: string) {
    super(message);
    this.code = code;
    this.hook = hook;
  }

  /** Convert any thrown value to a Failure. `code` is used if the value has no code of ours. */
  static from(error: unknown, code: string): Failure {
    if (error instanceof Failure) return error;
    return new Failure(error instanceof WorkflowError ? error.code : code, messageOf(error));
  }

  toFailedResponse(spent?: wire.Accounting): wire.Failed {
    const { code, message, hook } = this;
    return { type: "failed", failure: { code, message: message.slice(0, MESSAGE_LIMIT) }, spent, hook };
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Sends and receives the messages of one request, and lets its work be halted. The first halt reason is kept. */
export class Exchange {
  /** Steering messages from the daemon that the model has not read yet. */
  readonly steering: string[] = [];
  /** Why the exchange was halted, if it was. */
  failure: Failure | undefined;

  #write: ((response: wire.HostResponse) => void) | undefined;
  /** One resolver for each unanswered question. The daemon answers in the order that they were asked. */
  readonly #pendingAnswers: ((answer?: Answer) => void)[] = [];
  readonly #listeners = new Map<wire.HostRequest["type"], (request: never) => void>();
  readonly #abort = new AbortController();
  readonly #halted = Promise.withResolvers<Failure>();
  readonly #graceExpired = this.#halted.promise.then(
    (failure) => new Promise<Failure>((resolve) => setTimeout(resolve, GRACE_MS, failure)),
  );
  #systemPrompt: string | undefined;

  readonly halted = this.#halted.promise;
  /** A signal for extensions' code, which is aborted when the exchange halts. */
  readonly signal = this.#abort.signal;

  constructor(write: (response: wire.HostResponse) => void) {
    this.#write = write;
  }

  on<Type extends wire.HostRequest["type"]>(
    type: Type,
    listener: (request: Extract<wire.HostRequest, { type: Type }>) => void,
  ): void {
    this.#listeners.set(type, listener);
  }

  receive(request: wire.HostRequest): void {
    if (request.type === "steer") this.steering.push(request.text);
    else if (request.type === "abort") this.halt(new Failure("CANCELLED", "The agent was stopped."));
    else if (request.type === "proceed" || request.type === "retry" || request.type === "verdict")
      this.#pendingAnswers.shift()?.(request);
    else this.#listeners.get(request.type)?.(request as never);
  }

  send(response: wire.HostResponse): void {
    this.#write?.(response);
  }

  /** Report an agent's system prompt, unless it is the same as the last one. */
  sendSystemPrompt(text: string): void {
    if (text !== this.#systemPrompt) this.send({ type: "systemPrompt", text });
    this.#systemPrompt = text;
  }

  /** Send a question, and return the daemon's answer, or undefined if the exchange halts first. */
  ask(question: wire.Gate | wire.Refused | wire.Proposed | wire.ToolUse): Promise<Answer | undefined> {
    if (this.failure) return Promise.resolve(undefined);
    this.send(question);
    return new Promise((resolve) => this.#pendingAnswers.push(resolve));
  }

  /** Tell the work to stop: release every pending question and abort `signal`. */
  halt(failure: Failure): void {
    this.failure ??= failure;
    this.#halted.resolve(this.failure);
    for (const answer of this.#pendingAnswers.splice(0)) answer();
    this.#abort.abort(this.failure);
  }

  /** Wait for work that runs an extension's code. That may ignore a halt, so reject `GRACE_MS` after one. */
  waitFor<T>(work: Promise<T>): Promise<T> {
    return Promise.race([work, this.#graceExpired.then((failure) => Promise.reject(failure))]);
  }

  /** Send the last message. Anything that is sent afterwards is dropped. */
  close(final: wire.FinalResponse): void {
    this.send(final);
    this.#write = undefined;
  }
}
