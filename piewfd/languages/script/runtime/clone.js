// `structuredClone`, which the engine lacks. It transfers nothing.

const ERROR_CLASSES = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];
const UNCLONEABLE_CLASSES = [Promise, WeakMap, WeakSet];
const BOX_CLASSES = [Boolean, Number, String, BigInt];

/** @param {unknown} root */
export function structuredClone(root) {
  /** @type {Map<object, any>} */
  const twins = new Map();

  /** @param {any} value */
  const twinOf = (value) => {
    if (
      typeof value === "function" ||
      typeof value === "symbol" ||
      UNCLONEABLE_CLASSES.some((c) => value instanceof c)
    ) {
      throw new DOMException(`${Object.prototype.toString.call(value)} could not be cloned.`, "DataCloneError");
    }
    if (typeof value !== "object" || value === null) return value;
    if (!twins.has(value)) twins.set(value, wholeCopy(value, twinOf) ?? emptyLike(value));
    return twins.get(value);
  };

  const result = twinOf(root);
  // The loop also visits what it adds to the map, so depth costs no stack.
  for (const [value, twin] of twins) {
    if (value instanceof Map) {
      for (const [key, item] of value) twin.set(twinOf(key), twinOf(item));
    } else if (value instanceof Set) {
      for (const item of value) twin.add(twinOf(item));
    } else if (value instanceof Error) {
      if ("cause" in value) Object.defineProperty(twin, "cause", { ...ASSIGNABLE, value: twinOf(value.cause) });
    } else if (Array.isArray(twin) || Object.getPrototypeOf(twin) === Object.prototype) {
      for (const [key, item] of Object.entries(value)) {
        Object.defineProperty(twin, key, { ...ASSIGNABLE, enumerable: true, value: twinOf(item) });
      }
    }
  }
  return result;
}

const ASSIGNABLE = { writable: true, configurable: true };

/** @type {(value: any, twinOf: (value: unknown) => any) => object | undefined} */
const wholeCopy = (value, twinOf) => {
  if (value instanceof RegExp) return new RegExp(value.source, value.flags);
  if (typeof Date === "function" && value instanceof Date) return new Date(+value);
  if (value instanceof ArrayBuffer) return value.slice(0);
  if (ArrayBuffer.isView(value)) {
    const length = "length" in value ? value.length : value.byteLength;
    return Reflect.construct(value.constructor, [twinOf(value.buffer), value.byteOffset, length]);
  }
  return BOX_CLASSES.some((box) => value instanceof box) ? Object(value.valueOf()) : undefined;
};

/** @param {object} value */
function emptyLike(value) {
  if (Array.isArray(value)) return new Array(value.length);
  if (value instanceof Map) return new Map();
  if (value instanceof Set) return new Set();
  if (!(value instanceof Error)) return {};
  const twin = new (ERROR_CLASSES.find((known) => known.name === value.name) ?? Error)(value.message);
  twin.stack = value.stack;
  return twin;
}
