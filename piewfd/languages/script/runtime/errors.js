// Create the errors that a script can catch, and convert whatever it throws into a failure.

import { exec, includes, isObject, setPrototypeOf, slice, stringify, withOwnMethods } from "./intrinsics.js";
import { settings } from "./settings.js";

/** @typedef {{code: string, message: string, line?: number, failedAt?: string}} Failure */

const MESSAGE_LIMIT = 16 * 1024;
const MAX_THROW_LINES = 256;

/** The lines of the latest `throw` statements, by the value thrown. @type {Map<unknown, number>} */
const throwLines = withOwnMethods(new Map());

/** Record the line of a `throw`, and return the value. @type {<T>(value: T, line: number) => T} */
export const noteThrow = (value, line) => {
  if (throwLines.size >= MAX_THROW_LINES) throwLines.clear();
  throwLines.set(value, line);
  return value;
};

/** @type {WeakSet<object>} */
const codedErrors = withOwnMethods(new WeakSet());

/** Create an error with a code. @type {(code: string, message: string) => Error & {code: string, failedAt?: string}} */
export const codedError = (code, message) => {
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

/** Create the error for an invalid argument to a primitive. @param {string} message */
export const usageError = (message) => codedError("INVALID_METADATA", message);

/**
 * Convert a thrown value into a failure, with the script's line if that is known.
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

/** Serialize the command that reports a failure. @type {(type: "threw" | "nulled", failure: Failure, item?: string) => string} */
export const failureCommand = (type, { failedAt, ...failure }, item) =>
  stringify(setPrototypeOf({ type, failure: setPrototypeOf(failure, null), failedAt, item }, null));

/** @param {any} reason */
function describe(reason) {
  // With no memory left for an error object, QuickJS throws null.
  if (reason === null && !throwLines.has(null)) return settings.outOfMemory;
  if (!isObject(reason)) return String(reason) || "The script threw an empty string.";
  const { name = "Error", message } = /** @type {Error} */ (reason);
  if (typeof message !== "string") return stringify(reason) ?? String(reason);
  if (name === "InternalError" && exec(/out of memory|string too long/, message)) return settings.outOfMemory;
  if (message === "Maximum call stack size exceeded") return `${message}. Look for a recursion that never ends.`;
  if (!message) return String(name);
  return name === "Error" ? message : `${name}: ${message}`;
}

/** Return the innermost line of a stack trace that belongs to the script. @param {unknown} stack */
function scriptLine(stack) {
  if (typeof stack !== "string") return undefined;
  const positions = /\(<input>:(\d+)/g; // The bracket excludes positions in the input of `JSON.parse`.
  for (let found = exec(positions, stack); found; found = exec(positions, stack)) {
    const line = +(found[1] ?? 0);
    if (line <= settings.lines) return line;
  }
  return undefined;
}
