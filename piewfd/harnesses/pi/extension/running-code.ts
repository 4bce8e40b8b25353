/**
 * Tells the daemon whose code is running, and learns from it which exchanges it has taken away. Both go through a file
 * that `status_file.py` describes, since a blocked event loop sends and receives no messages.
 *
 * A scope follows a piece of work through its callbacks, and is written before each of them runs. So it is right
 * even if a tool blocks after an `await`, or in a timer.
 */

import { AsyncLocalStorage, createHook } from "node:async_hooks";
import { openSync, readSync, writeSync } from "node:fs";
import { type Exchange, Failure } from "./exchange.ts";
import { RUNNING_CODE_BYTES, type RunningCode } from "./wire.ts";

type Code = Pick<RunningCode, "extension" | "part">;
type Scope = Code & { exchange: Exchange; load?: { isOver: boolean } };

const scopes = new AsyncLocalStorage<Scope>();
const beforeCallbacks = createHook({ before: () => publish(scopes.getStore()) });
const numbers = new WeakMap<Exchange, number>();
const flag = Buffer.alloc(1);
let statusFile: number | undefined;
let requestsRead = 0;
let published: Scope | undefined;

/** Keep the status file up to date from now on. Without this call, no exchange is ever revoked. */
export function publishRunningCode(path: string): void {
  statusFile = openSync(path, "r+");
}

/** Publish before every callback from now on. That slows agents by a quarter, so it waits for a user's extension. */
export function followCallbacks(): void {
  beforeCallbacks.enable();
}

/** Count a line from the daemon, so that it can tell which of its requests a blocked host may have acted on. */
export function countRequest(): void {
  requestsRead++;
}

/** Run the work of an exchange, or a step of it. */
export function runForExchange<T>(number: number, exchange: Exchange, work: () => T): T {
  numbers.set(exchange, number);
  return runIn({ exchange }, work);
}

/** Run a part of an extension. */
export function runExtensionCode<T>(code: Code, work: () => T): T {
  const outer = scopes.getStore();
  return outer ? runIn({ ...outer, ...code }, work) : work();
}

/** Run work that compiles or installs code. The daemon lets that block for longer. */
export function runLoading<T>(work: () => Promise<T>): Promise<T> {
  const [outer, load] = [scopes.getStore(), { isOver: false }];
  return (outer ? runIn({ ...outer, load }, work) : work()).finally(() => (load.isOver = true));
}

/** Throw if the daemon has revoked an exchange, by default the running one. Its work then goes on in another host. */
export function throwIfRevoked(exchange = scopes.getStore()?.exchange): void {
  if (exchange && isRevoked(exchange)) throw revoked();
}

const revoked = () => new Failure("CANCELLED", "The work has moved to another host.");

function runIn<T>(scope: Scope, work: () => T): T {
  const outer = scopes.getStore();
  publish(scope);
  try {
    return scopes.run(scope, work);
  } finally {
    publish(outer);
  }
}

/** Write the scope if it has changed. An exchange that was revoked meanwhile is halted before its code goes on. */
function publish(scope: Scope | undefined): void {
  if (scope === published || statusFile === undefined) return;
  published = scope;
  const { exchange, extension, part, load } = scope ?? {};
  const number = (exchange && numbers.get(exchange)) ?? 0;
  const running: RunningCode = { exchange: number, extension, part, isLoading: load?.isOver === false, requestsRead };
  const line = Buffer.from(`${JSON.stringify(running)}\n`);
  try {
    writeSync(statusFile, line, 0, Math.min(line.length, RUNNING_CODE_BYTES), 0);
  } catch {
    // The disk is full. An error in an async hook would end the process.
  }
  if (exchange && isRevoked(exchange)) exchange.halt(revoked());
}

function isRevoked(exchange: Exchange): boolean {
  const number = numbers.get(exchange);
  if (statusFile === undefined || number === undefined) return false;
  return readSync(statusFile, flag, 0, 1, RUNNING_CODE_BYTES + number) === 1 && flag[0] === 1;
}
