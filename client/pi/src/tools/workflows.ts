/** The seven workflow tools. */

import { Type } from "typebox";
import { advised, responding, withTools } from "../delivery/wording.ts";
import type { Obstacle } from "../protocol.ts";
import { hasEnded } from "../states.ts";
import { type Answer, answer, type Invocation, type Tool, tool } from "./define.ts";
import { outcomeOf } from "./outcomes.ts";
import { failure, maybeText, outcome, record, text, texts } from "./schemas.ts";

const runId = text("The run's ID.");
const expectedState = maybeText("The state that workflow_status gave. The call is refused if it has changed.");
const asBefore = Type.Optional(
  Type.Boolean({ description: "Wait for the result. By default, as the run did before." }),
);

const runOutcome = outcome({
  runId: text(),
  parentRunId: maybeText(),
  proposalId: maybeText(),
  detached: Type.Optional(Type.Boolean()),
  waitingOn: Type.Optional(Type.Array(record())),
});

const workflow = tool({
  name: "workflow",
  label: "Workflow",
  kind: "starts",
  description:
    "Run a JavaScript workflow that orchestrates agents and shell commands. Read the piewf-workflows skill before " +
    "writing one. It runs in the background and outlives Pi: its result arrives as a message, so do not poll.",
  promptSnippet: "Run a durable multi-agent workflow script",
  parameters: {
    name: text("A short name for the run."),
    description: maybeText(),
    script: maybeText("The body of an async function. Give this or scriptPath."),
    scriptPath: maybeText("A file that holds the script."),
    args: Type.Optional(Type.Unknown({ description: "Any JSON, which the script reads as `args`." })),
    foreground: Type.Optional(Type.Boolean({ description: "Wait for the result." })),
    concurrency: Type.Optional(Type.Integer({ minimum: 1, maximum: 16, description: "Agents at once." })),
    budget: Type.Optional(record("{soft?, hard?} for any of tokens, costUsd, durationMs and agentLaunches.")),
    parentRunId: maybeText("An ended run whose named worktrees this one uses."),
  },
  output: runOutcome,
  async run(params, invocation) {
    const { session } = invocation;
    const started = await session.call("workflow", { ...params, wait: false, context: session.context() });
    return outcomeOf(started.runId, invocation);
  },
});

const status = tool({
  name: "workflow_status",
  label: "Workflow status",
  kind: "reads",
  description: "Summarise a workflow run of this project: its state, its agents, and what it waits on.",
  parameters: { runId },
  output: Type.Object({
    runId: text(),
    workflowName: text(),
    state: text(),
    error: Type.Optional(failure),
    agents: Type.Array(Type.Object({ id: text(), path: text(), state: text(), label: maybeText() })),
    waitingOn: Type.Optional(Type.Array(record())),
  }),
  async run(params, { session, signal }) {
    const found = await session.call("status", { ...params, context: session.context() }, signal);
    const { cwd, createdAt, lastSeq, error, agents, waitingOn, ...rest } = found;
    return answer({
      ...rest,
      error: error && advised(error),
      waitingOn: waitingOn?.map((obstacle) => ({ ...obstacle, message: wayPast(found.runId, obstacle) })),
      agents: agents.map(({ transcript, title, ...agent }) => agent),
    });
  },
});

const resume = tool({
  name: "workflow_resume",
  label: "Resume workflow",
  kind: "starts",
  description:
    "Go on with a run that is out of budget, paused or interrupted. Raising a limit needs the user's approval.",
  parameters: {
    runId,
    expectedState,
    budget: Type.Optional(record("Limits to change, such as {tokens: {hard: 120000}}. Null removes one.")),
    foreground: asBefore,
  },
  output: runOutcome,
  async run(params, invocation) {
    const { session } = invocation;
    const { runId, proposalId } = await session.call("resume", { ...params, wait: false, context: session.context() });
    if (!proposalId) return outcomeOf(runId, invocation, {});
    return propose(runId, proposalId, { ...invocation, foreground: params.foreground }); // a proposal keeps no mode
  },
});

const retry = tool({
  name: "workflow_retry",
  label: "Retry workflow",
  kind: "starts",
  description: "Retry a failed run, with an edited script if need be. What it completed is reused, not paid for again.",
  parameters: {
    runId,
    expectedState,
    script: maybeText("A corrected script."),
    scriptPath: maybeText("A file that holds one."),
    rerun: Type.Optional(texts("Completed operations to run anew, each by its path or label.")),
    foreground: asBefore,
  },
  output: runOutcome,
  async run(params, invocation) {
    const { session } = invocation;
    const { runId, parentRunId } = await session.call("retry", { ...params, wait: false, context: session.context() });
    return outcomeOf(runId, invocation, { parentRunId });
  },
});

const respond = tool({
  name: "workflow_respond",
  label: "Answer workflow",
  kind: "starts",
  description: "Give the user's answer to a run's checkpoint, question or budget proposal.",
  parameters: {
    runId,
    name: maybeText("The checkpoint or question."),
    proposalId: maybeText("Or else the budget proposal."),
    approved: Type.Optional(Type.Boolean({ description: "For a checkpoint or a proposal." })),
    text: maybeText("For a question."),
  },
  output: outcome({ accepted: Type.Boolean(), approved: Type.Union([Type.Boolean(), Type.Null()]), reason: text() }),
  async run(params, invocation) {
    const { session } = invocation;
    const responded = await session.call("respond", { ...params, context: session.context() });
    if (responded.reason !== "approved") return answer(responded);
    const { run } = await session.call("tree", { runId: params.runId, limit: 0 });
    return outcomeOf(run.runId, invocation, responded);
  },
});

const stop = tool({
  name: "workflow_stop",
  label: "Stop workflow",
  kind: "acts",
  description: "Stop a workflow run of this session, with all its agents and commands.",
  parameters: { runId },
  output: Type.Object({ runId: text(), state: text(), stopped: Type.Boolean(), reason: maybeText() }),
  async run(params, { session, signal }) {
    return answer(await session.call("stop", { ...params, context: session.context() }, signal));
  },
});

const catalog = tool({
  name: "workflow_catalog",
  label: "Workflow catalog",
  kind: "reads",
  description: "List the registered functions and model aliases that workflows can use, or describe one by name.",
  parameters: { name: maybeText() },
  output: Type.Object({
    functions: Type.Optional(Type.Array(Type.Object({ name: text(), description: text(), input: record() }))),
    modelAliasEntries: Type.Optional(Type.Array(Type.Object({ name: text(), kind: text(), provenance: text() }))),
    settings: Type.Optional(record()),
    name: maybeText(),
    error: Type.Optional(failure),
  }),
  async run({ name }, { session, signal }) {
    const { functions, modelAliasEntries, settings } = await session.call(
      "catalog",
      { context: session.context() },
      signal,
    );
    if (name === undefined) {
      const brief = functions.map(({ name, description, input }) => ({ name, description, input }));
      return answer({ functions: brief, modelAliasEntries, settings });
    }
    const message = "No function or alias has that name. Call workflow_catalog({}) to list them.";
    const found = [...functions, ...modelAliasEntries].find((entry) => entry.name === name);
    return answer(found ?? { error: { code: "NOT_FOUND", name, message } });
  },
});

export const WORKFLOW_TOOLS: Tool[] = [workflow, status, resume, retry, respond, stop, catalog];

/** Puts a raise before the person. If they leave it open, so does the answer. */
async function propose(runId: string, proposalId: string, invocation: Invocation): Promise<Answer> {
  const { session, signal } = invocation;
  const before = await session.call("tree", { runId, limit: 0 });
  const proposal = before.waitingOn?.find((obstacle) => obstacle.proposalId === proposalId);
  if (proposal && (await session.inbox.questions.isLeftToModel(before.run, proposal, signal))) {
    return answer({ runId, state: "awaiting_approval", proposalId });
  }
  const { run, budgetVersion } = await session.call("tree", { runId, limit: 0 });
  if (budgetVersion !== before.budgetVersion)
    return outcomeOf(runId, invocation, { approved: true, reason: "approved" });
  return answer({
    runId,
    state: run.state,
    approved: false,
    reason: hasEnded(run.state) ? "proposal_not_pending" : "rejected",
  });
}

function wayPast(runId: string, obstacle: Obstacle): string {
  if (obstacle.name === undefined && obstacle.proposalId === undefined) return withTools(obstacle.message);
  return `It waits for the user's answer: ${responding(runId, obstacle)}`;
}
