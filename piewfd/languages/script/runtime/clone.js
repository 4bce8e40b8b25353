// `structuredClone`, which QuickJS lacks. The `transfer` option is not supported.

const ERROR_CLASSES = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];
const UNCLONEABLE_CLASSES = [Promise, WeakMap, WeakSet];
const BOX_CLASSES = [Boolean, Number, String, BigInt];

/** @param {unknown} root */
export function structuredClone(root) {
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
