/** Follows a run that a tool call has started or continued, and builds the call's result. */

import { WorkflowError } from "../daemon/errors.ts";
import type { WaitResult } from "../delivery/foreground.ts";
import {
  abortMessage,
  freeContextBytes,
  inlineOrReference,
  newsMessage,
  resultNotes,
  resultReference,
  retryCall,
  warningLines,
  withToolAdvice,
} from "../delivery/model-messages.ts";
import { joined } from "../draw/text.ts";
import type { RunResult, Summary } from "../protocol.ts";
import { budgetRaiseGist, unfinishedGist } from "./gists.ts";
import { type Details, type Invocation, jsonResult, type ToolResult } from "./invocation.ts";

/** The most operations in the tree of a tool's result. It is small because the tree is saved in the session. */
const TREE_LIMIT = 40;
const MAX_WARNINGS = 10;

export interface FollowedRun {
  waited: WaitResult | { kind: "background" };
  details: Details & { run: Summary };
  /** The run's warnings, such as for a mistyped option. The result omits the field if there are none. */
  warnings: string[] | undefined;
}

/** Waits for the run if it is in the foreground, and returns why the wait ended and the details to save. */
export function followRun(runId: string, invocation: Invocation): Promise<FollowedRun> {
  invocation.session.scriptTools.provideContext(invocation.ctx, runId);
  return waitIfForeground(runId, invocation).catch((error) => {
    if (!(error instanceof WorkflowError && error.code === "DAEMON_UNAVAILABLE")) throw error;
    const advice = `Do not start it again: the run ${runId} goes on with the daemon, and a message will report it.`;
    throw new WorkflowError({ ...error.failure, message: `${error.failure.message}\n${advice}` });
  });
}

async function waitIfForeground(runId: string, invocation: Invocation): Promise<FollowedRun> {
  const { session, signal, onTree, foreground, isBudgetRaised } = invocation;
  const fetchTree = () => session.call("tree", { runId, limit: TREE_LIMIT });
  let tree = await fetchTree();
  let waited: FollowedRun["waited"] = { kind: "background" };
  if (foreground ?? tree.foreground) {
    onTree(tree);
    waited = await session.foreground.wait(tree.run, signal, (latest) => {
      tree = latest;
      onTree(latest);
    });
    if (waited.kind !== "aborted") tree = await fetchTree();
  }
  const seq = waited.kind === "inactive" ? waited.result.seq : waited.kind === "asked" && waited.news.seq;
  // An aborted call may have returned already, so its news is delivered as a message instead.
  const news = seq && !signal.aborted ? session.inbox.attachToToolResult(runId, seq) : undefined;
  const isInactive = waited.kind === "inactive";
  const warnings = tree.warnings?.slice(0, MAX_WARNINGS);
  const gist = joined(
    [
      isBudgetRaised && budgetRaiseGist(tree),
      !isInactive && unfinishedGist(tree.run, waited),
      ...warningLines(warnings),
    ],
    "\n",
  );
  return { waited, warnings, details: { runId, run: tree.run, tree: isInactive ? tree : undefined, news, gist } };
}

/** Follows a workflow and builds the result, with extra `fields`. Without them, as in a launch, the value leads. */
export async function workflowResult(runId: string, invocation: Invocation, fields?: object): Promise<ToolResult> {
  const followed = await followRun(runId, invocation);
  const { waited, details, warnings } = followed;
  const running = { runId, ...fields, state: "running", warnings };
  switch (waited.kind) {
    case "background":
      return jsonResult(running, details);
    case "detached":
      return jsonResult({ ...running, detached: true }, details);
    case "asked": {
      const detached = { ...running, detached: true };
      const message = newsMessage(waited.news, 0);
      const full = jsonResult({ ...detached, waitingOn: [{ ...waited.news.question, message }] }, details);
      return { ...full, content: [JSON.stringify(detached), message].map(textContent) };
    }
    case "aborted": {
      const error = { code: "CANCELLED", message: abortMessage(details.run, waited.effect) };
      const state = waited.effect === "kept" ? "running" : waited.effect;
      return { ...jsonResult({ ...running, state, error }, details), isError: true };
    }
    case "inactive":
      return waited.result.state === "completed"
        ? completedResult(waited.result, freeContextBytes(invocation.ctx), followed, fields)
        : { ...jsonResult({ ...fields, ...failureReport(waited.result), warnings }, details), isError: true };
  }
}

function completedResult(
  result: RunResult,
  freeBytes: number,
  { details, warnings }: FollowedRun,
  fields?: object,
): ToolResult {
  const { runId, state, value } = result;
  const { inlined, text } = inlineOrReference(result, freeBytes, (json) => json);
  const full = { runId, ...fields, state, value };
  const shown = inlined ? full : { ...fields, ...resultReference(result) };
  const items = fields ? [JSON.stringify(shown)] : [text, `Run ID: ${runId}`];
  return {
    content: [...items, ...resultNotes(result), ...warningLines(warnings)].map(textContent),
    details: inlined ? { ...details, value } : details,
    structuredContent: { ...full, ...(warnings && { warnings }) } as ToolResult["structuredContent"],
  };
}

function failureReport({ runId, state, error, diagnostics }: RunResult): object {
  if (!diagnostics || state !== "failed") return { runId, state, error: error && withToolAdvice(error) };
  const retry = { ...diagnostics.retry, action: retryCall(runId) };
  return { ...diagnostics, error: withToolAdvice(diagnostics.error), retry };
}

function textContent(text: string) {
  return { type: "text" as const, text };
}
