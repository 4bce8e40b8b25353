import type { RunResult } from "./protocol.ts";

type State = RunResult["state"];

export function hasEnded(state: State): boolean {
  return state === "completed" || state === "failed" || state === "stopped";
}

/** Nothing happens in such a run unless someone resumes it. */
export function isAtRest(state: State): boolean {
  return hasEnded(state) || state === "budget_exhausted" || state === "interrupted";
}
