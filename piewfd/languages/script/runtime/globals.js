// Leaves a script no clock, no chance and no way to make code, and supplies what it would miss from Node.

import { structuredClone } from "./clone.js";
import { localeCompare } from "./collation.js";
import { create, defineProperty, entries, getPrototypeOf, install } from "./intrinsics.js";
import { settings } from "./settings.js";

/** Enough to reach the script's own line from inside a primitive. */
const STACK_FRAMES = 32;

/** Stands in for the global object where a script uses what it lacks, to say what would work. */
export const absent = create(null);

export function prepareGlobals() {
  /** @type {Record<string, any>} */
  const world = globalThis;
  for (const [path, advice] of entries(settings.advice)) {
    const [name = "", member] = path.split(".");
    const owner = member ? world[name] : world;
    install(owner, member ?? name, undefined);
    defineProperty(absent, name, {
      get() {
        if (owner[member ?? name] !== undefined) return world[name]; // the script has supplied its own
        throw new ReferenceError(`${path} is not available in a workflow script. ${advice}`);
      },
    });
  }
  for (const example of [() => {}, async () => {}, function* () {}, async function* () {}]) {
    install(getPrototypeOf(example), "constructor", undefined);
  }
  Error.stackTraceLimit = STACK_FRAMES;
  install(world, "structuredClone", structuredClone);
  install(String.prototype, "localeCompare", localeCompare);
}
