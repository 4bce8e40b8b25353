/** Runs the workflow and subagent tools. Each handler sends requests to the daemon, and builds the tool's result. */

import { homedir } from "node:os";
import { setImmediate as nextTick } from "node:timers/promises";
import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import { Type } from "typebox";
import { abortable } from "../abortable.ts";
import { WorkflowError } from "../daemon/errors.ts";
import {
  abortMessage,
  freeContextBytes,
  inlineOrReference,
  messageWithToolCall,
  respondCall,
  resultReference,
  withToolAdvice,
  worktreeNotes,
} from "../delivery/model-messages.ts";
import { blockerText } from "../draw/card.ts";
import type { Details } from "../draw/conversation.ts";
import { flatten } from "../draw/rows.ts";
import type { LiveSession } from "../live-session.ts";
import type { AgentStatus, Blocker, Responded, RunResult, Summary, Tree, WorktreeSummary } from "../protocol.ts";
import { hasEnded, isAnswerable } from "../states.ts";
import { TOOLS, type ToolName } from "./declarations.ts";
import {
  abridgedResult,
  blockerForModel,
  catalogGist,
  followRun,
  type Handlers,
  type Invocation,
  jsonResult,
  runGist,
  type ToolResult,
  workflowResult,
} from "./invocation.ts";
import { WORKTREE_TOOLS, type WorktreeTool } from "./worktrees.ts";

/** Runs a tool's handler on normalized arguments, and rewrites any error's advice to name tools. */
export async function execute(
  name: ToolName,
  session: LiveSession,
  [, params, signal = session.signal, onUpdate, ctx]: Parameters<ToolDefinition["execute"]>,
): Promise<ToolResult> {
  const starts = TOOLS[name].kind === "starts";
  const onTree = (tree: Tree) => {
    const counts = Object.entries(tree.tally).map(([state, count]) => `${count} ${state}`);
    const text = [`${tree.run.runId} ${tree.run.state}`, ...counts].join(", "); // For a client that draws no tree.
    onUpdate?.({ content: [{ type: "text", text }], details: { tree } });
  };
  const handler = { ...WORKFLOW_TOOLS, ...WORKTREE_TOOLS, ...SUBAGENT_TOOLS }[name];
  const call = () => handler(normalizeArguments(name, params) as never, { session, ctx, signal, onTree });
  try {
    session.scriptTools.provideContext(ctx);
    return await returnOnAbort(signal, starts ? session.foreground.track(signal, call) : call());
  } catch (error) {
    throw error instanceof WorkflowError ? new WorkflowError(withToolAdvice(error.failure)) : error;
  }
}

/** Waits for the call, but not for a slow daemon after an abort. The call gets one tick to report the abort itself. */
async function returnOnAbort(signal: AbortSignal, call: Promise<ToolResult>): Promise<ToolResult> {
  try {
    return await abortable(signal, call);
  } catch (error) {
    if (!signal.aborted) throw error;
    const late = await Promise.race([call.catch(() => {}), nextTick()]);
    if (late) return late;
    const message = "The call was aborted before the daemon answered, and may yet take effect.";
    throw new WorkflowError({ code: "CANCELLED", message });
  }
}

/** For these parameters an empty string is a value. For any other optional one, it means "omitted". */
const MAY_BE_EMPTY = ["args", "text"];
/** Matches a Markdown code fence. The first line break is kept, so that line numbers match what the model wrote. */
const FENCED = /^(\s*)(`{3,})[\w -]*(\r?\n.*)\n[ \t]*\2\s*$/s;

/** Corrects the slips that models make: empty optional strings, a fenced script, quoted JSON, and `@` or `~` in a path. */
export function normalizeArguments(tool: ToolName, params: unknown): object {
  const declared: Record<string, object> = TOOLS[tool].parameters;
  const isLeftOut = ([name, value]: [string, unknown]) =>
    value === "" && !MAY_BE_EMPTY.includes(name) && Type.IsOptional(declared[name]);
  const args = Object.fromEntries(Object.entries(params as object).filter((entry) => !isLeftOut(entry)));
  if (args.script) args.script = args.script.replace(FENCED, "$1$3");
  if (typeof args.args === "string") args.args = unquoted(args.args);
  if (args.scriptPath) args.scriptPath = args.scriptPath.replace(/^@/, "").replace(/^~(?=\/)/, homedir);
  return args;
}

/** Parses text that is a JSON object or array. Any other text stays text, as does JSON that would lose digits. */
function unquoted(text: string): unknown {
  let isExact = true;
  const check = (_key: string, value: unknown) => {
    isExact &&= typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER;
    return value;
  };
  try {
    const parsed = JSON.parse(text, check);
    return isExact && parsed && typeof parsed === "object" ? parsed : text;
  } catch {
    return text;
  }
}

type CatalogEntry = { name: string; description?: string; provenance?: string };

const WORKFLOW_TOOLS: Handlers<Exclude<ToolName, WorktreeTool | `subagents_${string}`>> = {
  async workflow(params, invocation) {
    const { session } = invocation;
    const started = await session.call("workflow", { ...params, wait: false, context: session.context() });
    return workflowResult(started.runId, invocation);
  },

  async workflow_status(params, { session, signal }) {
    const found = await session.call("status", { ...params, context: session.context() }, signal);
    const { cwd, createdAt, lastSeq, error, agents, waitingOn, ...rest } = found;
    const status = {
      ...rest,
      error: error && withToolAdvice(error),
      waitingOn: waitingOn?.map((each) => blockerForModel(each, blockerAdvice(found.runId, each))),
      agents: agents.map(withUsefulLabel),
    };
    return abridgedResult(status, { gist: runGist(found, waitingOn) }, () => {
      const byState = Map.groupBy(status.agents, ({ state }) => state);
      const agentTally = Object.fromEntries([...byState].map(([state, { length }]) => [state, length]));
      const ranked = status.agents.toSorted((a, b) => listingRank(a.state) - listingRank(b.state));
      return { ...status, agentTally, agents: ranked };
    });
  },

  async workflow_resume(params, invocation) {
    const { session } = invocation;
    const { runId, proposalId } = await session.call("resume", { ...params, wait: false, context: session.context() });
    if (!proposalId) return workflowResult(runId, invocation, {});
    // A budget proposal does not record whether to resume in the foreground.
    return askToRaiseBudget(runId, proposalId, { ...invocation, foreground: params.foreground });
  },

  async workflow_retry(params, invocation) {
    const { session } = invocation;
    const { runId, parentRunId } = await session.call("retry", { ...params, wait: false, context: session.context() });
    return workflowResult(runId, invocation, { parentRunId });
  },

  async workflow_respond(params, invocation) {
    const { session } = invocation;
    const responded = await session.call("respond", { ...params, context: session.context() });
    const { accepted, approved, reason } = responded;
    const gist = approved === null ? `Answered: ${params.text}` : approved ? "Approved." : "Rejected.";
    if (accepted && reason !== "approved") return jsonResult(responded, { gist });
    const tree = await session.call("tree", { runId: responded.retryRunId ?? params.runId, limit: 0 });
    if (!accepted) return notAcceptedResult(responded, params.proposalId ?? params.name, tree);
    return workflowResult(tree.run.runId, { ...invocation, isBudgetRaised: true }, responded);
  },

  async workflow_stop(params, { session, signal }) {
    const outcome = await session.call("stop", { ...params, context: session.context() }, signal);
    const { stopped, state, message } = outcome;
    return jsonResult(outcome, { gist: message ?? (stopped ? "Stopped." : `It had already ${state}.`) });
  },

  async workflow_catalog({ name }, { session, signal }) {
    const catalog = await session.call("catalog", { context: session.context() }, signal);
    const { functions, modelAliasEntries, settings, roles = [], scripts } = catalog;
    if (name === undefined) {
      const brief = functions.map(({ name, description, input }) => ({ name, description, input }));
      const described = roles.map(({ name, description }) => ({ name, description }));
      const listing = { functions: brief, modelAliasEntries, roles: described, scripts, settings };
      return jsonResult(listing, { gist: catalogGist(catalog) });
    }
    const message = "No function, alias or role has that name. Call workflow_catalog({}) to list them.";
    const entries: CatalogEntry[] = [...functions, ...(scripts ?? []), ...modelAliasEntries, ...roles];
    const found = entries.find((entry) => entry.name === name);
    if (!found)
      return jsonResult({ error: { code: "NOT_FOUND", name, message } }, { gist: "There is nothing of that name." });
    const gist = found.description ?? (found.provenance ? `A model alias, from ${found.provenance}` : found.name);
    return jsonResult(found, { gist });
  },
};

/** Asks the user to approve a larger budget. If they do not answer, the result says that it awaits approval. */
async function askToRaiseBudget(runId: string, proposalId: string, invocation: Invocation): Promise<ToolResult> {
  const { session, signal } = invocation;
  const before = await session.call("tree", { runId, limit: 0 });
  const proposal = before.waitingOn?.find((blocker) => blocker.proposalId === proposalId);
  if (proposal && (await session.questions.askUser(before.run, proposal, signal)) === "unanswered") {
    const gist = `${blockerText(proposal)} in /workflow.`;
    return jsonResult({ runId, state: "awaiting_approval", proposalId }, { gist });
  }
  const { run, budgetVersion } = await session.call("tree", { runId, limit: 0 });
  if (budgetVersion !== before.budgetVersion)
    return workflowResult(runId, { ...invocation, isBudgetRaised: true }, { approved: true, reason: "approved" });
  const [reason, gist] = hasEnded(run.state)
    ? ["proposal_not_pending", `The run has ${run.state} meanwhile.`]
    : ["rejected", "The larger budget was rejected."];
  return jsonResult({ runId, state: run.state, approved: false, reason }, { gist });
}

/** Reports an answer that matched nothing, with the calls that would match, so that the model can correct it. */
function notAcceptedResult(responded: Responded, name: string | undefined, { run, waitingOn = [] }: Tree): ToolResult {
  const open = waitingOn.filter(isAnswerable);
  const gist = `No open question or proposal is named ${JSON.stringify(name)}.`;
  const subject = responded.retryRunId ? `Its retry, ${run.runId},` : "The run";
  const calls = open.map((blocker) => respondCall(run.runId, blocker));
  const message = `${gist} ${open.length ? `To answer the open ones: ${calls.join("; ")}` : `${subject} is ${run.state}, and asks nothing.`}`;
  return jsonResult({ ...responded, message }, { gist });
}

/** Labels an agent by its title where the daemon fell back to the model's name, which many agents share. */
function withUsefulLabel({ transcript, title, ...agent }: AgentStatus) {
  return agent.label && !agent.model?.includes(`/${agent.label}:`) ? agent : { ...agent, label: title };
}

/** Ranks failed agents first and active ones next, so that an abridged list keeps them. */
function listingRank(state: AgentStatus["state"]): number {
  if (state === "failed") return 0;
  return hasEnded(state) || state === "queued" ? 2 : 1;
}

/** Says which tool call gets the run past what it waits on. */
function blockerAdvice(runId: string, blocker: Blocker): string {
  if (!isAnswerable(blocker)) return messageWithToolCall(blocker);
  return `It waits for the user's answer: ${respondCall(runId, blocker)}`;
}

/** A subagent is a run of one agent, so it is as durable as any other run. */
const SUBAGENT_TOOLS: Handlers<`subagents_${string}`> = {
  async subagents_run({ prompt, mode, worktree, options, ...named }, invocation) {
    const { session } = invocation;
    const task = { prompt, worktree, options: { ...options, ...named }, foreground: mode === "foreground" };
    const { runId } = await session.call("subagent.run", { ...task, wait: false, context: session.context() });
    return subagentResult(runId, invocation);
  },

  async subagents_inspect({ id, scope }, invocation) {
    const { session, signal } = invocation;
    if (id !== undefined) return statusResult(await findSubagent(id, invocation), invocation);
    const runs = await session.call("list", scope === "all" ? {} : { sessionId: session.id }, signal);
    const subagents = runs.filter((each) => each.subagent).toSorted((a, b) => a.createdAt - b.createdAt);
    const latestFirst = subagents.toReversed();
    const lines = latestFirst.map((run) => `${run.runId.slice(0, 8)}  ${runGist({ ...run, error: undefined })}`);
    return abridgedResult(subagents.map(summary), { gist: lines.join("\n") || "None." }, () =>
      latestFirst.map(summary),
    );
  },

  async subagents_steer({ id, message }, invocation) {
    const { session } = invocation;
    const { runId } = (await findSubagent(id, invocation)).run;
    await session.call("steer", { runId, agent: "1", text: message, context: session.context() });
    return jsonResult({ id: runId, accepted: true }, { gist: "It will read the message before its next turn." });
  },

  async subagents_stop({ id }, invocation) {
    const { session, signal } = invocation;
    const { runId } = (await findSubagent(id, invocation)).run;
    const { message } = await session.call("stop", { runId, context: session.context() }, signal);
    if (message) throw new WorkflowError({ code: "RUN_NOT_FOUND", message });
    return statusResult(await findSubagent(runId, invocation), invocation);
  },

  async subagents_retry({ id }, invocation) {
    const { session } = invocation;
    const { runId } = await session.call("subagent.retry", { runId: id, wait: false, context: session.context() });
    return subagentResult(runId, invocation);
  },
};

async function subagentResult(id: string, invocation: Invocation): Promise<ToolResult> {
  const { waited, details, warnings } = await followRun(id, invocation);
  if (waited.kind === "inactive") return withResult({ id, warnings }, waited.result, invocation, details);
  if (waited.kind !== "aborted") return jsonResult({ id, state: "running", warnings }, details);
  const error = { code: "CANCELLED", message: abortMessage(details.run, waited.effect) };
  const state = waited.effect === "stopped" ? "failed" : "running";
  return { ...jsonResult({ id, state, error }, details), isError: true };
}

async function findSubagent(id: string, { session, signal }: Invocation): Promise<Tree> {
  const tree = await session.call("tree", { runId: id }, signal).catch((error) => {
    if (!(error instanceof WorkflowError && error.code === "RUN_NOT_FOUND")) throw error;
  });
  if (tree?.run.subagent) return tree;
  const message = `This session has no subagent ${JSON.stringify(id)}. subagents_inspect({}) lists them.`;
  throw new WorkflowError({ code: "RUN_NOT_FOUND", message });
}

async function statusResult({ run, nodes, accounting, worktrees: [worktree] = [] }: Tree, invocation: Invocation) {
  const agent = flatten(nodes).find(({ node }) => node.kind === "agent")?.node;
  const status = {
    ...summary(run),
    worktree: worktree && subagentWorktree(worktree),
    progress: agent && {
      state: agent.state,
      accounting,
      toolCalls: agent.toolCalls ?? [],
      lastEventAt: agent.lastEventAt,
    },
  };
  const details = { gist: runGist(run) };
  if (run.state !== "completed") return abridgedResult(status, details);
  const result = await invocation.session.call("wait", { runId: run.runId }, invocation.signal);
  return withResult(status, result, invocation, details);
}

function subagentWorktree({ path, branch, dropped, text }: WorktreeSummary) {
  return { ...(!dropped && { path, branch }), state: text };
}

function summary({ runId, workflowName, state, createdAt, updatedAt, error }: Summary) {
  const finishedAt = hasEnded(state) ? updatedAt : undefined;
  return { id: runId, label: workflowName, state: reportedState(state), startedAt: createdAt, finishedAt, error };
}

/** Adds the run's value or error to `status`. A script in codemode gets the full value, however large. */
function withResult(status: object, result: RunResult, { ctx }: Invocation, details: Details): ToolResult {
  const { state, value, error } = result;
  if (state !== "completed") {
    const ended = { ...status, state: reportedState(state), error: state === "stopped" ? undefined : error };
    return abridgedResult(ended, details);
  }
  const notes = worktreeNotes(result);
  const about = notes.length > 0 ? { ...status, notes } : status;
  const full = jsonResult({ ...about, state, value }, details);
  if (inlineOrReference(result, freeContextBytes(ctx)).inlined) return { ...full, details: { ...details, value } };
  const { runId, ...where } = resultReference(result);
  return { ...full, content: jsonResult({ ...about, ...where }).content };
}

/** Reports a queued, paused or interrupted subagent as running, since it will still finish. */
function reportedState(state: RunResult["state"]): string {
  return hasEnded(state) ? state : "running";
}
