/** The formats that only the page uses. `formats.mjs` has those that all clients share. */

/** @import { Dimension } from "../types.d.ts" */
import { h } from "./dom.js";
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

/** The characters that are invisible or reorder others. The two joiners stay, since emoji and some scripts need them. */
const HIDDEN_CHARACTER = /(?!\t|\u200c|\u200d)([\p{Cc}\p{Cs}\p{Cf}\u2028\u2029])/u;

/**
 * Draws one line without hiding any of it: a hidden character becomes a marked `<U+202E>`. Many fonts lack `␍`.
 * @param {string} line
 */
export function revealedLine(line) {
  return line.split(HIDDEN_CHARACTER).map((part, index) => {
    if (index % 2 === 0) return part;
    const hex = part.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
    return h("mark.revealed", `<U+${hex}>`);
  });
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
