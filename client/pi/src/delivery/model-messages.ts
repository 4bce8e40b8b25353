/** Builds the messages that the model reads about a run. Advice names Pi's tools instead of `piewfctl` commands. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { describe } from "../daemon/errors.ts";
import { toLand } from "../draw/worktrees.ts";
import {
  type Blocker,
  type CallTool,
  type Failure,
  INLINE_LIMIT,
  type RunNotice,
  type RunResult,
  type Summary,
} from "../protocol.ts";

const BYTES_PER_TOKEN = 4;
const MAX_ERROR_BYTES = 2048;
const MAX_NULLS = 3;
const MAX_WORKTREES = 20;
export const MAX_WARNINGS = 10;

/** Returns how many bytes fit in the model's context beside a full reply, or 0 if the usage is unknown. */
export function freeContextBytes(ctx: ExtensionContext): number {
  const usage = ctx.getContextUsage();
  if (typeof usage?.tokens !== "number" || !ctx.model) return 0;
  return (usage.contextWindow - usage.tokens - ctx.model.maxTokens) * BYTES_PER_TOKEN;
}

/** Passes `wrap` the run's value as JSON if the result fits in `freeBytes`, or else a reference to its file. */
export function inlineOrReference(result: RunResult, freeBytes: number, wrap = (json: string) => json) {
  if ("value" in result && (result.resultBytes ?? 0) <= INLINE_LIMIT) {
    const text = wrap(JSON.stringify(result.value));
    if (Buffer.byteLength(text) <= freeBytes) return { inlined: true, text };
  }
  return { inlined: false, text: wrap(JSON.stringify(resultReference(result))) };
}

/** Describes where a completed run's value is stored, for a value that is too large to inline. */
export function resultReference({ runId, resultPath, resultBytes }: RunResult) {
  return { state: "completed", runId, resultPath, resultBytes, inlined: false };
}

/** Builds the follow-up message that reports a run's result or question. */
export function noticeMessage({ run, result, question }: RunNotice, freeBytes: number): string {
  if (!result) return question ? questionMessage(run, question) : "";
  const { runId } = run;
  if (run.subagent) {
    const state = result.state === "completed" || result.state === "stopped" ? result.state : "failed";
    const more = formatCall("subagents_inspect", { id: runId });
    return [`Subagent ${runId} (${run.workflowName}) ${state}. ${more} has more.`, ...worktreeNotes(result)].join("\n");
  }
  const subject = `Workflow ${run.workflowName} (${runId})`;
  if (result.state === "completed") {
    const notes = [...resultNotes(result), ...warningLines(result.warnings?.slice(0, MAX_WARNINGS))];
    return inlineOrReference(result, freeBytes, (json) => [`${subject} completed: ${json}`, ...notes].join("\n")).text;
  }
  if (result.state === "stopped" || !result.error) return `${subject} was stopped.`;
  const error = describe(withToolAdvice(result.error)).replace(/\s*\n\s*/g, " ");
  const brief = new TextDecoder().decode(Buffer.from(error).subarray(0, MAX_ERROR_BYTES), { stream: true });
  if (result.state !== "failed") return `${subject} cannot go on. ${brief}`;
  if (isRefusedLanding(result)) return `${subject} failed. ${brief} | ${landAgainAdvice(runId)}`;
  return [
    `${subject} failed${result.failedAt ? ` at ${result.failedAt.slice(0, 512)}` : ""}. ${brief}`,
    result.diagnostics?.retry.needsEdit
      ? `A plain retry would fail in the same way. Add a corrected script or scriptPath (or rerun, if a wrong result caused it) to: ${retryCall(runId)}`
      : `To go on without repeating what is done: ${retryCall(runId)}`,
    `Its files are in ${run.runDirectory}`,
  ].join(" | ");
}

/** Lists what a completed run's value does not show: its changed worktrees, and the calls that returned null. */
export function resultNotes(result: RunResult): string[] {
  const { nulls } = result;
  return [
    ...worktreeNotes(result),
    ...(nulls ? [messageWithToolCall(nulls)] : []),
    ...(nulls?.first ?? [])
      .slice(0, MAX_NULLS)
      .map(({ title, error }) => `Null for ${title}: ${describe(error).replace(/\s+/g, " ").slice(0, 200)}`),
  ];
}

/** Says what has become of each changed worktree, and how to land those that wait. */
export function worktreeNotes({ runId, worktrees = [] }: RunResult): string[] {
  const waiting = toLand(worktrees);
  const shown = [...waiting, ...worktrees.filter(({ landed }) => landed)];
  const notes = shown
    .slice(0, MAX_WORKTREES)
    .map(
      ({ name, path, dropped, text }) => `Worktree ${JSON.stringify(name)}${dropped ? "" : `, in ${path}`}: ${text}.`,
    );
  if (shown.length > notes.length) notes.push(`${shown.length - notes.length} more worktrees are in workflow_status.`);
  if (!waiting.length) return notes;
  const [diff, land] = [formatCall("workflow_diff", { runId }), formatCall("workflow_land", { runId, check: "…" })];
  return [...notes, `${diff} shows the changes. If the user wants them, use ${land}, never git merge.`];
}

export function warningLines(warnings: string[] = []): string[] {
  return warnings.map((warning) => `Warning: ${warning}`);
}

function questionMessage(run: Summary, question: Blocker): string {
  const { kind, name, prompt, context, contextCut, worktree, choices = [], freeform } = question;
  return [
    `Workflow ${run.workflowName} (${run.runId}) waits at the ${kind === "ask" ? "question" : kind} "${name}": ${prompt}`,
    ...(context == null
      ? []
      : [`Context${contextCut ? " (its start; /workflow shows the user all)" : ""}: ${JSON.stringify(context)}`]),
    ...(worktree ? [`Its changes so far: ${formatCall("workflow_diff", { runId: run.runId, worktree })}`] : []),
    ...(choices.length > 0 ? [`Choices: ${JSON.stringify(choices)}${freeform ? ", or any other text" : ""}`] : []),
    `Ask the user unless they have said what to answer, then call ${respondCall(run.runId, question)}.`,
  ].join("\n");
}

/** Formats the `workflow_respond` call that answers a checkpoint, question or budget proposal. */
export function respondCall(runId: string, { kind, name, proposalId }: Blocker): string {
  const answer = kind === "ask" ? 'text: "…"' : "approved: true or false";
  return formatCall("workflow_respond", { runId, name, proposalId }).replace(/ }\)$/, `, ${answer} })`);
}

export type AbortEffect = "stopped" | "paused" | "kept";

/** Explains what an aborted tool call did to its run. */
export function abortMessage({ runId, subagent }: Summary, effect: AbortEffect): string {
  const stop = subagent ? formatCall("subagents_stop", { id: runId }) : formatCall("workflow_stop", { runId });
  if (effect === "stopped") return "The call was aborted, which stops the run.";
  if (effect === "kept") return `The call was aborted. The run goes on, and a message will report it. ${stop} ends it.`;
  return (
    `The call was aborted, which pauses the run: ${formatCall("workflow_resume", { runId })} resumes it, and ${stop} ends it. ` +
    "If the abort came from Pi closing, the run may have continued, and a message will report its result."
  );
}

/** Asks the model to make a tool call, without which a script cannot call Pi's tools. */
export function toolAccessMessage({ runId, name }: CallTool): string {
  return (
    `The workflow run ${runId.slice(0, 8)} waits to call ${name}. Pi was reloaded or reopened, and runs tools for a script ` +
    `only after a tool call: ${formatCall("workflow_status", { runId })} lets it go on.`
  );
}

/** Whether a landing ended with worktrees that did not land. Retrying it is not the way to try those again. */
export function isRefusedLanding({ error }: RunResult): boolean {
  return error?.code === "LAND_FAILED";
}

export function landAgainAdvice(runId: string): string {
  const land = formatCall("workflow_land", { runId, worktrees: ["…"], check: "…" });
  return `Tell the user. To try again, use ${land}, which also takes resolve, and not piewfctl.`;
}

export function retryCall(runId: string): string {
  return formatCall("workflow_retry", { runId, expectedState: "failed" });
}

/** Returns the failure with its suggested `piewfctl` command replaced by the equivalent tool call. */
export function withToolAdvice(failure: Failure): Failure {
  const { nextStep, beforeCommand, ...rest } = failure;
  return { ...rest, message: messageWithToolCall(failure) };
}

/** Returns a message that ends with the tool call for its next step, in place of the `piewfctl` command. */
export function messageWithToolCall(advised: Pick<Failure, "message" | "beforeCommand" | "nextStep">): string {
  if (!advised.nextStep || !advised.beforeCommand) return advised.message;
  const { method, params } = advised.nextStep;
  const tool = method === "wait" || method === "plan" ? "workflow_status" : `workflow_${method}`;
  return advised.beforeCommand + formatCall(tool, params);
}

export function formatCall(tool: string, args: Record<string, unknown>): string {
  const entries = Object.entries(args).filter(([, value]) => value !== undefined);
  return `${tool}({ ${entries.map(([key, value]) => `${key}: ${JSON.stringify(value)}`).join(", ")} })`;
}
