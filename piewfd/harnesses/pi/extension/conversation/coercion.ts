/** The conversions of a rejected result that lose nothing. */

import { isObject } from "../util.ts";

/** The keys and indexes that lead to a part of a value. */
type Place = (string | number)[];

const FENCED = /^```(?:json)?(.*)```$/is;
/** Text that may hold several items: it begins as a list in JSON may, or has a fence, quoted items or a second line. */
const LIKE_A_LIST = /^[`']*(["[]|\{.*\[)|```|\[\s*["']|\n/;

/**
 * Parse a list or an object that was sent as JSON text, even in a Markdown fence or encoded again. Return undefined if
 * it is not one, or would lose digits.
 */
export function parseContainer(text: unknown): object | undefined {
  if (typeof text !== "string") return undefined;
  try {
    const parsed = JSON.parse(text.trim().replace(FENCED, "$1"), (_key, value) => {
      if (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) throw new RangeError("Inexact.");
      return value;
    });
    return Array.isArray(parsed) || isObject(parsed) ? parsed : parseContainer(parsed);
  } catch {
    return undefined;
  }
}

/** Return a copy of a value with the JSON text at those places parsed, wherever it can be. */
export function parseAt(value: unknown, places: Place[]): unknown {
  const root = [structuredClone(value)];
  for (const place of places) {
    const holder = [0, ...place].slice(0, -1).reduce<object>((part, key) => Object(Reflect.get(part, key)), root);
    const key = place.at(-1) ?? 0;
    const parsed = parseContainer(Reflect.get(holder, key));
    if (parsed) Reflect.set(holder, key, parsed);
  }
  return root[0];
}

/** Whether `coerced` means the same as `sent`. Pi's coercion may not: it turns null into 0, and 3.7 into 3. */
export function isLosslessCoercion(coerced: unknown, sent: unknown): boolean {
  if (Array.isArray(coerced)) {
    if (!Array.isArray(sent)) return isLoneItem(sent) && isLosslessCoercion(coerced, [sent]);
    return coerced.length === sent.length && coerced.every((item, index) => isLosslessCoercion(item, sent[index]));
  }
  if (isObject(coerced) && isObject(sent)) {
    // Models write null for an optional property that they mean to leave out.
    const kept = Object.keys(sent).filter((key) => sent[key] !== null || Object.hasOwn(coerced, key));
    return (
      kept.length === Object.keys(coerced).length && kept.every((key) => isLosslessCoercion(coerced[key], sent[key]))
    );
  }
  if (coerced === sent) return true;
  if (typeof sent === "string") return sent === JSON.stringify(coerced);
  // Any other number may have lost digits when it was parsed, as version 3.10 does.
  return (typeof sent === "boolean" || Number.isSafeInteger(sent)) && coerced === String(sent);
}

/** Whether a value can stand for a list of one item, as null, blank text and a list sent as text cannot. */
function isLoneItem(sent: unknown): boolean {
  return typeof sent === "string" ? sent.trim() !== "" && !LIKE_A_LIST.test(sent.trim()) : sent !== null;
}
