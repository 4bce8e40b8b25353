/** Small helpers for files and values. */

import { isUtf8 } from "node:buffer";
import { readFile } from "node:fs/promises";

/** Read a UTF-8 file without its byte order mark. A NUL is refused, since UTF-16 would otherwise pass as UTF-8. */
export async function readUtf8(file: string): Promise<string> {
  const bytes = await readFile(file);
  if (!isUtf8(bytes) || bytes.includes(0)) throw new Error("it is not UTF-8. Save it as UTF-8");
  return new TextDecoder().decode(bytes);
}

export function isMissingFile(error: unknown): boolean {
  return ["ENOENT", "ENOTDIR"].includes(Object(error).code);
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Whether a value is a string that is not blank. */
export function isText(value: unknown): value is string {
  return typeof value === "string" && value.trim() !== "";
}

export function deepFreeze<T>(value: T): T {
  if (typeof value === "object" && value !== null) Object.values(Object.freeze(value)).forEach(deepFreeze);
  return value;
}
