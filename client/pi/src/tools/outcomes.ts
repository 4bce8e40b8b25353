/** How a tool call that set a workflow going answers. */

import {
  aborted,
  advised,
  besides,
  descriptor,
  inlineOrDescriptor,
  retryCall,
  roomIn,
  tell,
  warned,
} from "../delivery/wording.ts";
import type { RunResult } from "../protocol.ts";
import { type Followed, follow } from "./follow.ts";
import { type Answer, answer, type Invocation } from "./invocation.ts";

/** `facts` are what the answer says beside the run's state. Without any it is a launch's, which leads with the value. */
export async function workflowOutcome(runId: string, invocation: Invocation, facts?: object): Promise<Answer> {
  const followed = await follow(runId, invocation);
  const { ending, details, warnings } = followed;
  const running = { runId, ...facts, state: "running", warnings };
  switch (ending.kind) {
    case "background":
      return answer(running, details);
    case "detached":
      return answer({ ...running, detached: true }, details);
    case "asked": {
      const detached = { ...running, detached: true };
      const message = tell(ending.news, 0);
      const whole = answer({ ...detached, waitingOn: [{ ...ending.news.question, message }] }, details);
      return { ...whole, content: [JSON.stringify(detached), message].map(said) };
    }
    case "aborted": {
      const error = { code: "CANCELLED", message: aborted(details.run, ending.fate) };
      const state = ending.fate === "kept" ? "running" : ending.fate;
      return { ...answer({ ...running, state, error }, details), isError: true };
    }
    case "rested":
      return ending.result.state === "completed"
        ? success(ending.result, roomIn(invocation.ctx), followed, facts)
        : { ...answer({ ...facts, ...diagnostics(ending.result), warnings }, details), isError: true };
  }
}

function success(result: RunResult, room: number, { details, warnings }: Followed, facts?: object): Answer {
  const { runId, state, value } = result;
  const { inlined, text } = inlineOrDescriptor(result, room, (json) => json);
  const whole = { runId, ...facts, state, value };
  const told = inlined ? whole : { ...facts, ...descriptor(result) };
  const items = facts ? [JSON.stringify(told)] : [text, `Run ID: ${runId}`];
  return {
    content: [...items, ...besides(result), ...warned(warnings)].map(said),
    details: inlined ? { ...details, value } : details,
    structuredContent: { ...whole, ...(warnings && { warnings }) } as Answer["structuredContent"],
  };
}

function diagnostics({ runId, state, error, diagnostics }: RunResult): object {
  if (!diagnostics || state !== "failed") return { runId, state, error: error && advised(error) };
  const retry = { ...diagnostics.retry, action: retryCall(runId) };
  return { ...diagnostics, error: advised(diagnostics.error), retry };
}

function said(text: string) {
  return { type: "text" as const, text };
}
