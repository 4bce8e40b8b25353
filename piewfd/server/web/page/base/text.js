/** The formats that only the page uses. `formats.mjs` has those that all clients share. */

/** @import { Dimension } from "../types.d.ts" */
import { compact, dollars, duration, stripEscapes, whole } from "./formats.mjs";

export const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" }).format;
export const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" }).format;

/** @param {number} moment */
export function ago(moment) {
  const since = Date.now() - moment;
  return since < 60_000 ? "just now" : `${duration(since).split(" ")[0]} ago`;
}

/**
 * Removes escape codes from a command's output. A progress bar's `\r` ends a line, as in `piewfctl logs`.
 * @param {string} printed
 */
export function plain(printed) {
  return stripEscapes(printed).replace(/\r+\n?/g, "\n");
}

/** @param {string} path */
export function folderName(path) {
  return path.split("/").at(-1) || path;
}

/**
 * The name and the format of each dimension that a budget can limit.
 * @type {Record<Dimension, {name: string, show: (amount: number) => string}>}
 */
export const DIMENSIONS = {
  durationMs: { name: "Time", show: duration },
  costUsd: { name: "Cost", show: dollars },
  tokens: { name: "Tokens", show: compact },
  agentLaunches: { name: "Agents", show: whole },
};
