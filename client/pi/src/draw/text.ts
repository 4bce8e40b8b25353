/** Cleans, wraps and aligns text. All that a script, a model or a command wrote is cleaned here before it is drawn. */

import type { Theme } from "@earendil-works/pi-coding-agent";
import { truncateToWidth, visibleWidth, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import { stripEscapes } from "./formats.mjs";

/** The part of Pi's theme that colours text. */
export type Paint = Pick<Theme, "fg" | "bold">;

export const NO_COLOR: Paint = { fg: (_, text) => text, bold: (text) => text };

const CONTROL_CHARACTER = /(?![\n\t])[\p{Cc}\p{Cs}\p{Bidi_Control}]/gu;

/** More than any terminal has columns, so that a huge line costs no more to draw than a long one. */
const LONGEST_LINE = 2000;

/** Removes escape codes, and replaces control characters other than newlines and tabs with U+FFFD. */
export function plain(text: string): string {
  return stripEscapes(text)
    .replace(/\r\n?|[\u2028\u2029]/g, "\n")
    .replace(CONTROL_CHARACTER, "\ufffd");
}

/** Cleans text and collapses it to one line. */
export function oneLine(text: string): string {
  return plain(text.slice(0, LONGEST_LINE)).replace(/\s+/g, " ").trim();
}

/** Cleans text and wraps it to the width. */
export function wrapped(text: string, width: number): string[] {
  return wrapTextWithAnsi(plain(text).replaceAll("\t", "  "), Math.max(width, 2));
}

// The functions below take text that has been cleaned already. It may be coloured.

/** Cuts text to the width, with an ellipsis. */
export function clip(text: string, width: number): string {
  // Pi resets every style before an ellipsis, which would end the background of a card or a selected row.
  return truncateToWidth(text, width, "…").replaceAll("\x1b[0m", text.includes("\x1b") ? "\x1b[22;39m" : "");
}

/** Cuts or pads text to exactly the width. */
export function pad(text: string, width: number): string {
  const clipped = clip(text, width);
  return clipped + " ".repeat(Math.max(width - visibleWidth(clipped), 0));
}

/** Puts one text at each end of a line, cutting the left one if they do not fit. */
export function spread(left: string, right: string, width: number): string {
  return right ? clip(`${pad(left, width - visibleWidth(right) - 2)}  ${right}`, width) : clip(left, width);
}

/** Joins the parts that are not empty. */
export function joined(parts: (string | false | undefined)[], separator = " · "): string {
  return parts.filter(Boolean).join(separator);
}
