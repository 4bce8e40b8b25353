// Remove the globals that read the clock, make random numbers or compile code, and add two that Node has:
// `structuredClone` and `localeCompare`.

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

const ERROR_CLASSES = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];
const UNCLONEABLE_CLASSES = [Promise, WeakMap, WeakSet];
const BOX_CLASSES = [Boolean, Number, String, BigInt];

/** Copy a value deeply, as Node does. QuickJS lacks this. The `transfer` option is not supported. @param {unknown} root */
function structuredClone(root) {
  /** @type {Map<object, any>} */
  const clones = new Map();

  /** @param {any} value */
  const cloneOf = (value) => {
    if (
      typeof value === "function" ||
      typeof value === "symbol" ||
      UNCLONEABLE_CLASSES.some((c) => value instanceof c)
    ) {
      throw new DOMException(`${Object.prototype.toString.call(value)} could not be cloned.`, "DataCloneError");
    }
    if (typeof value !== "object" || value === null) return value;
    if (!clones.has(value)) clones.set(value, cloneLeaf(value, cloneOf) ?? emptyLike(value));
    return clones.get(value);
  };

  const result = cloneOf(root);
  // The loop also visits what it adds to the map, so deep values need no recursion.
  for (const [value, clone] of clones) {
    if (value instanceof Map) {
      for (const [key, item] of value) clone.set(cloneOf(key), cloneOf(item));
    } else if (value instanceof Set) {
      for (const item of value) clone.add(cloneOf(item));
    } else if (value instanceof Error) {
      if ("cause" in value) Object.defineProperty(clone, "cause", { ...ASSIGNABLE, value: cloneOf(value.cause) });
    } else if (Array.isArray(clone) || Object.getPrototypeOf(clone) === Object.prototype) {
      for (const [key, item] of Object.entries(value)) {
        Object.defineProperty(clone, key, { ...ASSIGNABLE, enumerable: true, value: cloneOf(item) });
      }
    }
  }
  return result;
}

const ASSIGNABLE = { writable: true, configurable: true };

/** Copy a value that has no members to fill in, or return undefined. @type {(value: any, cloneOf: (value: unknown) => any) => object | undefined} */
const cloneLeaf = (value, cloneOf) => {
  if (value instanceof RegExp) return new RegExp(value.source, value.flags);
  if (typeof Date === "function" && value instanceof Date) return new Date(+value);
  if (value instanceof ArrayBuffer) return value.slice(0);
  if (ArrayBuffer.isView(value)) {
    const length = "length" in value ? value.length : value.byteLength;
    return Reflect.construct(value.constructor, [cloneOf(value.buffer), value.byteOffset, length]);
  }
  return BOX_CLASSES.some((box) => value instanceof box) ? Object(value.valueOf()) : undefined;
};

/** @param {object} value */
function emptyLike(value) {
  if (Array.isArray(value)) return new Array(value.length);
  if (value instanceof Map) return new Map();
  if (value instanceof Set) return new Set();
  if (!(value instanceof Error)) return {};
  const clone = new (ERROR_CLASSES.find((known) => known.name === value.name) ?? Error)(value.message);
  clone.stack = value.stack;
  return clone;
}

/** @typedef {{letters: string, accents: string, cases: string}} SortKey Each level is compared as a plain string. */

const BEFORE_LETTERS = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789";
const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304";
/** Letters that sort as others with an accent, though Unicode does not decompose them. @type {Record<string, string>} */
const VARIANTS = { ß: "s\u036fs", æ: "a\u036fe", œ: "o\u036fe", ø: "o\u0338", ł: "l\u0338", đ: "d\u0338" };
/** @type {Record<string, (keyof SortKey)[]>} */
const LEVELS = {
  base: ["letters"],
  accent: ["letters", "accents"],
  case: ["letters", "cases"],
  variant: ["letters", "accents", "cases"],
};
const KEY_CACHE_SIZE = 20_000;

/** A cache, because a sort needs each key many times. @type {Map<string, SortKey>} */
const sortKeys = new Map();

/**
 * Compare strings the same way on every machine, by Unicode's root order for ASCII and accented Latin letters: letters
 * decide first, then accents, then case. Other characters go by their code, and the locale is ignored.
 * @type {(this: unknown, other: unknown, locales?: unknown, options?: Intl.CollatorOptions) => number}
 */
const localeCompare = function (other, _, { numeric = false, sensitivity = "variant", caseFirst } = {}) {
  const levels = LEVELS[sensitivity];
  if (!levels) throw new RangeError(`sensitivity must be one of ${Object.keys(LEVELS).join(", ")}`);
  const left = sortKey(`${this}`, numeric);
  const right = sortKey(`${other}`, numeric);
  for (const level of levels) {
    if (left[level] === right[level]) continue;
    const order = left[level] < right[level] ? -1 : 1;
    return level === "cases" && caseFirst === "upper" ? -order : order;
  }
  return 0;
};

/** @type {(text: string, numeric: boolean) => SortKey} */
const sortKey = (text, numeric) => {
  const name = (numeric ? "1" : "0") + text;
  let key = sortKeys.get(name);
  if (!key) {
    if (sortKeys.size >= KEY_CACHE_SIZE) sortKeys.clear();
    key = makeSortKey(text, numeric);
    sortKeys.set(name, key);
  }
  return key;
};

/** @type {(text: string, numeric: boolean) => SortKey} */
const makeSortKey = (text, numeric) => {
  const key = { letters: "", accents: "", cases: "" };
  for (const piece of text.normalize("NFD").match(numeric ? /\d+|./gsu : /./gsu) ?? []) {
    const lower = piece.toLowerCase();
    for (const unit of VARIANTS[lower] ?? [lower]) {
      if (unit >= "\u0300" && unit <= "\u036f") {
        key.accents += ACCENTS.includes(unit) ? String.fromCharCode(ACCENTS.indexOf(unit) + 1) : unit;
      } else {
        key.letters += numeric && unit >= "0" && unit < ":" ? numberWeight(unit) : weight(unit);
        key.accents += "\0";
        key.cases += piece === lower ? "0" : "1";
      }
    }
  }
  return key;
};

/** @param {string} character */
function weight(character) {
  const rank = BEFORE_LETTERS.indexOf(character);
  return rank < 0 ? `\uffff${character}` : String.fromCharCode(rank);
}

/** Encode a number so that one with more digits sorts later. @param {string} digits */
function numberWeight(digits) {
  const significant = digits.replace(/^0+/, "");
  return weight("0") + String.fromCharCode(significant.length) + significant;
}
