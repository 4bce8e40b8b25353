/** Builds gists: the short summaries of tool results that the user sees. The model reads the JSON instead. */

import type { WaitResult } from "../delivery/foreground.ts";
import { cause, obstacleText } from "../draw/card.ts";
import { budgetText, count, spent } from "../draw/figures.ts";
import { word } from "../draw/look.ts";
import { joined, UNPAINTED } from "../draw/text.ts";
import type { Catalog, Responded, Status, Stopped, Summary, Tree } from "../protocol.ts";

export function runGist(run: Summary | Status, waitingOn: Status["waitingOn"] = []): string {
  const head = joined([run.workflowName, word(run.state, UNPAINTED), spent(run.usage)], "  ");
  return joined([head, ...waitingOn.map(obstacleText), cause(run)], "\n");
}

export function subagentsGist(runs: Summary[]): string {
  return runs.map((run) => `${run.runId.slice(0, 8)}  ${runGist({ ...run, error: undefined })}`).join("\n") || "None.";
}

/** Describes a run that was still active when its tool call returned. The widget shows it from then on. */
export function unfinishedGist({ runId, subagent }: Summary, waited: WaitResult | { kind: "background" }): string {
  const [id, command] = [runId.slice(0, 8), subagent ? "/subagents" : "/workflow"];
  if (waited.kind !== "aborted") return `In the background as ${id}. ${command} controls it.`;
  if (waited.effect === "stopped") return `Aborted, which stops ${id}. ${command} can retry it.`;
  return `Aborted. That ${waited.effect === "kept" ? "did not stop" : "pauses"} ${id}, which ${command} controls.`;
}

export function budgetRaiseGist({ budget }: Tree): string {
  return `A larger budget was approved: ${budgetText(budget)}.`;
}

export function stopGist({ stopped, state, message }: Stopped): string {
  return message ?? (stopped ? "Stopped." : `It had already ${state}.`);
}

export function answerGist({ approved }: Responded, text: string | undefined): string {
  return approved === null ? `Answered: ${text}` : approved ? "Approved." : "Rejected.";
}

export function catalogGist({ functions, scripts = [], roles = [], modelAliasEntries }: Catalog): string {
  const lists = { function: functions, "saved script": scripts, role: roles, "model alias": modelAliasEntries };
  return Object.entries(lists)
    .filter(([, entries]) => entries.length > 0)
    .map(([noun, entries]) => `${count(entries.length, noun)}: ${entries.map(({ name }) => name).join(", ")}`)
    .join("\n");
}

export function catalogEntryGist(entry: { name: string; description?: string; provenance?: string }): string {
  return entry.description ?? (entry.provenance ? `A model alias, from ${entry.provenance}` : entry.name);
}
