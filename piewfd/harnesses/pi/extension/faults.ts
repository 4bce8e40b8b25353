/** An error that an extension lets escape belongs to the work that set it off, and never ends the host. */

import { AsyncLocalStorage } from "node:async_hooks";
import { messageOf } from "./exchange.ts";
import { framesOf, isBeside } from "./frames.ts";

type Rejections = Map<Promise<unknown>, unknown>;
type Blame = { extensions: string[]; onFault: (description: string) => void; unhandled?: Rejections };

const blame = new AsyncLocalStorage<Blame>();
const keptIn = new WeakMap<Promise<unknown>, Rejections>();

export function containFaults(): void {
  process.on("uncaughtException", report);
  process.on("unhandledRejection", (reason, promise) => {
    const unhandled = blame.getStore()?.unhandled;
    if (unhandled) keptIn.set(promise, unhandled.set(promise, reason));
    else report(reason);
  });
  process.on("rejectionHandled", (promise) => keptIn.get(promise)?.delete(promise));
}

/**
 * Does `work`, and tells `onFault` of any error that escapes from it or from what it leaves running. Given `unhandled`,
 * a rejection is no fault yet, and stays there until it is handled.
 */
export function answeringFor<T>(
  extensions: string[],
  onFault: Blame["onFault"],
  work: () => T,
  unhandled?: Rejections,
): T {
  return blame.run({ extensions, onFault, unhandled }, work);
}

function report(error: unknown): void {
  const { extensions = [], onFault = console.error } = blame.getStore() ?? {};
  onFault(`${culprit(error, extensions)} left an error uncaught: ${messageOf(error)}`);
}

function culprit(error: unknown, extensions: string[]): string {
  const callers = framesOf(error).map(({ file }) => file);
  const files = extensions.filter((path) => !path.startsWith("builtin:"));
  const named = files.filter((path) => callers.includes(path));
  const beside = files.filter((path) => callers.some((file) => isBeside(file, path)));
  const suspects = [named, beside, files].find((paths) => paths.length > 0);
  if (!suspects) return "Pi";
  return suspects.length === 1 ? `The extension ${suspects[0]}` : `One of the extensions ${suspects.join(", ")}`;
}
