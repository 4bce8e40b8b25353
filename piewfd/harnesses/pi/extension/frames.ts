/** The places in a stack trace. Node names an ES module by its URL, and any other file by its path. */

import { dirname, relative } from "node:path";
import { fileURLToPath } from "node:url";

type Frame = { file: string; line: number };

const FRAME = /(?:\(|^\s+at (?:async )?)((?:file:\/\/)?\/.+):(\d+):\d+\)?$/gm;

/** The innermost is first. */
export function framesOf(error: unknown): Frame[] {
  const stack = error instanceof Error ? (error.stack ?? "") : "";
  return [...stack.matchAll(FRAME)].map(([, place = "", line]) => ({
    file: place.startsWith("file:///") ? fileURLToPath(place) : place,
    line: Number(line),
  }));
}

export function isBeside(file: string, extension: string): boolean {
  return file.startsWith(`${dirname(extension)}/`);
}

/** Where an extension slipped, as a sentence's tail. What it threw on purpose speaks for itself. */
export function whereIn(extension: string, error: unknown): string {
  const isSlip = [TypeError, ReferenceError, RangeError, SyntaxError].some((kind) => error instanceof kind);
  if (!isSlip && !Object(error).syscall) return "";
  const own = framesOf(error)
    .filter(({ file }) => isBeside(file, extension))
    .map(({ file, line }) => `${relative(dirname(extension), file)}:${line}`)
    .find((place) => !place.includes("node_modules/"));
  return own ? `, at ${own}` : "";
}
