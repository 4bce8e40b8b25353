/** The selectors that setup hooks add. They are read as `piewfd/settings/selectors.py` reads all others. */

import { homedir } from "node:os";
import { matchesGlob, resolve } from "node:path";

const ANYWHERE = /^(\*$|\*\*$|\*\*\/|builtin:)/;
const RANGE_OR_DOT = /\{-?\w+(\.\.-?\w+){1,2}\}|\./g;

/** All start on, and the last selector that matches decides. */
export function select(candidates: readonly string[], selectors: readonly string[]): string[] {
  return candidates.filter((name) => {
    const last = selectors.findLast((selector) => matches(name, selector.replace(/^!/, "")));
    return !last?.startsWith("!");
  });
}

export function isName(selector: string): boolean {
  return !/^!|[*?[{(]/.test(selector);
}

/** A selector of extensions may be relative. */
export function anchorSelector(selector: string, cwd: string): string {
  const pattern = selector.replace(/^!/, "");
  if (ANYWHERE.test(pattern)) return selector;
  return (pattern === selector ? "" : "!") + resolve(cwd, pattern.replace(/^~(?=\/|$)/, homedir));
}

function matches(name: string, pattern: string): boolean {
  return pattern === "*" || pattern === name || matchesGlob(maskDots(name), maskDots(bracketEscapes(pattern)));
}

/** Node's wildcards pass over hidden folders, and extensions live in `.pi`. */
function maskDots(text: string): string {
  return text.replace(RANGE_OR_DOT, (found) => (found === "." ? "\u2024" : found));
}

/** Node takes a backslash for a slash. */
function bracketEscapes(pattern: string): string {
  return pattern.replace(/\\([*?[\]()])/g, "[$1]");
}
