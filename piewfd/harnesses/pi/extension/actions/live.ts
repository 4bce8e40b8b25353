/** The sessions that are at work in this host, for attempt actions. */

import type { PreparedAgentSession, WorkflowAgentSession } from "pi-extensible-workflows";

export type Live = { liveSession: WorkflowAgentSession; prepared: PreparedAgentSession };

const sessions = new Map<string, Live>();

/** Gives the function that withdraws it. */
export function offerLive(runId: string, path: string, live: Live): () => void {
  sessions.set(`${runId}/${path}`, live);
  return () => sessions.delete(`${runId}/${path}`);
}

export function liveOf(runId: string, path: string): Live | undefined {
  return sessions.get(`${runId}/${path}`);
}
