// Remove the globals that read the clock, make random numbers or compile code, and add two that Node has.

import { structuredClone } from "./clone.js";
import { localeCompare } from "./collation.js";
import { create, defineBuiltin, defineProperty, entries, getPrototypeOf } from "./intrinsics.js";
import { settings } from "./settings.js";

/** Enough to reach the script's own line from inside a primitive. */
const STACK_FRAMES = 32;

/** The object through which a rewritten script reads removed globals. Its getters throw an error with advice. */
export const removed = create(null);

export function prepareGlobals() {
  /** @type {Record<string, any>} */
  const globalObject = globalThis;
  for (const [path, alternative] of entries(settings.alternatives)) {
    const [name = "", member] = path.split(".");
    const owner = member ? globalObject[name] : globalObject;
    defineBuiltin(owner, member ?? name, undefined);
    defineProperty(removed, name, {
      get() {
        if (owner[member ?? name] !== undefined) return globalObject[name]; // The script has defined its own.
        throw new ReferenceError(`${path} is not available in a workflow script. ${alternative}`);
      },
    });
  }
  for (const example of [() => {}, async () => {}, function* () {}, async function* () {}]) {
    defineBuiltin(getPrototypeOf(example), "constructor", undefined);
  }
  Error.stackTraceLimit = STACK_FRAMES;
  defineBuiltin(globalObject, "structuredClone", structuredClone);
  defineBuiltin(String.prototype, "localeCompare", localeCompare);
}
