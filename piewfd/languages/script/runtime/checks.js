// The shapes that primitives take. Each check gives its value back, or throws.

import { misuse } from "./errors.js";
import { entries, isPlain, map, stringify, trim } from "./intrinsics.js";

/** @type {(value: unknown, what: string) => string} */
export const text = (value, what) => {
  if (typeof value === "string" && trim(value)) return value;
  throw misuse(`${what} must be a string that is not blank.`);
};

/** @type {(value: unknown, what: string) => Record<string, any>} */
export const record = (value, what) => {
  if (isPlain(value)) return value;
  throw misuse(`${what} must be a plain object.`);
};

/** @type {(value: unknown, what: string) => Function} */
export const callback = (value, what) => {
  if (typeof value === "function") return value;
  throw misuse(`${what} must be a function${value instanceof Promise ? ": put `() =>` before the call" : ""}.`);
};

/** @type {(value: unknown, what: string) => [string, any][]} */
export const keyed = (value, what) =>
  map(entries(record(value, what)), ([key, item]) => [text(key, `A key of ${what}`), item]);

/** @type {(value: unknown, what: string) => [string, Function][]} */
export const keyedCallbacks = (value, what) =>
  map(keyed(value, what), ([key, item]) => [key, callback(item, `${stringify(key)} in ${what}`)]);
