/** Small helpers for files, values and model names. */

import { isUtf8 } from "node:buffer";
import { readFile } from "node:fs/promises";
import { type ModelSpec, type ThinkingLevel, WorkflowError } from "pi-extensible-workflows";

export const THINKING_LEVELS = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];
/** How deeply a value from a user or a model may nest. */
export const DEPTH_LIMIT = 200;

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

/** A description of a field's valid values, and the test for them. */
export type Check = [expected: string, isValid: (value: unknown) => boolean];

export function listOf(isValid: Check[1]): Check[1] {
  return (value) => Array.isArray(value) && value.every(isValid);
}

const CONTEXT_SCOPES: unknown[] = ["global", "project", "cwd"];
export const contextScopes: Check = ["a list of global, project and cwd", listOf((it) => CONTEXT_SCOPES.includes(it))];
export const flag: Check = ["true or false", (value) => typeof value === "boolean"];

export function invalidMetadata(message: string): WorkflowError {
  return new WorkflowError("INVALID_METADATA", message);
}

export function nestsDeeperThan(levels: number, value: unknown): boolean {
  if (typeof value !== "object" || value === null) return false;
  return levels === 0 || Object.values(value).some((child) => nestsDeeperThan(levels - 1, child));
}

export function deepFreeze<T>(value: T): T {
  if (typeof value === "object" && value !== null) Object.values(Object.freeze(value)).forEach(deepFreeze);
  return value;
}

/** Split `name:level` in two. A suffix that is not a thinking level is part of the name. */
export function splitThinkingLevel(reference: string): [name: string, level?: string] {
  const level = THINKING_LEVELS.find((each) => reference.endsWith(`:${each}`));
  return level ? [reference.slice(0, -level.length - 1), level] : [reference];
}

/** Split `provider/model` into the object that extensions are given. */
export function modelSpec(name: string, thinking?: string): ModelSpec {
  const [provider = "", ...id] = name.split("/");
  return { provider, model: id.join("/"), thinking: thinking as ThinkingLevel };
}
