// Sets of the outcomes that a piece of code has awaited, and the form in which a call reports its set.
//
// A union only points at its two parts, and one that several calls share is reported once, as a numbered group. So the
// cost is linear even when each of a thousand calls follows a thousand others.

import { join, push } from "./intrinsics.js";

/**
 * An outcome, which stands for all that its call depended on too, or the union of two sets. `undefined` is empty.
 * @typedef {object} DependencyNode
 * @property {number} id
 * @property {number} [name] What a call reports it as: its call's number, or the negated number of its group.
 * @property {number} [afterId] For an outcome, the ID of its call's set. A reference would keep the whole run in memory.
 * @property {Dependencies} [left]
 * @property {Dependencies} [right]
 * @property {number} [listing] The last listing that visited it.
 */
/** @typedef {DependencyNode | undefined} Dependencies */

const SEARCH_DEPTH = 3; // A union that this fails to avoid is only redundant.

let nodesMade = 0;
let groupsMade = 0;
let listingsMade = 0;

/** @type {(set: Dependencies, part: DependencyNode, depth: number) => boolean} */
const hasPart = (set, part, depth) =>
  set !== undefined &&
  (set === part ||
    set.afterId === part.id ||
    (depth > 0 && (hasPart(set.right, part, depth - 1) || hasPart(set.left, part, depth - 1))));

/** @type {(left: Dependencies, right: Dependencies) => Dependencies} */
export const union = (left, right) => {
  if (!right || hasPart(left, right, SEARCH_DEPTH)) return left;
  if (!left || hasPart(right, left, SEARCH_DEPTH)) return right;
  return { id: ++nodesMade, left, right };
};

/** Create the set that the outcome of a call gives. @type {(call: number, after: Dependencies) => DependencyNode} */
export const outcomeOf = (call, after) => ({ id: ++nodesMade, name: call, afterId: after?.id });

/**
 * Format a set as members of a call's JSON: `after`, and the new `groups` that it refers to.
 * @param {Dependencies} set
 */
export function dependenciesJson(set) {
  /** @type {string[]} */
  const groups = [];
  const after = listNames(set, (shared) => {
    push(groups, listNames(shared));
    shared.name = -++groupsMade;
    shared.left = shared.right = undefined;
  });
  return `,"after":${after}${groups.length > 0 ? `,"groups":[${join(groups, ",")}]` : ""}`;
}

/**
 * List a set's named parts, as JSON. `nameShared` is called to name each union that an earlier listing has visited.
 * @type {(set: Dependencies, nameShared?: (shared: DependencyNode) => void) => string}
 */
const listNames = (set, nameShared) => {
  const listing = ++listingsMade;
  /** @type {string[]} */
  const names = [];
  const stack = [set];
  for (let height = 1; height > 0; ) {
    const node = stack[--height];
    if (!node || node.listing === listing) continue;
    if (!node.name && node.listing) nameShared?.(node);
    node.listing = listing;
    if (node.name) {
      push(names, `${node.name}`);
    } else {
      stack[height++] = node.right;
      stack[height++] = node.left;
    }
  }
  return `[${join(names, ",")}]`;
};
