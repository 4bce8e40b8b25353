// Validate the values that leave a script: they must be JSON of limited size and depth.

import { codedError, usageError } from "./errors.js";
import {
  charCodeAt,
  create,
  exec,
  getOwnPropertyDescriptor,
  includes,
  isArray,
  isFiniteNumber,
  isObject,
  isPlain,
  keys,
  push,
  setPrototypeOf,
  slice,
  stringify,
} from "./intrinsics.js";
import { settings } from "./settings.js";

const DEPTH_LIMIT = 200;
/** The longest JSON escape is that of a control character: `\u0000`. */
const MOST_BYTES_PER_UNIT = 6;

/** @param {string} message */
const limitError = (message) => codedError("RPC_LIMIT_EXCEEDED", message);

/** @param {string} what */
const tooDeep = (what) => limitError(`${what} is nested more than ${DEPTH_LIMIT} levels deep. Flatten it.`);

/**
 * Return the longest prefix of `text` that has only whole characters and fits in `bytes` of UTF-8.
 * @type {(text: string, bytes: number) => string}
 */
export const truncateUtf8 = (text, bytes) => {
  if (text.length * 3 <= bytes) return text;
  const head = slice(text, 0, bytes);
  if (!exec(/[\u0080-\uffff]/, head)) return head;
  let bytesLeft = bytes;
  for (let end = 0; end < head.length; end += 1) {
    const unit = charCodeAt(head, end);
    // The first half of a surrogate pair counts for both.
    bytesLeft -= unit < 0x80 ? 1 : unit < 0x800 ? 2 : unit < 0xd800 || unit > 0xdfff ? 3 : unit < 0xdc00 ? 4 : 0;
    if (bytesLeft < 0) return slice(head, 0, end);
  }
  return head;
};

/** Return `json`, or throw if it is over the size limit. @type {(json: string, what: string) => string} */
export const checkJsonSize = (json, what) => {
  const limit = settings.valueLimit;
  if (json.length <= limit && truncateUtf8(json, limit).length === json.length) return json;
  throw limitError(`${what} is over ${limit / 2 ** 20} MB of JSON. Keep large data in a file, and pass its path.`);
};

/** Return `text`, or throw if its JSON is over the size limit. @type {(text: string, what: string) => string} */
export const checkTextSize = (text, what) => {
  if (text.length * MOST_BYTES_PER_UNIT + 2 > settings.valueLimit) checkJsonSize(stringify(text), what);
  return text;
};

/**
 * Serialize the script's result. Throw if it is too large, too deep or circular, or holds a BigInt.
 * @param {unknown} result
 */
export function resultJson(result) {
  const what = "The script's result";
  /** @type {unknown[]} */
  const ancestors = [];
  /** @type {(this: unknown, key: string, value: unknown) => unknown} */
  const check = function (_, value) {
    if (typeof value === "bigint") throw limitError(`${what} holds a BigInt. Convert it with Number() or String().`);
    if (typeof value !== "object" || value === null) return value;
    while (ancestors.length > 0 && ancestors[ancestors.length - 1] !== this) ancestors.length -= 1;
    if (includes(ancestors, value)) throw limitError(`${what} is circular, which JSON cannot be.`);
    if (push(ancestors, value) > DEPTH_LIMIT) throw tooDeep(what);
    return value;
  };
  return checkJsonSize(stringify(result, check) ?? "null", what);
}

/**
 * Copy `root` so that `JSON.stringify` ignores what the script has added to prototypes. Throw if it is not JSON.
 * @param {unknown} root
 * @param {string} what Names `root` in an error.
 * @param {{exact: boolean}} options When exact, even `undefined` and getters are refused.
 */
export function plainData(root, what, { exact }) {
  /** @type {unknown[]} */
  const ancestors = [];

  /** @type {(path: string, found: string) => Error} */
  const notJsonError = (path, found) => usageError(`${path} must be plain JSON, but is ${found}.`);

  /** @type {(value: any, path: string) => unknown} */
  const copy = (value, path) => {
    if (value === null || typeof value === "string" || typeof value === "boolean" || isFiniteNumber(value))
      return value;
    if (value === undefined && !exact) return value;
    if (!isArray(value) && !isPlain(value)) throw notJsonError(path, kindOf(value));
    if (includes(ancestors, value)) throw notJsonError(path, "circular");
    if (push(ancestors, value) > DEPTH_LIMIT) throw tooDeep(what);
    const result = isArray(value) ? setPrototypeOf([], null) : create(null);
    if (isArray(value)) {
      for (let index = 0; index < value.length; index += 1) result[index] = member(value, index, `${path}[${index}]`);
    } else {
      for (const key of keys(value)) result[key] = member(value, key, `${path}.${key}`);
    }
    ancestors.length -= 1;
    return result;
  };

  /** @type {(holder: any, key: string | number, path: string) => unknown} */
  const member = (holder, key, path) => {
    if (exact && getOwnPropertyDescriptor(holder, key)?.get) throw notJsonError(path, "a getter");
    return copy(holder[key], path);
  };

  return copy(root, what);
}

/** @param {unknown} value */
function kindOf(value) {
  if (value instanceof Promise) return "a promise: await it first";
  if (typeof value === "number" || value === undefined) return `${value}`;
  return isObject(value) && typeof value !== "function" ? "an instance of a class" : `a ${typeof value}`;
}
