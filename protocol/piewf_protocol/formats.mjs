/**
 * Formats durations, money, counts and budgets for people, and strips terminal escape codes. The Pi extension and the
 * web page each have a symbolic link to this file. It and `formats.py` must both pass `tests/formats.json`.
 */

// biome-ignore-start lint/suspicious/noControlCharactersInRegex: escape codes are made of them
const CONTROL_STRING = /(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])\P{Cc}*(?:\x07|\x1b\\|\x9c)/u;
const CONTROL_SEQUENCE = /(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[()][0-~]/u;
// biome-ignore-end lint/suspicious/noControlCharactersInRegex: escape codes are made of them
const ESCAPE_CODE = new RegExp(`${CONTROL_STRING.source}|${CONTROL_SEQUENCE.source}`, "gu");
const CROSSING_LABELS = { overrun: "overrun", exhausted: "used up", soft: "past the soft limit" };

/** Goes beside the `tokens` of a budget, which can be far fewer than a run is shown to have used. */
export const CACHE_NOT_COUNTED = "not counting the cache";

/**
 * Measures one dimension of a budget against its hard limit, or else its soft limit. Returns null if it has neither.
 * @param {number} used
 * @param {{soft?: number, hard?: number}} limits
 * @param {string[]} crossings The limits that have been crossed. The result names the most serious.
 */
export function gauge(used, { soft, hard }, crossings) {
  const limit = hard ?? soft;
  if (limit === undefined) return null;
  const [crossing, label] = Object.entries(CROSSING_LABELS).find(([each]) => crossings.includes(each)) ?? [null, null];
  return { limit, percent: limit ? Math.round((used / limit) * 100) : 100, crossing, label };
}

/** Counts a tally's operations: those that have completed or failed, and all. */
export function progress(/** @type {Partial<Record<string, number>>} */ tally = {}) {
  const operations = Object.values(tally).reduce((/** @type {number} */ sum, amount = 0) => sum + amount, 0);
  return { finished: (tally.completed ?? 0) + (tally.failed ?? 0), operations };
}

/** Removes whole escape codes. Other control characters stay. */
export function stripEscapes(/** @type {string} */ text) {
  return text.replace(ESCAPE_CODE, "");
}

/** Formats a length of time, rounded down: `850ms`, `6.7s`, `1m 59s`. */
export function duration(/** @type {number} */ milliseconds) {
  if (milliseconds < 1000) return `${Math.max(Math.floor(milliseconds), 0)}ms`;
  return milliseconds < 60_000 ? `${(Math.floor(milliseconds / 100) / 10).toFixed(1)}s` : coarseDuration(milliseconds);
}

/** Formats a length of time, rounded down to seconds at the finest: `6s`, `1m 59s`, `2h 05m`, `1d 3h`. */
export function coarseDuration(/** @type {number} */ milliseconds) {
  const seconds = Math.max(Math.floor(milliseconds / 1000), 0);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  const rest = (/** @type {number} */ amount) => String(amount % 60).padStart(2, "0");
  if (hours) return hours >= 24 ? `${Math.floor(hours / 24)}d ${hours % 24}h` : `${hours}h ${rest(minutes)}m`;
  return minutes ? `${minutes}m ${rest(seconds)}s` : `${seconds}s`;
}

/** Formats a cost, with four decimals below ten cents: `$1,234.50`, `$0.0138`. */
export function dollars(/** @type {number} */ cost) {
  const digits = cost > 0 && cost < 0.1 ? 4 : 2;
  const [integer, fraction] = (Math.round(cost * 10 ** digits) / 10 ** digits).toFixed(digits).split(".");
  return `$${whole(Number(integer))}.${fraction}`;
}

/** Abbreviates a count to about three digits: `950`, `12.9k`, `1.2M`. */
export function compact(/** @type {number} */ amount) {
  if (amount < 1000) return String(amount);
  const [scaled, unit] = amount < 999_500 ? [amount / 1e3, "k"] : [amount / 1e6, "M"];
  return `${scaled < 100 ? Math.round(scaled * 10) / 10 : Math.round(scaled)}${unit}`;
}

/** Formats a count in full, with commas between thousands. */
export function whole(/** @type {number} */ amount) {
  return amount.toLocaleString("en");
}

/** Formats a count with its noun: `1 agent`, `1,200 agents`. */
export function count(/** @type {number} */ amount, /** @type {string} */ noun) {
  return `${whole(amount)} ${noun}${amount === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
}

/**
 * Formats the use of a prompt cache, or nothing if there was none: `81.9k read, 11.7k written, 87% hit rate`.
 * The rate is the share of all input that was read from the cache, rounded down.
 * @type {(read: number, written: number, uncached: number, exact?: boolean) => string}
 */
export const cacheUse = (read, written, uncached, exact = false) => {
  if (!read && !written) return "";
  const show = exact ? whole : compact;
  return `${show(read)} read, ${show(written)} written, ${Math.floor((read * 100) / (read + written + uncached))}% hit rate`;
};

/**
 * A run's `Usage`, or an agent's `Accounting`.
 * @typedef {{tokens: number, cache?: {read: number, write: number, uncached: number}}
 *   | {input: number, output: number, cacheRead: number, cacheWrite: number}} Spent
 */

/** Counts the tokens that people are shown: all but cache reads. Anthropic reports most new input as cache writes. */
export function newTokens(/** @type {Spent} */ spent) {
  return "tokens" in spent ? spent.tokens + (spent.cache?.write ?? 0) : spent.input + spent.output + spent.cacheWrite;
}

/** Applies `cacheUse` to what a run or an agent has spent. */
export function cacheUseOf(/** @type {Spent} */ spent, exact = false) {
  if (!("tokens" in spent)) return cacheUse(spent.cacheRead, spent.cacheWrite, spent.input, exact);
  return spent.cache ? cacheUse(spent.cache.read, spent.cache.write, spent.cache.uncached, exact) : "";
}

/** Formats a checkpoint's context, one field a line. Text stays as it is, since JSON makes a diff unreadable. */
export function contextText(/** @type {unknown} */ context) {
  if (context === null || context === undefined || typeof context === "string") return context ?? "";
  const hasFields = typeof context === "object" && (!Array.isArray(context) || hasLines(context));
  return hasFields ? fieldLines(context, "").join("\n") : JSON.stringify(context);
}

/** @type {(value: unknown, indent: string) => string[]} */
function fieldLines(value, indent) {
  if (typeof value === "string")
    return value
      .replace(/\n$/, "")
      .split("\n")
      .map((line) => indent + line);
  return Object.entries(value ?? {}).flatMap(([key, each], index) => {
    const label = `${indent}${Array.isArray(value) ? index + 1 : key}:`;
    if (hasLines(each)) return [label, ...fieldLines(each, `${indent}  `)];
    return `${label} ${typeof each === "string" ? each : JSON.stringify(each)}`;
  });
}

/** @type {(value: unknown) => boolean} */
function hasLines(value) {
  return typeof value === "string" ? value.includes("\n") : Object.values(value ?? {}).some(hasLines);
}
