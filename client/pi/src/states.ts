/** Predicates on the states of runs and operations. */

import { type Blocker, ENDED, INACTIVE, type Node, type RunResult, type Summary } from "./protocol.ts";

/** Whether the run or operation has finished for good: completed, failed, stopped or cancelled. */
export function hasEnded(state: Summary["state"] | Node["state"] | RunResult["state"]): boolean {
  return ENDED.includes(state) || state === "cancelled";
}

export function isAnswerable({ kind }: Blocker): boolean {
  return ["checkpoint", "ask", "proposal"].includes(kind);
}

/** Whether the run will do nothing more unless someone resumes or retries it. */
export function isInactive(state: Summary["state"]): boolean {
  return INACTIVE.includes(state);
}
