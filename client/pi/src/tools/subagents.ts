/** The five subagent tools. A subagent is a run of one agent, so it is as durable as any other. */

import { WorkflowError } from "../daemon/errors.ts";
import { aborted, descriptor, inlineOrDescriptor, roomIn } from "../delivery/wording.ts";
import type { RunResult, Summary, Tree } from "../protocol.ts";
import { hasEnded } from "../states.ts";
import { abridged } from "./abridge.ts";
import { follow } from "./follow.ts";
import { ofRun, ofSubagents } from "./gists.ts";
import { type Answer, answer, type Details, type Handlers, type Invocation } from "./invocation.ts";

export const SUBAGENT_TOOLS: Handlers<`subagents_${string}`> = {
  async subagents_run({ prompt, mode, worktree, options, ...named }, invocation) {
    const { session } = invocation;
    const task = { prompt, worktree, options: { ...options, ...named }, foreground: mode === "foreground" };
    const { runId } = await session.call("subagent.run", { ...task, wait: false, context: session.context() });
    return subagentOutcome(runId, invocation);
  },

  async subagents_inspect({ id, scope }, invocation) {
    const { session, signal } = invocation;
    if (id !== undefined) return report(await find(id, invocation), invocation);
    const runs = await session.call("list", scope === "all" ? {} : { sessionId: session.id }, signal);
    const subagents = runs.filter((each) => each.subagent).toSorted((a, b) => a.createdAt - b.createdAt);
    return abridged(subagents.map(summary), { gist: ofSubagents(subagents.toReversed()) }, () =>
      subagents.map(summary).toReversed(),
    );
  },

  async subagents_steer({ id, message }, invocation) {
    const { session } = invocation;
    const { runId } = (await find(id, invocation)).run;
    await session.call("steer", { runId, agent: "1", text: message, context: session.context() });
    return answer({ id: runId, accepted: true }, { gist: "It reads that before its next turn." });
  },

  async subagents_stop({ id }, invocation) {
    const { session, signal } = invocation;
    const { runId } = (await find(id, invocation)).run;
    const { message } = await session.call("stop", { runId, context: session.context() }, signal);
    if (message) throw new WorkflowError({ code: "RUN_NOT_FOUND", message });
    return report(await find(runId, invocation), invocation);
  },

  async subagents_retry({ id }, invocation) {
    const { session } = invocation;
    const { runId } = await session.call("subagent.retry", { runId: id, wait: false, context: session.context() });
    return subagentOutcome(runId, invocation);
  },
};

async function subagentOutcome(id: string, invocation: Invocation): Promise<Answer> {
  const { ending, details, warnings } = await follow(id, invocation);
  if (ending.kind === "rested") return withResult({ id, warnings }, ending.result, invocation, details);
  if (ending.kind !== "aborted") return answer({ id, state: "running", warnings }, details);
  const error = { code: "CANCELLED", message: aborted(details.run, ending.fate) };
  return { ...answer({ id, state: ending.fate === "stopped" ? "failed" : "running", error }, details), isError: true };
}

async function find(id: string, { session, signal }: Invocation): Promise<Tree> {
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

async function report({ run, nodes, accounting, worktrees: [worktree] = [] }: Tree, invocation: Invocation) {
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
  const details = { gist: ofRun(run) };
  if (run.state !== "completed") return abridged(status, details);
  const result = await invocation.session.call("wait", { runId: run.runId }, invocation.signal);
  return withResult(status, result, invocation, details);
}

function summary({ runId, workflowName, state, createdAt, updatedAt, error }: Summary) {
  const finishedAt = hasEnded(state) ? updatedAt : undefined;
  return { id: runId, label: workflowName, state: stateOf(state), startedAt: createdAt, finishedAt, error };
}

/** A script in codemode gets the whole value, however large. */
function withResult(status: object, result: RunResult, { ctx }: Invocation, details: Details): Answer {
  const { state, value, error } = result;
  if (state !== "completed") {
    const ended = { ...status, state: stateOf(state), error: state === "stopped" ? undefined : error };
    return abridged(ended, details);
  }
  const whole = answer({ ...status, state, value }, details);
  if (inlineOrDescriptor(result, roomIn(ctx), (json) => json).inlined)
    return { ...whole, details: { ...details, value } };
  const { runId, ...where } = descriptor(result);
  return { ...whole, content: answer({ ...status, ...where }).content };
}

/** One that is queued, paused or waiting to be revived will still finish. */
function stateOf(state: RunResult["state"]): string {
  return hasEnded(state) ? state : "running";
}
