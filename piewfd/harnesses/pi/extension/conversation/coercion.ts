/** Pi coerces a tool's arguments at any price: null to 0 or "null", 3.7 to 3. A result must stay what the model meant. */

import { isObject } from "./schema.ts";

/** Whether `coerced` says all that `sent` does, and nothing more. */
export function isFaithful(coerced: unknown, sent: unknown): boolean {
  if (Array.isArray(coerced)) {
    if (!Array.isArray(sent)) return isLoneItem(sent) && isFaithful(coerced, [sent]);
    return coerced.length === sent.length && coerced.every((item, index) => isFaithful(item, sent[index]));
  }
  if (isObject(coerced) && isObject(sent)) {
    // Models write null for an optional property that they mean to leave out.
    const kept = Object.keys(sent).filter((key) => sent[key] !== null || Object.hasOwn(coerced, key));
    return kept.length === Object.keys(coerced).length && kept.every((key) => isFaithful(coerced[key], sent[key]));
  }
  if (coerced === sent) return true;
  if (typeof sent === "string") return sent === JSON.stringify(coerced);
  // Any other number may have lost digits when it was parsed, as version 3.10 does.
  return (typeof sent === "boolean" || Number.isSafeInteger(sent)) && coerced === String(sent);
}

/** Null and blank text stand for no items, and a list that was sent as text for several. */
function isLoneItem(sent: unknown): boolean {
  return typeof sent === "string" ? /^\s*[^\s[]/.test(sent) : sent !== null;
}
