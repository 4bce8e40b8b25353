// Type checks for the primitives' arguments. Each returns the value, or throws an error that calls it `what`.

import { usageError } from "./errors.js";
import { entries, isPlain, map, stringify, trim } from "./intrinsics.js";

/** @type {(value: unknown, what: string) => string} */
export const requireText = (value, what) => {
  if (typeof value === "string" && trim(value)) return value;
  throw usageError(`${what} must be a string that is not blank.`);
};

/** @type {(value: unknown, what: string) => Record<string, any>} */
export const requireObject = (value, what) => {
  if (isPlain(value)) return value;
  throw usageError(`${what} must be a plain object.`);
};

/** @type {(value: unknown, what: string) => Function} */
export const requireFunction = (value, what) => {
  if (typeof value === "function") return value;
  throw usageError(`${what} must be a function${value instanceof Promise ? ": put `() =>` before the call" : ""}.`);
};

/** @type {(value: unknown, what: string) => [string, any][]} */
export const requireEntries = (value, what) =>
  map(entries(requireObject(value, what)), ([key, item]) => [requireText(key, `A key of ${what}`), item]);

/** @type {(value: unknown, what: string) => [string, Function][]} */
export const requireFunctionEntries = (value, what) =>
  map(requireEntries(value, what), ([key, item]) => [key, requireFunction(item, `${stringify(key)} in ${what}`)]);
