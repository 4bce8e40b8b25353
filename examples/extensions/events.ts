/** Lifecycle events. It runs in your own Pi, and keeps a line in `.pi/runs.log` for each run that ends there. */

import { appendFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import {
  WORKFLOW_RUN_COMPLETED_EVENT,
  WORKFLOW_RUN_FAILED_EVENT,
  type WorkflowEventBase,
  type WorkflowRunCompletedEvent,
  type WorkflowRunFailedEvent,
} from "pi-extensible-workflows";

export default function (pi: ExtensionAPI): void {
  pi.events.on(WORKFLOW_RUN_COMPLETED_EVENT, (payload) => {
    const event = payload as WorkflowRunCompletedEvent;
    note(event, event.resultPath);
  });
  pi.events.on(WORKFLOW_RUN_FAILED_EVENT, (payload) => {
    const event = payload as WorkflowRunFailedEvent;
    note(event, event.error.code);
  });
}

function note({ cwd, workflowName, runId }: WorkflowEventBase, outcome: string): void {
  mkdirSync(join(cwd, ".pi"), { recursive: true });
  appendFileSync(join(cwd, ".pi", "runs.log"), `${workflowName} ${runId} ${outcome}\n`);
}
