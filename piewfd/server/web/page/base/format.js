/** Numbers and times, short enough for a column; and text that was meant for a terminal. */

/** @import { Usage } from "../types.d.ts" */

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en");
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it is for
const ESCAPE_CODE = /\x1b(\[[0-?]*[ -/]*[@-~]|\([0-~])/g;

export const compact = COMPACT.format;
export const whole = WHOLE.format;
export const clock = CLOCK.format;
export const dated = DATE.format;

/** @param {number} cost */
export function dollars(cost) {
  return `$${cost.toFixed(cost && cost < 0.1 ? 4 : 2)}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  const rest = (/** @type {number} */ amount) => String(amount % 60).padStart(2, "0");
  if (hours >= 24) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours) return `${hours}h ${rest(minutes)}m`;
  if (minutes) return `${minutes}m ${rest(seconds)}s`;
  return seconds
    ? `${(Math.floor(milliseconds / 100) / 10).toFixed(1)}s`
    : `${Math.max(Math.round(milliseconds), 0)}ms`;
}

/** @param {number} moment */
export function ago(moment) {
  const since = Date.now() - moment;
  return since < 60_000 ? "just now" : `${duration(since).split(" ")[0]} ago`;
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${whole(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/**
 * Without colours and moves of the cursor. A progress bar's `\r` ends a line, as in `piewfctl logs`.
 * @param {string} printed
 */
export function plain(printed) {
  return printed.replace(ESCAPE_CODE, "").replace(/\r+\n?/g, "\n");
}

/** @param {string} path */
export function folderName(path) {
  return path.split("/").at(-1) || path;
}

/**
 * What a budget can limit.
 * @type {Record<keyof Usage, {name: string, show: (amount: number) => string}>}
 */
export const DIMENSIONS = {
  durationMs: { name: "Time", show: duration },
  costUsd: { name: "Cost", show: dollars },
  tokens: { name: "Tokens", show: compact },
  agentLaunches: { name: "Agents", show: whole },
};
