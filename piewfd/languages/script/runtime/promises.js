// Two things that the engine does not do: carry a scope across `await`, and notice a rejection that nobody handles.
//
// Every wait on a promise, the engine's own included, begins by reading its `constructor`. A getter there adds a
// reaction that restores the waiter's scope, and that reaction's job runs just before the waiter's. So all that is
// left is to make sure that whatever is awaited is a promise. Jobs are added, but none changes places with another.

import { apply, defineProperty, getPrototypeOf, guarded, install, isObject, uncurry } from "./intrinsics.js";

/**
 * @typedef {object} Scope
 * @property {string} json Its frames, outermost first, without the list's brackets.
 * @property {number} frame The number of the innermost, or 0 if there is none.
 * @property {import("./lines.js").Line} [line] That of the innermost item of an array.
 */

/** @type {Scope} */
let scopeNow = { json: "", frame: 0 };
/** Whether the runtime itself is reading a promise's `constructor`, with no intent to wait. */
let peeking = false;
/** @type {WeakSet<object>} */
const handled = guarded(new WeakSet());
/** @type {Set<object>} */
const unsettled = guarded(new Set());
/** Oldest first. @type {Map<object, unknown>} */
const unhandled = guarded(new Map());

const nativeThen = uncurry(Promise.prototype.then);
const nativeResolve = uncurry(Promise.resolve);
const alreadySettled = Promise.resolve();

export const currentScope = () => scopeNow;

/** @type {<T>(scope: Scope, action: () => T) => T} */
export const within = (scope, action) => {
  const outer = scopeNow;
  scopeNow = scope;
  try {
    return action();
  } finally {
    scopeNow = outer;
  }
};

/** @type {(native: (...given: any[]) => any, self: unknown, first: unknown, second?: unknown) => any} */
const quietly = (native, self, first, second) => {
  const before = peeking;
  peeking = true;
  try {
    return native(self, first, second);
  } finally {
    peeking = before;
  }
};

/** @type {(promise: object) => void} */
const restoreScopeAfter = (promise) => {
  const scope = scopeNow;
  const restore = () => {
    scopeNow = scope;
  };
  quietly(nativeThen, promise, restore, restore);
};

/** @type {(promise: object) => void} */
const markHandled = (promise) => {
  handled.add(promise);
  unhandled.delete(promise);
};

/**
 * A thenable's `then` is called in a job of its own, which is about to be queued.
 * @type {<T>(value: T) => T}
 */
const aboutToAdopt = (value) => {
  if (isObject(value) && !(value instanceof Promise) && "then" in value) restoreScopeAfter(alreadySettled);
  return value;
};

/** The promise that `await value` would make. @type {(value: unknown) => Promise<any>} */
export const keep = (value) => quietly(nativeResolve, Promise, aboutToAdopt(value));

/** Remembers a promise's rejection until somebody handles it. @type {<T>(promise: T) => T} */
export const watch = (promise) => {
  if (promise instanceof Promise && getPrototypeOf(promise) === Promise.prototype) {
    const settle = () => unsettled.delete(promise);
    unsettled.add(promise);
    quietly(nativeThen, promise, settle, (/** @type {unknown} */ reason) => {
      settle();
      if (!handled.has(promise)) unhandled.set(promise, reason);
    });
  }
  return promise;
};

/**
 * Calls back, in a job, if a watched promise has settled without its reactions being run.
 * @param {() => void} callback
 */
export function ifJobsWereDropped(callback) {
  unsettled.forEach((promise) => {
    quietly(nativeThen, promise, callback, callback);
  });
}

const nextValue = uncurry(unhandled.values().next);

/** @returns {IteratorResult<unknown>} */
export const firstUnhandled = () => nextValue(unhandled.values());

/**
 * The same async iterable, but one whose steps are always promises. The engine sees to that for a synchronous one.
 * @param {any} iterable
 */
export function iterate(iterable) {
  const open = iterable?.[Symbol.asyncIterator];
  if (typeof open !== "function") return iterable;
  const iterator = apply(open, iterable, []);
  /** @param {unknown} method */
  const kept = (method) =>
    typeof method === "function" ? (/** @type {unknown[]} */ ...given) => keep(apply(method, iterator, given)) : method;
  return {
    [Symbol.asyncIterator]: () => ({
      next: kept(iterator.next),
      return: kept(iterator.return),
      throw: kept(iterator.throw),
    }),
  };
}

/**
 * The engine's own `Array.fromAsync` awaits bare values, and would lose the scope.
 * @type {(items: any, change?: Function, self?: unknown) => Promise<unknown[]>}
 */
const fromAsync = async (items, change, self) => {
  const iterable = (items[Symbol.asyncIterator] ?? items[Symbol.iterator]) ? items : Array.from(items);
  /** @type {unknown[]} */
  const list = [];
  for await (const item of iterate(iterable)) {
    list.push(change ? await keep(apply(change, self, [item, list.length])) : item);
  }
  return list;
};

/** @type {(callback: unknown, scope: Scope) => unknown} */
const bound = (callback, scope) => {
  if (typeof callback !== "function") return callback;
  return (/** @type {unknown} */ value) => {
    scopeNow = scope;
    return aboutToAdopt(callback(value));
  };
};

/** @type {(owner: any, name: string, around: (native: Function, self: any, given: any[]) => unknown) => void} */
const intercept = (owner, name, around) => {
  const native = owner[name];
  const methods = {
    /** @param {unknown[]} given */
    [name](...given) {
      return around(native, this, given);
    },
  };
  install(owner, name, methods[name]);
};

export function followPromises() {
  defineProperty(Promise.prototype, "constructor", {
    get() {
      if (!peeking && getPrototypeOf(this) === Promise.prototype) {
        markHandled(this);
        restoreScopeAfter(this);
      }
      return Promise;
    },
  });
  intercept(Promise.prototype, "then", (_, promise, given) => {
    const derived = quietly(nativeThen, promise, bound(given[0], scopeNow), bound(given[1], scopeNow));
    markHandled(promise);
    return watch(derived);
  });
  intercept(Promise, "resolve", (_, self, given) => {
    const promise = quietly(nativeResolve, self, aboutToAdopt(given[0]));
    return promise === given[0] || !isObject(given[0]) ? promise : watch(promise);
  });
  /** @type {Parameters<typeof intercept>[2]} */
  const watched = (native, self, given) => watch(apply(native, self, given));
  for (const name of ["all", "allSettled", "any", "race", "reject", "try"]) intercept(Promise, name, watched);
  intercept(Array, "fromAsync", (_, self, given) => watched(fromAsync, self, given));
  intercept(Promise, "withResolvers", (native, self) => {
    const resolvers = apply(native, self, []);
    watch(resolvers.promise);
    return resolvers;
  });
  const asyncGenerator = getPrototypeOf(async function* () {}).prototype;
  intercept(asyncGenerator, "next", watched);
  intercept(asyncGenerator, "throw", watched);
  intercept(asyncGenerator, "return", (native, self, given) => watched(native, self, [keep(given[0])]));
}
