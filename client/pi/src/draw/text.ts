/** Users' text stays text. Whatever a script, a model or a command wrote passes through here before it is drawn. */

import type { Theme } from "@earendil-works/pi-coding-agent";
import { truncateToWidth, visibleWidth, wrapTextWithAnsi } from "@earendil-works/pi-tui";

export type Paint = Pick<Theme, "fg" | "bold">;

export const UNPAINTED: Paint = { fg: (_, text) => text, bold: (text) => text };

// biome-ignore-start lint/suspicious/noControlCharactersInRegex: they are what is looked for
const CONTROL_STRING = /(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])\P{Cc}*(?:\x07|\x1b\\|\x9c)/gu;
const CONTROL_SEQUENCE = /(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[()][0-~]/g;
// biome-ignore-end lint/suspicious/noControlCharactersInRegex: they are what is looked for
const CONTROL_CHARACTER = /(?![\n\t])[\p{Cc}\p{Cs}\p{Bidi_Control}]/gu;

/** More than any terminal has columns, so that a huge line costs no more to draw than a long one. */
const LONGEST_LINE = 2000;

/** Keeps lines and tabs. Whole escape codes go, so that coloured output reads well; any other control leaves a mark. */
export function plain(text: string): string {
  return text
    .replace(CONTROL_STRING, "")
    .replace(CONTROL_SEQUENCE, "")
    .replace(/\r\n?|[\u2028\u2029]/g, "\n")
    .replace(CONTROL_CHARACTER, "\ufffd");
}

export function oneLine(text: string): string {
  return plain(text.slice(0, LONGEST_LINE)).replace(/\s+/g, " ").trim();
}

export function wrapped(text: string, width: number): string[] {
  return wrapTextWithAnsi(plain(text).replaceAll("\t", "  "), Math.max(width, 2));
}

// The rest take text that is safe already, and may be painted.

export function clip(text: string, width: number): string {
  // Pi resets every style before an ellipsis, which would end the background of a card or a selected row.
  return truncateToWidth(text, width, "…").replaceAll("\x1b[0m", text.includes("\x1b") ? "\x1b[22;39m" : "");
}

export function pad(text: string, width: number): string {
  const clipped = clip(text, width);
  return clipped + " ".repeat(Math.max(width - visibleWidth(clipped), 0));
}

/** One at each end of a line. The left gives way. */
export function spread(left: string, right: string, width: number): string {
  return right ? clip(`${pad(left, width - visibleWidth(right) - 2)}  ${right}`, width) : clip(left, width);
}

export function joined(parts: (string | false | undefined)[], separator = " · "): string {
  return parts.filter(Boolean).join(separator);
}
