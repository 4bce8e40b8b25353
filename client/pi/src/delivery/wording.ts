/** What a model is told of a run. It has Pi's tools, so advice names those in the place of `piewfctl`. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { describe } from "../daemon/errors.ts";
import {
  type CallTool,
  type Failure,
  INLINE_LIMIT,
  type News,
  type NextStep,
  type Obstacle,
  type RunResult,
  type Summary,
  type WorktreeSummary,
} from "../protocol.ts";
import type { Fate } from "./aborts.ts";

const BYTES_PER_TOKEN = 4;
const FAILURE_LIMIT = 2048;
const NULLS_TOLD = 3;
const WARNINGS_TOLD = 10;

/** How many bytes the model's context can take and still leave room for a full reply. Unknown usage leaves none. */
export function roomIn(ctx: ExtensionContext): number {
  const usage = ctx.getContextUsage();
  if (typeof usage?.tokens !== "number" || !ctx.model) return 0;
  return (usage.contextWindow - usage.tokens - ctx.model.maxTokens) * BYTES_PER_TOKEN;
}

/** A message that holds a completed run's value as JSON if that fits, and else a descriptor of where it is. */
export function inlineOrDescriptor(result: RunResult, room: number, wrap: (json: string) => string) {
  if ("value" in result && (result.resultBytes ?? 0) <= INLINE_LIMIT) {
    const text = wrap(JSON.stringify(result.value));
    if (Buffer.byteLength(text) <= room) return { inlined: true, text };
  }
  return { inlined: false, text: wrap(JSON.stringify(descriptor(result))) };
}

export function descriptor({ runId, resultPath, resultBytes }: RunResult) {
  return { state: "completed", runId, resultPath, resultBytes, inlined: false };
}

/** The follow-up message for a piece of news. */
export function tell({ run, result, question }: News, room: number): string {
  if (!result) return question ? asking(run, question) : "";
  const { runId } = run;
  if (run.subagent) {
    const how = result.state === "completed" || result.state === "stopped" ? result.state : "failed";
    return `Subagent ${runId} (${run.workflowName}) ${how}. ${call("subagents_inspect", { id: runId })} has more.`;
  }
  const subject = `Workflow ${run.workflowName} (${runId})`;
  if (result.state === "completed") {
    const notes = [...besides(result), ...warned(result.warnings?.slice(0, WARNINGS_TOLD))];
    return inlineOrDescriptor(result, room, (json) => [`${subject} completed: ${json}`, ...notes].join("\n")).text;
  }
  if (result.state === "stopped" || !result.error) return `${subject} was stopped.`;
  const error = describe(advised(result.error)).replace(/\s*\n\s*/g, " ");
  const brief = new TextDecoder().decode(Buffer.from(error).subarray(0, FAILURE_LIMIT), { stream: true });
  if (result.state !== "failed") return `${subject} cannot go on. ${brief}`;
  return [
    `${subject} failed${result.failedAt ? ` at ${result.failedAt.slice(0, 512)}` : ""}. ${brief}`,
    result.diagnostics?.retry.needsEdit
      ? `A plain retry would fail in the same way. Add a corrected script or scriptPath (or rerun, if an answer was at fault) to: ${retryCall(runId)}`
      : `To go on without repeating what is done: ${retryCall(runId)}`,
    `Its files are in ${run.runDirectory}`,
  ].join(" | ");
}

/** What a completed run's value does not tell. */
export function besides({ worktrees = [], nulls }: RunResult): string[] {
  return [
    ...worktrees.filter(({ changed }) => changed).map(changes),
    ...(nulls ? [withTool(nulls.message, nulls.nextStep)] : []),
    ...(nulls?.first ?? [])
      .slice(0, NULLS_TOLD)
      .map(({ title, error }) => `Null for ${title}: ${describe(error).replace(/\s+/g, " ").slice(0, 200)}`),
  ];
}

function changes({ branch, path, snapshot }: WorktreeSummary): string {
  const where = `Changes are on ${branch}, in ${path}`;
  if (!snapshot) return where;
  return (
    `${where} | The branch starts with a snapshot of the user's uncommitted files, which a merge or a push would carry. ` +
    `To take only the run's changes, at the top of the repository: git diff-tree -p --binary ${snapshot.slice(0, 12)} ${branch} | git apply`
  );
}

export function warned(warnings: string[] = []): string[] {
  return warnings.map((warning) => `Warning: ${warning}`);
}

function asking(run: Summary, question: Obstacle): string {
  const { kind, name, prompt, context, choices = [], freeform } = question;
  return [
    `Workflow ${run.workflowName} (${run.runId}) waits at the ${kind === "ask" ? "question" : kind} "${name}": ${prompt}`,
    ...(context == null ? [] : [`Context: ${JSON.stringify(context)}`]),
    ...(choices.length > 0 ? [`Choices: ${JSON.stringify(choices)}${freeform ? ", or any other text" : ""}`] : []),
    `Ask the user unless they have said what to answer, then call ${responding(run.runId, question)}.`,
  ].join("\n");
}

export function responding(runId: string, { kind, name, proposalId }: Obstacle): string {
  const answer = kind === "ask" ? 'text: "…"' : "approved: true or false";
  return call("workflow_respond", { runId, name, proposalId }).replace(/ }\)$/, `, ${answer} })`);
}

/** What an aborted call says of its run. */
export function aborted({ runId, subagent }: Summary, fate: Fate): string {
  const stop = subagent ? call("subagents_stop", { id: runId }) : call("workflow_stop", { runId });
  if (fate === "stopped") return "The call was aborted, which stops the run.";
  if (fate === "kept") return `The call was aborted. The run goes on, and a message will report it. ${stop} ends it.`;
  return (
    `The call was aborted, which pauses the run: ${call("workflow_resume", { runId })} goes on, and ${stop} ends it. ` +
    "If Pi was closing instead, it may have gone on, and then a message will report it."
  );
}

export function lending({ runId, name }: CallTool): string {
  return (
    `The workflow run ${runId.slice(0, 8)} waits to call ${name}. Pi was reloaded or reopened, and lends its tools ` +
    `only to a tool call: ${call("workflow_status", { runId })} lets it go on.`
  );
}

export function retryCall(runId: string): string {
  return call("workflow_retry", { runId, expectedState: "failed" });
}

export function advised({ nextStep, ...failure }: Failure): Failure {
  return { ...failure, message: withTool(failure.message, nextStep) };
}

/** A message that was cut short has lost its command, and still gets the call. */
export function withTool(message: string, step: NextStep | undefined): string {
  if (!step) return message;
  const { command, method, params } = step;
  const tool = method === "wait" || method === "plan" ? "workflow_status" : `workflow_${method}`;
  return (message.endsWith(command) ? message.slice(0, -command.length) : `${message}… `) + call(tool, params);
}

function call(tool: string, args: Record<string, unknown>): string {
  const given = Object.entries(args).filter(([, value]) => value !== undefined);
  return `${tool}({ ${given.map(([key, value]) => `${key}: ${JSON.stringify(value)}`).join(", ")} })`;
}
