// Add what QuickJS lacks: a scope and dependencies that survive `await`, and detection of unhandled rejections.
//
// Every wait on a promise, including QuickJS's own, begins by reading its `constructor`. A getter there adds a
// reaction that restores the waiter's scope, and that reaction's job runs just before the waiter's. So all that is
// left is to make sure that whatever is awaited is a promise. Jobs are added, but none changes places with another.
//
// Code that resumes also gains the dependencies of whatever settled the promise, which is the job that queued its own.
// Jobs run in the order in which they were queued. So whenever the dependencies change, a marker job is queued, which
// tells the jobs behind it whose they are.

import { dependenciesJson, outcomeOf, union } from "./dependencies.js";
import {
  apply,
  defineBuiltin,
  defineProperty,
  getPrototypeOf,
  isObject,
  uncurry,
  withOwnMethods,
} from "./intrinsics.js";

/**
 * @typedef {object} Scope
 * @property {string} json The scope's frames as JSON, outermost first, without the list's brackets.
 * @property {number} frame The number of the innermost frame, or 0 if there is none.
 * @property {import("./arrays.js").ItemKey} [itemKey] The key of the innermost array item.
 */

/** @import {Dependencies} from "./dependencies.js" */
/** @typedef {{awaited: Dependencies}} Waiter Code that waits for a promise, with what it has awaited so far. */

/** @type {Scope} */
let activeScope = { json: "", frame: 0 };
/** What the running code has awaited. @type {Dependencies} */
let activeDependencies;
/** Those of the job that queued the running one. @type {Dependencies} */
let queuedBy;
/** Those of the last marker in the queue. @type {Dependencies} */
let lastMarked;
/** Those of the job that settled each watched promise. @type {WeakMap<object, Dependencies>} */
const settledBy = withOwnMethods(new WeakMap());
/** The one waiter for all the promises of a `Promise.all` that is starting. @type {Waiter | undefined} */
let sharedWaiter;
let undecidedRaces = 0;
/** Whether the runtime itself is reading a promise's `constructor`, with no intent to wait. */
let isInternalRead = false;
/** @type {WeakSet<object>} */
const handled = withOwnMethods(new WeakSet());
/** @type {Set<object>} */
const unsettled = withOwnMethods(new Set());
/** The unhandled rejections, oldest first. @type {Map<object, unknown>} */
const unhandled = withOwnMethods(new Map());

const nativeThen = uncurry(Promise.prototype.then);
const nativeResolve = uncurry(Promise.resolve);
const alreadySettled = Promise.resolve();

export const currentScope = () => activeScope;

/** Run `action` with `scope` as the current scope. @type {<T>(scope: Scope, action: () => T) => T} */
export const within = (scope, action) => {
  const outer = activeScope;
  activeScope = scope;
  try {
    return action();
  } finally {
    activeScope = outer;
  }
};

/** @type {(native: (...given: any[]) => any, self: unknown, first: unknown, second?: unknown) => any} */
const callUntracked = (native, self, first, second) => {
  const before = isInternalRead;
  isInternalRead = true;
  try {
    return native(self, first, second);
  } finally {
    isInternalRead = before;
  }
};

/** Set the dependencies of the running code, and so of the jobs that it queues. @param {Dependencies} dependencies */
const dependOn = (dependencies) => {
  activeDependencies = dependencies;
  if (dependencies === lastMarked) return;
  lastMarked = dependencies;
  callUntracked(nativeThen, alreadySettled, () => {
    activeDependencies = queuedBy = dependencies;
  });
};

/** Tells an outbox what each call depends on. @type {import("./outbox.js").TrackCall} */
export const trackCall = (call) => {
  const outcome = outcomeOf(call, activeDependencies);
  return { json: dependenciesJson(activeDependencies), beforeDelivery: () => dependOn(outcome) };
};

/** Whether the script waits for the first of several promises, so that the timing of outcomes decides its course. */
export const isRacing = () => undecidedRaces > 0;

/** Return a function that puts the running code's context back once `promise` has settled. @param {object} promise */
const contextAfter = (promise) => {
  const scope = activeScope;
  const waiter = sharedWaiter ?? { awaited: activeDependencies };
  dependOn(activeDependencies); // One of QuickJS's own jobs has queued no marker yet.
  return () => {
    activeScope = scope;
    waiter.awaited = union(waiter.awaited, union(settledBy.get(promise), queuedBy));
    dependOn(waiter.awaited);
  };
};

/** @type {(promise: object) => void} */
const restoreScopeAfter = (promise) => {
  const restore = contextAfter(promise);
  callUntracked(nativeThen, promise, restore, restore);
};

/** @type {(promise: object) => void} */
const markHandled = (promise) => {
  handled.add(promise);
  unhandled.delete(promise);
};

/**
 * Return `value`. If it is a thenable, first arrange for the job that calls its `then` to run in the current scope.
 * @type {<T>(value: T) => T}
 */
const prepareThenable = (value) => {
  if (isObject(value) && !(value instanceof Promise) && "then" in value) restoreScopeAfter(alreadySettled);
  return value;
};

/** Convert `value` to the promise that `await` would make, so that the scope is kept. @type {(value: unknown) => Promise<any>} */
export const keep = (value) => callUntracked(nativeResolve, Promise, prepareThenable(value));

/**
 * Track a promise, to remember what settled it, and a rejection until that is handled.
 * @type {<T>(promise: T) => T}
 */
export const watch = (promise) => {
  if (promise instanceof Promise && getPrototypeOf(promise) === Promise.prototype) {
    const settle = () => {
      unsettled.delete(promise);
      if (queuedBy && !settledBy.has(promise)) settledBy.set(promise, queuedBy);
    };
    unsettled.add(promise);
    callUntracked(nativeThen, promise, settle, (/** @type {unknown} */ reason) => {
      settle();
      if (!handled.has(promise)) unhandled.set(promise, reason);
    });
  }
  return promise;
};

/**
 * Queue `callback` if a watched promise has settled without its reactions being run.
 * @param {() => void} callback
 */
export function ifJobsWereDropped(callback) {
  unsettled.forEach((promise) => {
    callUntracked(nativeThen, promise, callback, callback);
  });
}

const nextValue = uncurry(unhandled.values().next);

/** @returns {IteratorResult<unknown>} */
export const firstUnhandled = () => nextValue(unhandled.values());

/**
 * Wrap an async iterable so that each step is a promise. QuickJS already does that for a synchronous one.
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
 * Replace `Array.fromAsync`, whose built-in version awaits bare values and would lose the scope.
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

/** @type {(value: unknown) => unknown} */
const passOn = (value) => value;
/** @type {(reason: unknown) => never} */
const rethrow = (reason) => {
  throw reason;
};

/** @type {(restore: () => void, callback: unknown, byDefault: Function) => (value: unknown) => unknown} */
const inContext = (restore, callback, byDefault) => (value) => {
  restore();
  return typeof callback === "function" ? prepareThenable(callback(value)) : byDefault(value);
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
  defineBuiltin(owner, name, methods[name]);
};

/** Patch `Promise` and async generators to restore contexts and track rejections. */
export function installPromiseTracking() {
  defineProperty(Promise.prototype, "constructor", {
    get() {
      if (!isInternalRead && getPrototypeOf(this) === Promise.prototype) {
        markHandled(this);
        restoreScopeAfter(this);
      }
      return Promise;
    },
  });
  intercept(Promise.prototype, "then", (_, promise, given) => {
    const restore = contextAfter(promise);
    const derived = callUntracked(
      nativeThen,
      promise,
      inContext(restore, given[0], passOn),
      inContext(restore, given[1], rethrow),
    );
    markHandled(promise);
    return watch(derived);
  });
  intercept(Promise, "resolve", (_, self, given) => {
    const promise = callUntracked(nativeResolve, self, prepareThenable(given[0]));
    return promise === given[0] || !isObject(given[0]) ? promise : watch(promise);
  });
  /** @type {Parameters<typeof intercept>[2]} */
  const watched = (native, self, given) => watch(apply(native, self, given));
  /** @type {typeof watched} */
  const gathered = (native, self, given) => {
    const outer = sharedWaiter;
    sharedWaiter = { awaited: activeDependencies };
    try {
      return watched(native, self, given);
    } finally {
      sharedWaiter = outer;
    }
  };
  /** @type {typeof watched} */
  const raced = (native, self, given) => {
    const promise = gathered(native, self, given);
    const decide = () => undecidedRaces--;
    callUntracked(nativeThen, promise, decide, decide);
    undecidedRaces++;
    return promise;
  };
  for (const name of ["reject", "try"]) intercept(Promise, name, watched);
  for (const name of ["all", "allSettled"]) intercept(Promise, name, gathered);
  for (const name of ["any", "race"]) intercept(Promise, name, raced);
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
