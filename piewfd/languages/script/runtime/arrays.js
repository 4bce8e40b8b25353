// The forms of `parallel` and `pipeline` that take an array. They never reject: what fails gives `null`.
//
// An item's place is no part of any identity, so a call is reused though a retry finds more items before its own.

import { callback } from "./checks.js";
import { map } from "./intrinsics.js";

/** @typedef {(kind: string, name: string, body: () => unknown) => Promise<any>} InFrame */
/** @typedef {(error: unknown, item?: string) => null} NullFor */

/**
 * @param {InFrame} inFrame
 * @param {NullFor} nullFor
 */
export function makeArrayForms(inFrame, nullFor) {
  const made = { parallel: 0, pipeline: 0 };

  /** @type {<T>(kind: keyof typeof made, items: T[], run: (item: T, index: number) => unknown) => Promise<unknown[]>} */
  const each = (kind, items, run) => {
    const name = `${kind}-${++made[kind]}`;
    const fanOut = async () => {
      const branches = map(items, async (item, index) => {
        try {
          return await inFrame("item", `${index + 1}`, () => run(item, index));
        } catch (error) {
          return nullFor(error, `${name}/${index + 1}`);
        }
      });
      /** @type {unknown[]} */
      const values = [];
      for (const branch of branches) values[values.length] = await branch;
      return values;
    };
    return inFrame("array", name, fanOut);
  };

  /** @type {(list: unknown[], what: string) => Function[]} */
  const callbacks = (list, what) => map([...list], (item, index) => callback(item, `${what} ${index + 1}`));

  return {
    /** @param {unknown[]} tasks */
    parallel: (tasks) => each("parallel", callbacks(tasks, "parallel()'s task"), (task) => task()),

    /** @type {(items: unknown[], stages: unknown[]) => Promise<unknown[]>} */
    pipeline(items, stages) {
      /** @type {[string, Function][]} */
      const steps = map(callbacks(stages, "pipeline()'s stage"), (step, index) => [`stage-${index + 1}`, step]);
      return each("pipeline", [...items], async (item, index) => {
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
