/** Builds the results of tool calls. A call that starts or continues a run follows that run first. */

import type { AgentToolResult, ExtensionToolContext } from "@earendil-works/pi-coding-agent";
import type { Static, TObject } from "typebox";
import { WorkflowError } from "../daemon/errors.ts";
import type { WaitResult } from "../delivery/foreground.ts";
import {
  abortMessage,
  freeContextBytes,
  inlineOrReference,
  isRefusedLanding,
  landAgainAdvice,
  MAX_WARNINGS,
  noticeMessage,
  resultNotes,
  resultReference,
  retryCall,
  warningLines,
  withToolAdvice,
} from "../delivery/model-messages.ts";
import { word } from "../draw/appearance.ts";
import { blockerText, cause } from "../draw/card.ts";
import type { Details } from "../draw/conversation.ts";
import { budgetText, count, spent } from "../draw/figures.ts";
import { joined, NO_COLOR } from "../draw/text.ts";
import type { LiveSession } from "../live-session.ts";
import type { Blocker, Catalog, RunResult, Status, Summary, Tree } from "../protocol.ts";
import type { TOOLS, ToolName } from "./declarations.ts";

export type ToolResult = AgentToolResult<Details>;

export interface Invocation {
  session: LiveSession;
  ctx: ExtensionToolContext;
  signal: AbortSignal;
  onTree(tree: Tree): void;
  /** Overrides the run's own mode. */
  foreground?: boolean;
  /** Whether the run continues because a larger budget has just been approved. */
  isBudgetRaised?: boolean;
}

/** A handler for each declared tool whose name matches `Names`. */
export type Handlers<Names extends string> = {
  [Name in Extract<ToolName, Names>]: (
    params: Static<TObject<(typeof TOOLS)[Name]["parameters"]>>,
    invocation: Invocation,
  ) => Promise<ToolResult>;
};

export function jsonResult(value: object, details: Details = {}): ToolResult {
  const text = JSON.stringify(value);
  return { content: [{ type: "text", text }], details, structuredContent: JSON.parse(text) };
}

const MAX_UNABRIDGED = 16 * 1024;
const MAX_ITEMS = 20;
const MAX_TEXT = 500;

/**
 * Builds a JSON result whose text, if large, has its lists and strings shortened to spare the model's context. A script
 * in codemode still gets the full value. `ranked` returns the value with the most important items first.
 */
export function abridgedResult(value: object, details: Details, ranked: () => object = () => value): ToolResult {
  const full = jsonResult(value, details);
  if (JSON.stringify(value).length <= MAX_UNABRIDGED) return full;
  return { ...full, content: [{ type: "text", text: JSON.stringify(ranked(), (_, each) => shorten(each)) }] };
}

function shorten(value: unknown): unknown {
  if (Array.isArray(value) && value.length > MAX_ITEMS) {
    return [...value.slice(0, MAX_ITEMS), `… ${value.length - MAX_ITEMS} more`];
  }
  if (typeof value !== "string" || value.length <= MAX_TEXT) return value;
  return `${value.slice(0, MAX_TEXT / 2)} … ${value.slice(-MAX_TEXT / 2)}`.toWellFormed(); // Advice is at the end.
}

/** The most operations in the tree of a tool's result. It is small because the tree is saved in the session. */
const TREE_LIMIT = 40;

interface FollowedRun {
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
  const seq = waited.kind === "inactive" ? waited.result.seq : waited.kind === "asked" && waited.notice.seq;
  // An aborted call may have returned already, so its notice is delivered as a message instead.
  const news = seq && !signal.aborted ? session.inbox.attachToToolResult(runId, seq) : undefined;
  const isInactive = waited.kind === "inactive";
  const warnings = tree.warnings?.slice(0, MAX_WARNINGS);
  const raise = isBudgetRaised && `A larger budget was approved: ${budgetText(tree.budget)}.`;
  const gist = joined([raise, !isInactive && unfinishedGist(tree.run, waited), ...warningLines(warnings)], "\n");
  return { waited, warnings, details: { runId, run: tree.run, tree: isInactive ? tree : undefined, news, gist } };
}

/** Follows a workflow and builds the result, with any extra `fields`. With none, a run's value is the first text. */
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
      const message = noticeMessage(waited.notice, 0);
      const full = jsonResult({ ...detached, waitingOn: [blockerForModel(waited.notice.question, message)] }, details);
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

function completedResult(result: RunResult, freeBytes: number, followed: FollowedRun, fields?: object): ToolResult {
  const { details, warnings } = followed;
  const { runId, state, value } = result;
  const { inlined, text } = inlineOrReference(result, freeBytes);
  const full = { runId, ...fields, state, value };
  const shown = inlined ? full : { ...fields, ...resultReference(result) };
  const items = fields ? [JSON.stringify(shown)] : [text, `Run ID: ${runId}`];
  return {
    content: [...items, ...resultNotes(result), ...warningLines(warnings)].map(textContent),
    details: inlined ? { ...details, value } : details,
    structuredContent: { ...full, ...(warnings && { warnings }) } as ToolResult["structuredContent"],
  };
}

/** Replaces a blocker's message, and removes its `piewfctl` commands, since the model must use tools instead. */
export function blockerForModel(blocker: Blocker | undefined, message: string) {
  return {
    ...blocker,
    message,
    beforeCommand: undefined,
    command: undefined,
    nextStep: undefined,
  };
}

function failureReport(result: RunResult): object {
  const { runId, state, error, diagnostics } = result;
  if (isRefusedLanding(result)) return { runId, state, error, notes: [...landedNotes(result), landAgainAdvice(runId)] };
  if (!diagnostics || state !== "failed") return { runId, state, error: error && withToolAdvice(error) };
  const retry = { ...diagnostics.retry, action: retryCall(runId) };
  return { ...diagnostics, error: withToolAdvice(diagnostics.error), retry };
}

function landedNotes(result: RunResult): string[] {
  return resultNotes({ ...result, worktrees: result.worktrees?.filter(({ landed }) => landed) });
}

function textContent(text: string) {
  return { type: "text" as const, text };
}

/** Summarizes a run for the user. The model reads the result's JSON instead. */
export function runGist(run: Summary | Status, waitingOn: Status["waitingOn"] = []): string {
  const head = joined([run.workflowName, word(run.state, NO_COLOR), spent(run.usage)], "  ");
  return joined([head, ...waitingOn.map(blockerText), cause(run)], "\n");
}

/** Describes a run that was still active when its tool call returned. The widget shows it from then on. */
function unfinishedGist({ runId, subagent }: Summary, waited: FollowedRun["waited"]): string {
  const [id, command] = [runId.slice(0, 8), subagent ? "/subagents" : "/workflow"];
  if (waited.kind !== "aborted") return `In the background as ${id}. Use ${command} to control it.`;
  if (waited.effect === "stopped") return `Aborted, which stops ${id}. ${command} can retry it.`;
  return `Aborted. That ${waited.effect === "kept" ? "did not stop" : "pauses"} ${id}, which ${command} controls.`;
}

export function catalogGist({ functions, scripts = [], roles = [], modelAliasEntries }: Catalog): string {
  const lists = { function: functions, "saved script": scripts, role: roles, "model alias": modelAliasEntries };
  return Object.entries(lists)
    .filter(([, entries]) => entries.length > 0)
    .map(([noun, entries]) => `${count(entries.length, noun)}: ${entries.map(({ name }) => name).join(", ")}`)
    .join("\n");
}
