import { AT_REST, ENDED, type Node, type Obstacle, type RunResult, type Summary } from "./protocol.ts";

/** Of a run, or of one of its operations. */
export type State = Summary["state"] | Node["state"];

export function hasEnded(state: State | RunResult["state"]): boolean {
  return ENDED.includes(state) || state === "cancelled";
}

export function isAnswerable({ kind }: Obstacle): boolean {
  return ["checkpoint", "ask", "proposal"].includes(kind);
}

/** Nothing happens in such a run unless someone resumes it. */
export function isAtRest(state: Summary["state"]): boolean {
  return AT_REST.includes(state);
}
