// Names the worktree of an agent that asks for one of its own.
//
// The name is part of the agent's identity, so it comes from the prompt, and not from a label or a position.

import { charCodeAt, guarded } from "./intrinsics.js";

const { imul } = Math;

/** @param {string} path That of the call whose body asks, so that no two bodies share a worktree. */
export function makeWorktreeNames(path) {
  /** @type {Map<string, number>} */
  const taken = guarded(new Map());

  return (/** @type {string} */ prompt) => {
    let hash = 0x811c9dc5; // FNV-1a
    for (const text of [path, prompt]) {
      for (let at = 0; at < text.length; at += 1) hash = imul(hash ^ charCodeAt(text, at), 0x01000193);
    }
    const name = `agent-${(hash >>> 0).toString(36)}`;
    const count = (taken.get(name) ?? 0) + 1;
    taken.set(name, count);
    return count === 1 ? name : `${name}-${count}`;
  };
}
