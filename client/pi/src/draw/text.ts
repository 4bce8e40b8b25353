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

/** Cleans text and wraps it to the width. A huge line is cut anywhere, since finding its words would take long. */
export function wrapped(text: string, width: number): string[] {
  const lines = plain(text).replaceAll("\t", "  ").split("\n");
  return lines.flatMap((line) =>
    (line.length > LONGEST_LINE ? hardWrapped : wrapTextWithAnsi)(line, Math.max(width, 2)),
  );
}

/** Makes one line safe to draw without hiding any of it: a hidden character becomes `␛`, `␍` or `<U+202E>`. */
export function revealed(line: string, tab = "    "): string {
  // The two joiners stay, since emoji and some scripts need them.
  return line.replace(/(?!\u200c|\u200d)[\p{Cc}\p{Cs}\p{Cf}\u2028\u2029]/gu, (character) => {
    const code = character.codePointAt(0) ?? 0;
    if (character === "\t") return tab;
    return code < 0x20 ? String.fromCharCode(0x2400 + code) : `<U+${code.toString(16).toUpperCase().padStart(4, "0")}>`;
  });
}

/** Breaks a clean, uncoloured line into rows of at most the width, and keeps every space. */
export function hardWrapped(line: string, width: number): string[] {
  const rows: string[] = [];
  let [start, end, used] = [0, 0, 0];
  for (const character of line) {
    const columns = character < "\x7f" ? 1 : columnsOf(character);
    if (used + columns > width && used > 0) {
      rows.push(line.slice(start, end));
      [start, used] = [end, 0];
    }
    used += columns;
    end += character.length;
  }
  rows.push(line.slice(start));
  return rows;
}

/** Pi measures slowly, and remembers few widths. U+FE0F turns the narrow character before it into a wide emoji. */
const COLUMNS = new Map([["\ufe0f", 1]]);

function columnsOf(character: string): number {
  let columns = COLUMNS.get(character);
  if (columns === undefined) {
    columns = visibleWidth(character);
    COLUMNS.set(character, columns);
  }
  return columns;
}

/** Remembers what `draw` gave for the latest width, since a screen is asked for its lines at each frame. */
export function byWidth<T>(draw: (width: number) => T): (width: number) => T {
  let latest: { width: number; drawn: T } | undefined;
  return (width) => {
    if (latest?.width !== width) latest = { width, drawn: draw(width) };
    return latest.drawn;
  };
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
