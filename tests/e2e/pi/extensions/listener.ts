/** Writes each workflow event to `heard.jsonl`. */

import { appendFileSync } from "node:fs";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

const NAMES = [
  "run-started",
  "run-resumed",
  "run-state-changed",
  "run-completed",
  "run-failed",
  "agent-state-changed",
  "phase-changed",
  "checkpoint-state-changed",
  "budget-event",
  "worktree-created",
  "blocked",
];

export default function listener(pi: ExtensionAPI): void {
  for (const name of NAMES) {
    pi.events.on(`workflow:${name}`, (payload) =>
      appendFileSync("../heard.jsonl", `${JSON.stringify([name, payload])}\n`),
    );
  }
}
