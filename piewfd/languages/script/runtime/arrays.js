// The forms of `parallel` and `pipeline` that take an array. They never reject: an item that fails becomes `null`.
//
// An item's index is not part of any operation's identity, so a call is reused even if a retry finds more items before
// it. An item is identified by its first call instead. Its later calls carry a hash of that call, so that they do not
// swap results with equal calls in other items. The hashes are stored, so the way they are computed must never change.

import { requireFunction } from "./checks.js";
import { charCodeAt, map } from "./intrinsics.js";

/** @typedef {(kind: string, name: string, body: () => unknown) => Promise<any>} InFrame */
/** @typedef {{hash: string, firstSubject?: string, hasCalled?: boolean}} ItemKey */
/** @typedef {(error: unknown, item?: string) => null} NullFor */

const { imul } = Math;

/** Hash the texts with FNV-1a. @param {string[]} texts */
export function fingerprint(...texts) {
  let hash = 0x811c9dc5;
  for (const text of texts) {
    for (let at = 0; at < text.length; at += 1) hash = imul(hash ^ charCodeAt(text, at), 0x01000193);
  }
  return (hash >>> 0).toString(36);
}

/** Return the item's hash. It is computed on demand, since most items make one call. @param {ItemKey | undefined} key */
export function itemHash(key) {
  if (key?.firstSubject !== undefined) {
    key.hash = fingerprint(key.hash, key.firstSubject);
    key.firstSubject = undefined;
  }
  return key?.hash ?? "";
}

/** Record an item's call, and return the hash that it carries. @type {(key: ItemKey | undefined, subject: string) => string} */
export const recordItemCall = (key, subject) => {
  const hash = itemHash(key);
  if (key && !key.hasCalled) {
    key.hasCalled = true;
    key.firstSubject = subject;
  }
  return hash;
};

/**
 * Create the array forms. `inFrame` runs a body in a nested scope, and `nullFor` reports a failure and returns null.
 * @param {InFrame} inFrame
 * @param {NullFor} nullFor
 * @param {<T>(promise: T) => T} watch
 */
export function makeArrayForms(inFrame, nullFor, watch) {
  const counts = { parallel: 0, pipeline: 0 };

  /** @type {<T>(kind: keyof typeof counts, items: T[], run: (item: T, index: number) => unknown) => Promise<unknown[]>} */
  const runEach = (kind, items, run) => {
    const name = `${kind}-${++counts[kind]}`;
    const fanOut = async () => {
      /** @type {(item: (typeof items)[number], index: number) => Promise<unknown>} */
      const runItem = async (item, index) => {
        try {
          return await inFrame("item", `${index + 1}`, () => run(item, index));
        } catch (error) {
          return nullFor(error, `${name}/${index + 1}`);
        }
      };
      const branches = map(items, (item, index) => watch(runItem(item, index)));
      /** @type {unknown[]} */
      const values = [];
      for (const branch of branches) values[values.length] = await branch;
      return values;
    };
    return inFrame("array", name, fanOut);
  };

  /** @type {(list: unknown[], what: string) => Function[]} */
  const callbacks = (list, what) => map([...list], (item, index) => requireFunction(item, `${what} ${index + 1}`));

  return {
    /** @param {unknown[]} tasks */
    parallel: (tasks) => runEach("parallel", callbacks(tasks, "parallel()'s task"), (task) => task()),

    /** @type {(items: unknown[], stages: unknown[]) => Promise<unknown[]>} */
    pipeline(items, stages) {
      /** @type {[string, Function][]} */
      const steps = map(callbacks(stages, "pipeline()'s stage"), (step, index) => [`stage-${index + 1}`, step]);
      return runEach("pipeline", [...items], async (item, index) => {
        let value = item;
        for (const [name, step] of steps) {
          if (value === null) break;
          value = await inFrame("step", name, () => step(value, item, index));
        }
        return value;
      });
    },
  };
}
