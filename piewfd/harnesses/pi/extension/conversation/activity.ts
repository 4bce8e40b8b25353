/** Tells the daemon that an agent is at work, without any of what it writes. */

import type { Exchange } from "../exchange.ts";

const ACTIVITY_INTERVAL_MS = 250;

/** Return a listener for a session's events, which reports a streaming reply or a tool's output a few times a second. */
export function activityReporter(exchange: Exchange): (event: { type: string }) => void {
  let reportedAt = performance.now();
  return ({ type }) => {
    if (type !== "message_update" && type !== "tool_execution_update") return;
    if (performance.now() - reportedAt < ACTIVITY_INTERVAL_MS) return;
    reportedAt = performance.now();
    exchange.send({ type: "active" });
  };
}
