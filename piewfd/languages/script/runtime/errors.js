// The errors that a script is given, and the failure that stands for whatever it throws.

import { exec, guarded, includes, isObject, setPrototypeOf, slice, stringify } from "./intrinsics.js";
import { settings } from "./settings.js";

/** @typedef {{code: string, message: string, line?: number, failedAt?: string}} Failure */

const MESSAGE_LIMIT = 16 * 1024;
const THROWS_REMEMBERED = 256;

/** The lines of the latest `throw` statements, by the value thrown. @type {Map<unknown, number>} */
const throwLines = guarded(new Map());

/** @type {<T>(value: T, line: number) => T} */
export const thrown = (value, line) => {
  if (throwLines.size >= THROWS_REMEMBERED) throwLines.clear();
  throwLines.set(value, line);
  return value;
};

/** @type {WeakSet<object>} */
const codedErrors = guarded(new WeakSet());

/** @type {(code: string, message: string) => Error & {code: string, failedAt?: string}} */
export const coded = (code, message) => {
  const error = /** @type {Error & {code: string}} */ (new Error(message));
  error.code = code;
  codedErrors.add(error);
  return error;
};

/**
 * @param {unknown} error
 * @returns {error is Error & {code: string}}
 */
export const isCoded = (error) => isObject(error) && codedErrors.has(error);

/** @param {string} message */
export const misuse = (message) => coded("INVALID_METADATA", message);

/**
 * @param {unknown} reason
 * @returns {Failure}
 */
export function failureOf(reason) {
  try {
    const { code, failedAt, message, stack } = /** @type {Record<string, unknown>} */ (isObject(reason) ? reason : {});
    const line = scriptLine(stack) ?? throwLines.get(reason);
    if (typeof code !== "string" || !(isCoded(reason) || includes(settings.codes, code))) {
      return { code: "SCRIPT_ERROR", message: slice(describe(reason), 0, MESSAGE_LIMIT), line };
    }
    return {
      code,
      message: slice(typeof message === "string" ? message : describe(reason), 0, MESSAGE_LIMIT),
      line,
      failedAt: typeof failedAt === "string" ? failedAt : undefined,
    };
  } catch {
    return {
      code: "SCRIPT_ERROR",
      message: "The script threw a value that cannot be shown.",
      line: throwLines.get(reason),
    };
  }
}

/** @type {(type: "threw" | "nulled", failure: Failure, item?: string) => string} */
export const sayingOf = (type, { failedAt, ...failure }, item) =>
  stringify(setPrototypeOf({ type, failure: setPrototypeOf(failure, null), failedAt, item }, null));

/** @param {any} reason */
function describe(reason) {
  // With no room left for an error object, the engine throws null.
  if (reason === null && !throwLines.has(null)) return settings.outOfMemory;
  if (!isObject(reason)) return String(reason) || "The script threw an empty string.";
  const { name = "Error", message } = /** @type {Error} */ (reason);
  if (typeof message !== "string") return stringify(reason) ?? String(reason);
  if (name === "InternalError" && exec(/out of memory|string too long/, message)) return settings.outOfMemory;
  if (message === "Maximum call stack size exceeded") return `${message}. Look for a recursion that never ends.`;
  if (!message) return String(name);
  return name === "Error" ? message : `${name}: ${message}`;
}

/** The innermost line of a stack trace that is the script's own. @param {unknown} stack */
function scriptLine(stack) {
  if (typeof stack !== "string") return undefined;
  const positions = /\(<input>:(\d+)/g; // a place in the text given to `JSON.parse` has no bracket
  for (let found = exec(positions, stack); found; found = exec(positions, stack)) {
    const line = +(found[1] ?? 0);
    if (line <= settings.lines) return line;
  }
  return undefined;
}
