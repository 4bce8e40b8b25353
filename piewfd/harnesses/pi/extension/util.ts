/** Reading a file that a person wrote for a model. */

import { isUtf8 } from "node:buffer";
import { readFile } from "node:fs/promises";

/** Less its byte order mark. UTF-16 that has none is valid UTF-8, but for its NULs. */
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

export function isText(value: unknown): value is string {
  return typeof value === "string" && value.trim() !== "";
}

export function deepFreeze<T>(value: T): T {
  if (typeof value === "object" && value !== null) Object.values(Object.freeze(value)).forEach(deepFreeze);
  return value;
}
