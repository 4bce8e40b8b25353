// An array's item has no name, so it is known by its first call. Its later calls carry a mark of that one, which keeps
// them from trading results with their equals in other items when a retry changes the order.
//
// Marks are part of stored identities, so their recipe must never change.

import { charCodeAt } from "./intrinsics.js";

/** @typedef {{mark: string, opening?: string, isOpen?: boolean}} Line */

const { imul } = Math;

/** FNV-1a. @param {string[]} texts */
export function fingerprint(...texts) {
  let hash = 0x811c9dc5;
  for (const text of texts) {
    for (let at = 0; at < text.length; at += 1) hash = imul(hash ^ charCodeAt(text, at), 0x01000193);
  }
  return (hash >>> 0).toString(36);
}

/** Most items make one call, so its text is read only if there is a second. @param {Line | undefined} line */
export function markOf(line) {
  if (line?.opening !== undefined) {
    line.mark = fingerprint(line.mark, line.opening);
    line.opening = undefined;
  }
  return line?.mark ?? "";
}

/** @type {(line: Line | undefined, subject: string) => string} */
export const markCall = (line, subject) => {
  const mark = markOf(line);
  if (line && !line.isOpen) {
    line.isOpen = true;
    line.opening = subject;
  }
  return mark;
};
