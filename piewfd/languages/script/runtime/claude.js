// What a script in Claude Code's dialect has besides ours, or has otherwise.

import { failureOf, isCoded } from "./errors.js";
import { freeze, guarded, includes, install, isObject, join, map, parse, stringify } from "./intrinsics.js";
import { settings } from "./settings.js";

/** @import {Outbox} from "./outbox.js" */
/** @import {makePrimitives} from "./primitives.js" */

/** An agent that could not be had. One that gave a bad result, or was asked for wrongly, still throws. */
const GIVE_NULL = ["AGENT_FAILED", "PROVIDER_UNAVAILABLE"];

const meter = { total: /** @type {number | null} */ (null), spent: 0 };

/** @param {string} json The limit from now on, and the tokens to add. */
export function advance(json) {
  const [total, spent] = parse(json);
  meter.total = total;
  meter.spent += spent;
}

/**
 * @param {ReturnType<typeof makePrimitives>} ours
 * @param {Outbox} outbox
 * @param {unknown} args
 */
export function claudeNames({ primitives, operation, askAgent, nullFor }, outbox, args) {
  /** @type {typeof askAgent} */
  const agent = (origin, prompt, options) =>
    askAgent(origin, prompt, options ?? undefined).catch((error) => {
      if (isCoded(error) && includes(GIVE_NULL, error.code)) return nullFor(error);
      throw error;
    });
  const log = (/** @type {unknown[]} */ ...parts) => primitives.log(join(map(parts, shown), " "));
  globalThis.Date = stoppedDate();
  return {
    agent: Object.assign(operation("agent", agent), { create: Reflect.get(primitives.agent, "create") }),
    args: args ?? undefined,
    budget: freeze({
      get total() {
        return meter.total;
      },
      spent: () => meter.spent,
      remaining: () => (meter.total === null ? Infinity : Math.max(0, meter.total - meter.spent)),
    }),
    console: freeze({ debug: log, error: log, info: log, log, warn: log }),
    log,
    phase: (/** @type {unknown} */ title) => primitives.phase(shown(title)),
    ...timers(outbox),
  };
}

/** @param {unknown} value */
function shown(value) {
  if (!isObject(value)) return String(value);
  if (value instanceof Error) return failureOf(value).message;
  try {
    return stringify(value) ?? String(value);
  } catch {
    return String(value);
  }
}

/** A `Date` that can be told a time, but never tells the present one. */
function stoppedDate() {
  const refuse = (/** @type {string} */ form) => {
    throw new ReferenceError(`${form} is not available in a workflow script. ${settings.advice["Date.now"]}`);
  };
  const stopped = new Proxy(Date, {
    apply: () => refuse("Date()"),
    construct: (real, given, heir) => (given.length > 0 ? Reflect.construct(real, given, heir) : refuse("new Date()")),
  });
  install(Date.prototype, "constructor", stopped);
  return stopped;
}

/** A timer is an operation, so that a replay has it go off at the same point. @param {Outbox} outbox */
function timers({ request }) {
  /** @type {Set<unknown>} */
  const going = guarded(new Set());
  let made = 0;
  return {
    /** @type {(callback: Function, delay?: unknown, ...given: unknown[]) => number} */
    setTimeout(callback, delay, ...given) {
      const [timer, ms] = [++made, Math.round(Math.min(Math.max(Number(delay) || 0, 0), 2 ** 31))];
      going.add(timer);
      request(undefined, "wait", `${ms} ms`, { ms }).then(() => going.delete(timer) && callback(...given));
      return timer;
    },
    clearTimeout: (/** @type {unknown} */ timer) => void going.delete(timer),
  };
}
