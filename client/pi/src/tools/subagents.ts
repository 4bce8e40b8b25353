/** The handlers of the five subagent tools. A subagent is a run of one agent, so it is as durable as any other run. */

import { WorkflowError } from "../daemon/errors.ts";
import { abortMessage, freeContextBytes, inlineOrReference, resultReference } from "../delivery/model-messages.ts";
import type { RunResult, Summary, Tree } from "../protocol.ts";
import { hasEnded } from "../states.ts";
import { followRun } from "./follow.ts";
import { runGist, subagentsGist } from "./gists.ts";
import {
  abridgedResult,
  type Details,
  type Handlers,
  type Invocation,
  jsonResult,
  type ToolResult,
} from "./invocation.ts";

export const SUBAGENT_TOOLS: Handlers<`subagents_${string}`> = {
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
    return abridgedResult(subagents.map(summary), { gist: subagentsGist(subagents.toReversed()) }, () =>
      subagents.map(summary).toReversed(),
    );
  },

  async subagents_steer({ id, message }, invocation) {
    const { session } = invocation;
    const { runId } = (await findSubagent(id, invocation)).run;
    await session.call("steer", { runId, agent: "1", text: message, context: session.context() });
    return jsonResult({ id: runId, accepted: true }, { gist: "It reads that before its next turn." });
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
  return {
    ...jsonResult({ id, state: waited.effect === "stopped" ? "failed" : "running", error }, details),
    isError: true,
  };
}

async function findSubagent(id: string, { session, signal }: Invocation): Promise<Tree> {
  const tree = await session.call("tree", { runId: id }, signal).catch((error) => {
    throw error instanceof WorkflowError && error.code === "RUN_NOT_FOUND" ? notFound(id) : error;
  });
  if (!tree.run.subagent) throw notFound(id);
  return tree;
}

function notFound(id: string): WorkflowError {
  const message = `This session has no subagent ${JSON.stringify(id)}. subagents_inspect({}) lists them.`;
  return new WorkflowError({ code: "RUN_NOT_FOUND", message });
}

async function statusResult({ run, nodes, accounting, worktrees: [worktree] = [] }: Tree, invocation: Invocation) {
  const flattened = (level: Tree["nodes"]): Tree["nodes"] =>
    level.flatMap((node) => [node, ...flattened(node.children ?? [])]);
  const agent = flattened(nodes).find(({ kind }) => kind === "agent");
  const status = {
    ...summary(run),
    worktree: worktree && { path: worktree.path, branch: worktree.branch },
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
  const full = jsonResult({ ...status, state, value }, details);
  if (inlineOrReference(result, freeContextBytes(ctx), (json) => json).inlined)
    return { ...full, details: { ...details, value } };
  const { runId, ...where } = resultReference(result);
  return { ...full, content: jsonResult({ ...status, ...where }).content };
}

/** Reports a queued, paused or interrupted subagent as running, since it will still finish. */
function reportedState(state: RunResult["state"]): string {
  return hasEnded(state) ? state : "running";
}
