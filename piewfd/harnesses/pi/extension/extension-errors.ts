/**
 * Catches the errors that extensions leave uncaught, and finds from a stack trace which extension they came from.
 *
 * Such an error fails only the work that caused it, and never ends the host.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { dirname, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { type Exchange, Failure, messageOf } from "./exchange.ts";

type Rejections = Map<Promise<unknown>, unknown>;
type ErrorScope = { extensions: string[]; onError: (description: string) => void; unhandled?: Rejections };

const errorScope = new AsyncLocalStorage<ErrorScope>();
const rejectionOwners = new WeakMap<Promise<unknown>, Rejections>();

/** Install the process-wide handlers that pass each uncaught error to its error scope. */
export function catchUncaughtErrors(): void {
  process.on("uncaughtException", reportUncaught);
  process.on("unhandledRejection", (reason, promise) => {
    const unhandled = errorScope.getStore()?.unhandled;
    if (unhandled) rejectionOwners.set(promise, unhandled.set(promise, reason));
    else reportUncaught(reason);
  });
  process.on("rejectionHandled", (promise) => rejectionOwners.get(promise)?.delete(promise));
}

/**
 * Run `work`, and call `onError` for any uncaught error from it or from the callbacks that it leaves behind. If
 * `unhandled` is given, an unhandled rejection is instead kept in that map until it is handled.
 */
export function runInErrorScope<T>(
  extensions: string[],
  onError: ErrorScope["onError"],
  work: () => T,
  unhandled?: Rejections,
): T {
  return errorScope.run({ extensions, onError, unhandled }, work);
}

/** Run `work` in an error scope that halts the exchange, with `code`, on an uncaught error. */
export function haltOnUncaught<T>(exchange: Exchange, code: string, extensions: string[], work: () => T): T {
  return runInErrorScope(extensions, (message) => exchange.halt(new Failure(code, message)), work);
}

function reportUncaught(error: unknown): void {
  const { extensions = [], onError = console.error } = errorScope.getStore() ?? {};
  onError(`${describeSource(error, extensions)} left an error uncaught: ${messageOf(error)}`);
}

/** Name the extension that an error most likely came from, as the subject of a sentence. */
function describeSource(error: unknown, extensions: string[]): string {
  const callers = stackFrames(error).map(({ file }) => file);
  const files = extensions.filter((path) => !path.startsWith("builtin:"));
  const named = files.filter((path) => callers.includes(path));
  const beside = files.filter((path) => callers.some((file) => isInFolderOf(file, path)));
  const suspects = [named, beside, files].find((paths) => paths.length > 0);
  if (!suspects) return "Pi";
  return suspects.length === 1 ? `The extension ${suspects[0]}` : `One of the extensions ${suspects.join(", ")}`;
}

type Frame = { file: string; line: number };

const FRAME = /(?:\(|^\s+at (?:async )?)((?:file:\/\/)?\/.+):(\d+):\d+\)?$/gm;

/** Parse an error's stack, innermost frame first. Node names an ES module by URL, and any other file by path. */
export function stackFrames(error: unknown): Frame[] {
  const stack = error instanceof Error ? (error.stack ?? "") : "";
  return [...stack.matchAll(FRAME)].map(([, place = "", line]) => ({
    file: place.startsWith("file:///") ? fileURLToPath(place) : place,
    line: Number(line),
  }));
}

export function isInFolderOf(file: string, extension: string): boolean {
  return file.startsWith(`${dirname(extension)}/`);
}

/** Return ", at FILE:LINE" for a bug or a failed system call in an extension, and "" for a deliberate error. */
export function errorLocation(extension: string, error: unknown): string {
  const isBug = [TypeError, ReferenceError, RangeError, SyntaxError].some((kind) => error instanceof kind);
  if (!isBug && !Object(error).syscall) return "";
  const own = stackFrames(error)
    .filter(({ file }) => isInFolderOf(file, extension))
    .map(({ file, line }) => `${relative(dirname(extension), file)}:${line}`)
    .find((place) => !place.includes("node_modules/"));
  return own ? `, at ${own}` : "";
}
