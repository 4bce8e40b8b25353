// The globals that Claude Code's dialect adds or replaces.

import { failureOf, isCoded } from "./errors.js";
import {
  defineBuiltin,
  freeze,
  includes,
  isObject,
  join,
  map,
  parse,
  stringify,
  withOwnMethods,
} from "./intrinsics.js";
import { settings } from "./settings.js";

/** @import {Outbox} from "./outbox.js" */
/** @import {makePrimitives} from "./primitives.js" */

/** The failures for which `agent()` returns null. An invalid result or invalid options still throw. */
const NULL_RESULT_CODES = ["AGENT_FAILED", "AGENT_LOOPING", "AGENT_TURN_LIMIT", "PROVIDER_UNAVAILABLE"];

const tokenBudget = { total: /** @type {number | null} */ (null), spent: 0 };

/** Update the `budget` global. @param {string} json The new token limit, and the tokens spent since the last update. */
export function updateBudget(json) {
  const [total, spent] = parse(json);
  tokenBudget.total = total;
  tokenBudget.spent += spent;
}

/**
 * Create the dialect's globals, and replace `Date`.
 * @param {ReturnType<typeof makePrimitives>} base
 * @param {Outbox} outbox
 * @param {unknown} args
 */
export function claudeGlobals({ primitives, operation, askAgent, nullFor }, outbox, args) {
  /** @type {typeof askAgent} */
  const agent = (stack, prompt, options) =>
    askAgent(stack, prompt, options ?? undefined).catch((error) => {
      if (isCoded(error) && includes(NULL_RESULT_CODES, error.code)) return nullFor(error);
      throw error;
    });
  const log = (/** @type {unknown[]} */ ...parts) => primitives.log(join(map(parts, formatLogValue), " "));
  globalThis.Date = dateWithoutClock();
  return {
    agent: Object.assign(operation("agent", agent), { create: Reflect.get(primitives.agent, "create") }),
    args: args ?? undefined,
    budget: freeze({
      get total() {
        return tokenBudget.total;
      },
      spent: () => tokenBudget.spent,
      remaining: () => (tokenBudget.total === null ? Infinity : Math.max(0, tokenBudget.total - tokenBudget.spent)),
    }),
    console: freeze({ debug: log, error: log, info: log, log, warn: log }),
    log,
    phase: (/** @type {unknown} */ title) => primitives.phase(formatLogValue(title)),
    ...makeTimers(outbox),
  };
}

/** @param {unknown} value */
function formatLogValue(value) {
  if (!isObject(value)) return String(value);
  if (value instanceof Error) return failureOf(value).message;
  try {
    return stringify(value) ?? String(value);
  } catch {
    return String(value);
  }
}

/** Create a `Date` class that accepts a given time, but throws when asked for the current time. */
function dateWithoutClock() {
  const refuse = (/** @type {string} */ form) => {
    throw new ReferenceError(`${form} is not available in a workflow script. ${settings.alternatives["Date.now"]}`);
  };
  const restricted = new Proxy(Date, {
    apply: () => refuse("Date()"),
    construct: (real, given, newTarget) =>
      given.length > 0 ? Reflect.construct(real, given, newTarget) : refuse("new Date()"),
  });
  defineBuiltin(Date.prototype, "constructor", restricted);
  return restricted;
}

/** Create `setTimeout` and `clearTimeout`. A timer is an operation, so it fires at the same point on replay. @param {Outbox} outbox */
function makeTimers({ request, lastCall, cancel, isOpen }) {
  /** The call of each timer that has not fired. @type {Map<unknown, number>} */
  const calls = withOwnMethods(new Map());
  let lastId = 0;
  return {
    /** @type {(callback: Function, delay?: unknown, ...given: unknown[]) => number} */
    setTimeout(callback, delay, ...given) {
      const [timer, ms] = [++lastId, Math.round(Math.min(Math.max(Number(delay) || 0, 0), 2 ** 31))];
      request(undefined, "wait", `${ms} ms`, { ms }).then(() => calls.delete(timer) && callback(...given));
      calls.set(timer, lastCall());
      return timer;
    },
    clearTimeout(/** @type {unknown} */ timer) {
      const call = calls.get(timer) ?? 0;
      calls.delete(timer);
      if (isOpen(call)) cancel(call);
    },
  };
}
