/** Applies the selectors that setup hooks add, by the same rules as `piewfd/settings/selectors.py`. */

import { homedir } from "node:os";
import { matchesGlob, resolve } from "node:path";

const ANYWHERE = /^(\*$|\*\*$|\*\*\/|builtin:)/;
const RANGE_OR_DOT = /\{-?\w+(\.\.-?\w+){1,2}\}|\./g;

/** Filter names by glob selectors. Every name starts selected, and the last selector that matches it decides. */
export function select(candidates: readonly string[], selectors: readonly string[]): string[] {
  return candidates.filter((name) => {
    const last = selectors.findLast((selector) => matches(name, selector.replace(/^!/, "")));
    return !last?.startsWith("!");
  });
}

/** Whether a selector is a plain name, with no `!` and no wildcard. */
export function isName(selector: string): boolean {
  return !/^!|[*?[{(]/.test(selector);
}

/** Make a relative selector of extensions absolute. */
export function anchorSelector(selector: string, cwd: string): string {
  const pattern = selector.replace(/^!/, "");
  if (ANYWHERE.test(pattern)) return selector;
  return (pattern === selector ? "" : "!") + resolve(cwd, pattern.replace(/^~(?=\/|$)/, homedir));
}

function matches(name: string, pattern: string): boolean {
  return pattern === "*" || pattern === name || matchesGlob(maskDots(name), maskDots(bracketEscapes(pattern)));
}

/** Replace dots with a look-alike, because Node's wildcards skip hidden folders and extensions live in `.pi`. */
function maskDots(text: string): string {
  return text.replace(RANGE_OR_DOT, (found) => (found === "." ? "\u2024" : found));
}

/** Rewrite an escaped character as `[c]`, because Node treats a backslash as a slash. */
function bracketEscapes(pattern: string): string {
  return pattern.replace(/\\([*?[\]()])/g, "[$1]");
}
