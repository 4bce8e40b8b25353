/** Tells the daemon that an agent is at work, and which calls it repeats, without any of their content. */

import { createHash } from "node:crypto";
import type { Exchange } from "../exchange.ts";
import { isObject } from "../util.ts";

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

/** Return a short hash that is equal for equal calls, whatever the order of their keys. */
export function callDigest(tool: string, args: unknown): string {
  const sortKeys = (_key: string, value: unknown) =>
    isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  return createHash("sha256")
    .update(JSON.stringify([tool, args], sortKeys))
    .digest("hex")
    .slice(0, 10);
}
