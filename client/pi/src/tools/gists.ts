/** What a person is shown of a tool's answer. The model reads the JSON. */

import type { Ending } from "../delivery/foreground.ts";
import { cause, obstacleText } from "../draw/card.ts";
import { budgetText, count, spent } from "../draw/figures.ts";
import { word } from "../draw/look.ts";
import { joined, UNPAINTED } from "../draw/text.ts";
import type { Catalog, Responded, Status, Stopped, Summary, Tree } from "../protocol.ts";

export function ofRun(run: Summary | Status, waitingOn: Status["waitingOn"] = []): string {
  const head = joined([run.workflowName, word(run.state, UNPAINTED), spent(run.usage)], "  ");
  return joined([head, ...waitingOn.map(obstacleText), cause(run)], "\n");
}

export function ofSubagents(runs: Summary[]): string {
  return runs.map((run) => `${run.runId.slice(0, 8)}  ${ofRun({ ...run, error: undefined })}`).join("\n") || "None.";
}

/** Of a run that the call has not seen to its rest. The widget has it from here on. */
export function ofLeaving({ runId, subagent }: Summary, ending: Ending | { kind: "background" }): string {
  const [id, command] = [runId.slice(0, 8), subagent ? "/subagents" : "/workflow"];
  if (ending.kind !== "aborted") return `In the background as ${id}. ${command} controls it.`;
  if (ending.fate === "stopped") return `Aborted, which stops ${id}. ${command} can retry it.`;
  return `Aborted. That ${ending.fate === "kept" ? "did not stop" : "pauses"} ${id}, which ${command} controls.`;
}

export function ofRaise({ budget }: Tree): string {
  return `A larger budget was approved: ${budgetText(budget)}.`;
}

export function ofStop({ stopped, state, message }: Stopped): string {
  return message ?? (stopped ? "Stopped." : `It had already ${state}.`);
}

export function ofAnswer({ approved }: Responded, text: string | undefined): string {
  return approved === null ? `Answered: ${text}` : approved ? "Approved." : "Rejected.";
}

export function ofCatalog({ functions, scripts = [], roles = [], modelAliasEntries }: Catalog): string {
  const lists = { function: functions, "saved script": scripts, role: roles, "model alias": modelAliasEntries };
  return Object.entries(lists)
    .filter(([, entries]) => entries.length > 0)
    .map(([noun, entries]) => `${count(entries.length, noun)}: ${entries.map(({ name }) => name).join(", ")}`)
    .join("\n");
}

export function ofEntry(entry: { name: string; description?: string; provenance?: string }): string {
  return entry.description ?? (entry.provenance ? `A model alias, from ${entry.provenance}` : entry.name);
}
