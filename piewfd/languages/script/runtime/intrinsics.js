// The built-ins that the runtime relies on, taken before the script can replace or patch them.

export const { create, defineProperties, defineProperty, entries, freeze, fromEntries } = Object;
export const { getOwnPropertyDescriptor, getPrototypeOf, hasOwn, keys, setPrototypeOf } = Object;
export const { parse, stringify } = JSON;
export const { apply } = Reflect;
export const { isArray } = Array;
export const { isFinite: isFiniteNumber } = Number;
const objectPrototype = Object.prototype;

/** Turn a method into a function that takes `this` first. @type {(method: Function) => (self: any, ...rest: any[]) => any} */
export const uncurry = (method) => Function.prototype.call.bind(method);

/** @type {<T>(list: T[], item: T) => number} */
export const push = uncurry(Array.prototype.push);
/** @type {<T, U>(list: T[], change: (item: T, index: number) => U) => U[]} */
export const map = uncurry(Array.prototype.map);
/** @type {(list: unknown[], item: unknown) => boolean} */
export const includes = uncurry(Array.prototype.includes);
/** @type {(list: string[], separator: string) => string} */
export const join = uncurry(Array.prototype.join);
/** @type {(text: string) => string} */
export const trim = uncurry(String.prototype.trim);
/** @type {(text: string, start: number, end?: number) => string} */
export const slice = uncurry(String.prototype.slice);
/** @type {(text: string, count: number) => string} */
export const repeat = uncurry(String.prototype.repeat);
/** @type {(text: string, index: number) => number} */
export const charCodeAt = uncurry(String.prototype.charCodeAt);
/** @type {(pattern: RegExp, text: string) => RegExpExecArray | null} */
export const exec = uncurry(RegExp.prototype.exec);

/**
 * Copy a collection's methods onto it, so that a script that patches the prototype does not affect it.
 * @template {object} T
 * @param {T} collection
 * @returns {T}
 */
export const withOwnMethods = (collection) =>
  defineProperties(collection, Object.getOwnPropertyDescriptors(getPrototypeOf(collection)));

/** @type {(value: unknown) => value is object} */
export const isObject = (value) => (typeof value === "object" && value !== null) || typeof value === "function";

/**
 * @param {unknown} value
 * @returns {value is Record<string, any>}
 */
export const isPlain = (value) => isObject(value) && (getPrototypeOf(value) ?? objectPrototype) === objectPrototype;

/**
 * Define a property as built-in ones are: replaceable, but hidden from `for … in`.
 * @type {(owner: object, key: PropertyKey, value: unknown) => void}
 */
export const defineBuiltin = (owner, key, value) => {
  defineProperty(owner, key, { value, writable: true, configurable: true, enumerable: false });
};
