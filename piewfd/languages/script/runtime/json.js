// What may leave a script: JSON of bounded size and depth.

import { coded, misuse } from "./errors.js";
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
/** JSON spends the most on a control character: `\u0000`. */
const MOST_BYTES_PER_UNIT = 6;

/** @param {string} message */
const unsendable = (message) => coded("RPC_LIMIT_EXCEEDED", message);

/** @param {string} what */
const tooDeep = (what) => unsendable(`${what} is nested more than ${DEPTH_LIMIT} levels deep. Flatten it.`);

/**
 * The longest start of `text` that takes at most `bytes` of UTF-8, in whole characters.
 * @type {(text: string, bytes: number) => string}
 */
export const cut = (text, bytes) => {
  if (text.length * 3 <= bytes) return text;
  const head = slice(text, 0, bytes);
  if (!exec(/[\u0080-\uffff]/, head)) return head;
  let room = bytes;
  for (let end = 0; end < head.length; end += 1) {
    const unit = charCodeAt(head, end);
    // A pair's first half pays for both.
    room -= unit < 0x80 ? 1 : unit < 0x800 ? 2 : unit < 0xd800 || unit > 0xdfff ? 3 : unit < 0xdc00 ? 4 : 0;
    if (room < 0) return slice(head, 0, end);
  }
  return head;
};

/** @type {(json: string, what: string) => string} */
export const fitting = (json, what) => {
  const limit = settings.valueLimit;
  if (json.length <= limit && cut(json, limit).length === json.length) return json;
  throw unsendable(`${what} is over ${limit / 2 ** 20} MB of JSON. Keep large data in a file, and pass its path.`);
};

/** @type {(text: string, what: string) => string} */
export const fittingText = (text, what) => {
  if (text.length * MOST_BYTES_PER_UNIT + 2 > settings.valueLimit) fitting(stringify(text), what);
  return text;
};

/**
 * The script's value, as `JSON.stringify` makes it.
 * @param {unknown} result
 */
export function resultJson(result) {
  const what = "The script's result";
  /** @type {unknown[]} */
  const holders = [];
  /** @type {(this: unknown, key: string, value: unknown) => unknown} */
  const check = function (_, value) {
    if (typeof value === "bigint") throw unsendable(`${what} holds a BigInt. Convert it with Number() or String().`);
    if (typeof value !== "object" || value === null) return value;
    while (holders.length > 0 && holders[holders.length - 1] !== this) holders.length -= 1;
    if (includes(holders, value)) throw unsendable(`${what} is circular, which JSON cannot be.`);
    if (push(holders, value) > DEPTH_LIMIT) throw tooDeep(what);
    return value;
  };
  return fitting(stringify(result, check) ?? "null", what);
}

/**
 * A copy of `root` that `JSON.stringify` renders faithfully, whatever the script has added to prototypes.
 * @param {unknown} root
 * @param {string} what Names `root` in an error.
 * @param {{exact: boolean}} manner When exact, even `undefined` and getters are refused.
 */
export function plainData(root, what, { exact }) {
  /** @type {unknown[]} */
  const holders = [];

  /** @type {(path: string, found: string) => Error} */
  const refuse = (path, found) => misuse(`${path} must be plain JSON, but is ${found}.`);

  /** @type {(value: any, path: string) => unknown} */
  const copy = (value, path) => {
    if (value === null || typeof value === "string" || typeof value === "boolean" || isFiniteNumber(value))
      return value;
    if (value === undefined && !exact) return value;
    if (!isArray(value) && !isPlain(value)) throw refuse(path, kindOf(value));
    if (includes(holders, value)) throw refuse(path, "circular");
    if (push(holders, value) > DEPTH_LIMIT) throw tooDeep(what);
    const twin = isArray(value) ? setPrototypeOf([], null) : create(null);
    if (isArray(value)) {
      for (let index = 0; index < value.length; index += 1) twin[index] = member(value, index, `${path}[${index}]`);
    } else {
      for (const key of keys(value)) twin[key] = member(value, key, `${path}.${key}`);
    }
    holders.length -= 1;
    return twin;
  };

  /** @type {(holder: any, key: string | number, path: string) => unknown} */
  const member = (holder, key, path) => {
    if (exact && getOwnPropertyDescriptor(holder, key)?.get) throw refuse(path, "a getter");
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
