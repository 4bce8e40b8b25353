/** Tells the daemon that an agent is at work, without any of what it writes. */

import type { Exchange } from "../exchange.ts";

const ACTIVITY_INTERVAL_MS = 250;

/**
 * Return a listener for a session's events. A few times a second, it reports a streaming reply, a tool's output, or
 * Pi's own wait before it retries a request.
 */
export function activityReporter(exchange: Exchange): (event: { type: string; delayMs?: number }) => void {
  let reportedAt = performance.now();
  return ({ type, delayMs }) => {
    if (delayMs) reportFor(delayMs, exchange);
    if (type !== "message_update" && type !== "tool_execution_update") return;
    if (performance.now() - reportedAt < ACTIVITY_INTERVAL_MS) return;
    reportedAt = performance.now();
    exchange.send({ type: "active" });
  };
}

function reportFor(durationMs: number, exchange: Exchange): void {
  const timer = setInterval(() => exchange.send({ type: "active" }), ACTIVITY_INTERVAL_MS);
  setTimeout(() => clearInterval(timer), durationMs);
}
