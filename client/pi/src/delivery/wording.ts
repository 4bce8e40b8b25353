/** What a model is told of a run. It has Pi's tools, so advice names those in the place of `piewfctl`. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { describe } from "../daemon/errors.ts";
import { type Failure, INLINE_LIMIT, type News, type Obstacle, type RunResult, type Summary } from "../protocol.ts";

const BYTES_PER_TOKEN = 4;
const FAILURE_LIMIT = 2048;

const SHELL_WORD = String.raw`(?:'[^']*'|"'"|[\w@%+=:,./-])+`;
const RERUN = new RegExp(` --rerun (${SHELL_WORD})`, "g");
const COMMAND = new RegExp(
  `\`?piewfctl (retry|resume|stop|wait|status) ([0-9a-f]{8})((?: --(?:rerun|budget) ${SHELL_WORD}| --plan)*)\`?`,
  "g",
);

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
    return inlineOrDescriptor(result, room, (json) => [`${subject} completed: ${json}`, ...changes(result)].join("\n"))
      .text;
  }
  if (result.state === "stopped" || !result.error) return `${subject} was stopped.`;
  const error = describe(advised(result.error)).replace(/\s*\n\s*/g, " ");
  const brief = new TextDecoder().decode(Buffer.from(error).subarray(0, FAILURE_LIMIT), { stream: true });
  if (result.state !== "failed") return `${subject} cannot go on. ${brief}`;
  return [
    `${subject} failed${result.failedAt ? ` at ${result.failedAt.slice(0, 512)}` : ""}. ${brief}`,
    `To go on without repeating what is done: ${retryCall(runId)}`,
    `Its files are in ${run.runDirectory}`,
  ].join(" | ");
}

export function changes({ worktrees = [] }: RunResult): string[] {
  return worktrees.flatMap(({ changed, branch, path }) => (changed ? [`Changes are on ${branch}, in ${path}`] : []));
}

function asking(run: Summary, question: Obstacle): string {
  const { kind, name, prompt, context, choices = [] } = question;
  return [
    `Workflow ${run.workflowName} (${run.runId}) waits at the ${kind === "ask" ? "question" : kind} "${name}": ${prompt}`,
    ...(context == null ? [] : [`Context: ${JSON.stringify(context)}`]),
    ...(choices.length > 0 ? [`Choices: ${JSON.stringify(choices)}`] : []),
    `Ask the user unless they have said what to answer, then call ${responding(run.runId, question)}.`,
  ].join("\n");
}

export function responding(runId: string, { kind, name, proposalId }: Obstacle): string {
  const answer = kind === "ask" ? 'text: "…"' : "approved: true or false";
  return call("workflow_respond", { runId, name, proposalId }).replace(/ }\)$/, `, ${answer} })`);
}

export function retryCall(runId: string): string {
  return call("workflow_retry", { runId, expectedState: "failed" });
}

export function advised(failure: Failure): Failure {
  // Only a person may retry a run that did not fail.
  if (/^The run (is completed|is stopped|was stopped)/.test(failure.message)) return failure;
  return { ...failure, message: withTools(failure.message) };
}

export function withTools(advice: string): string {
  return advice
    .replace("With --budget,", "In `budget`,")
    .replace("Give --script or --rerun", "Give `script` or `rerun`")
    .replace(COMMAND, (_, command: string, runId: string, flags: string) => {
      if (command === "wait" || command === "status" || flags === " --plan") return call("workflow_status", { runId });
      const rerun = [...flags.matchAll(RERUN)].map(([, word = ""]) => unquoted(word));
      const budget = flags.startsWith(" --budget ") ? unquoted(flags.slice(" --budget ".length)) : undefined;
      const asked = call(`workflow_${command}`, { runId, rerun: rerun.length > 0 ? rerun : undefined });
      return budget ? asked.replace(/ }\)$/, () => `, budget: ${budget === "JSON" ? "{…}" : budget} })`) : asked;
    });
}

function unquoted(word: string): string {
  return word.replace(/'([^']*)'|"(')"/g, "$1$2");
}

function call(tool: string, args: Record<string, unknown>): string {
  const given = Object.entries(args).filter(([, value]) => value !== undefined);
  return `${tool}({ ${given.map(([key, value]) => `${key}: ${JSON.stringify(value)}`).join(", ")} })`;
}
