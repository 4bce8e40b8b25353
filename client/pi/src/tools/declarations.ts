/** The tools and slash commands, as declared to Pi and its model. Result schemas are open, as they may gain fields. */

import { type TProperties, type TSchema, Type } from "typebox";

const text = (description?: string) => Type.String(description ? { description } : {});
const optionalText = (description?: string) => Type.Optional(text(description));
const flag = (description: string) => Type.Optional(Type.Boolean({ description }));
const texts = (description?: string) => Type.Array(Type.String(), description ? { description } : {});
const record = (description?: string) =>
  Type.Unsafe<Record<string, unknown>>({ type: "object", ...(description && { description }) });
const oneOf = <const Values extends string[]>(values: Values, description?: string) =>
  Type.Unsafe<Values[number]>({ type: "string", enum: values, ...(description && { description }) });

const failure = Type.Object({ code: text(), message: text() });

function outcome(properties: TProperties) {
  return Type.Object({
    state: text(),
    value: Type.Optional(Type.Unknown()),
    error: Type.Optional(failure),
    warnings: Type.Optional(texts()),
    ...properties,
  });
}

const runId = text("The run's ID.");
const expectedState = optionalText("The state that workflow_status gave. The call is refused if it has changed.");
const worktrees = Type.Optional(texts("Their names. By default, all."));
const foreground = flag("Wait for the result. By default, as the run did before.");

const runOutcome = outcome({
  runId: text(),
  parentRunId: optionalText(),
  proposalId: optionalText(),
  detached: Type.Optional(Type.Boolean()),
  waitingOn: Type.Optional(Type.Array(record())),
});

const id = text("The subagent's ID.");
const subagent = outcome({ id: text() });

interface Declaration {
  label: string;
  /** A tool of kind `starts` starts or continues a run, and may wait for it. */
  kind: "reads" | "acts" | "starts";
  description: string;
  promptSnippet?: string;
  parameters: TProperties;
  output: TSchema;
}

export const TOOLS = {
  workflow: {
    label: "Workflow",
    kind: "starts",
    description:
      "Run a workflow that orchestrates agents and shell commands: a JavaScript script, or a Fabro graph in DOT. " +
      "Read the piewf-workflows skill before writing one. It runs in the background and outlives Pi: its result " +
      "arrives as a message, so do not poll.",
    promptSnippet: "Run a durable multi-agent workflow script",
    parameters: {
      name: text("A short name for the run."),
      description: optionalText(),
      script: optionalText("The body of an async function, or a digraph. Give this or scriptPath."),
      scriptPath: optionalText("A file that holds either, a workflow.toml, or the name of a saved script or graph."),
      args: Type.Optional(Type.Unknown({ description: "Any JSON, which a script reads as `args`. A graph's inputs." })),
      goal: optionalText("Replaces a graph's goal."),
      dryRun: flag("Simulate the run, and ask no model."),
      retro: flag("Have a retrospective written when the run ends."),
      foreground: flag("Wait for the result."),
      concurrency: Type.Optional(Type.Integer({ minimum: 1, maximum: 16, description: "Agents at once." })),
      budget: Type.Optional(record("{soft?, hard?} for any of tokens, costUsd, durationMs and agentLaunches.")),
      parentRunId: optionalText("An ended run whose named worktrees this one uses."),
    },
    output: runOutcome,
  },

  workflow_status: {
    label: "Workflow status",
    kind: "reads",
    description: "Summarise a workflow run of this project: its state, its agents, and what it waits on.",
    parameters: { runId },
    output: Type.Object({
      runId: text(),
      workflowName: text(),
      state: text(),
      error: Type.Optional(failure),
      agents: Type.Array(Type.Object({ id: text(), path: text(), state: text(), label: optionalText() })),
      waitingOn: Type.Optional(Type.Array(record())),
    }),
  },

  workflow_resume: {
    label: "Resume workflow",
    kind: "starts",
    description:
      "Go on with a run that is out of budget, paused or interrupted. Raising a limit needs the user's approval.",
    parameters: {
      runId,
      expectedState,
      budget: Type.Optional(record("Limits to change, such as {tokens: {hard: 120000}}. Null removes one.")),
      foreground,
    },
    output: runOutcome,
  },

  workflow_retry: {
    label: "Retry workflow",
    kind: "starts",
    description:
      "Retry a run that failed or has nulls, with an edited script if need be. What it completed is reused, not paid for again.",
    parameters: {
      runId,
      expectedState,
      script: optionalText("A corrected script."),
      scriptPath: optionalText("A file that holds one."),
      rerun: Type.Optional(texts("Completed operations to run anew, each by its path or label.")),
      foreground,
    },
    output: runOutcome,
  },

  workflow_respond: {
    label: "Answer workflow",
    kind: "starts",
    description: "Give the user's answer to a run's checkpoint, question or budget proposal.",
    parameters: {
      runId,
      name: optionalText("The checkpoint or question."),
      proposalId: optionalText("Or else the budget proposal."),
      approved: flag("For a checkpoint or a proposal."),
      text: optionalText("For a question."),
    },
    output: outcome({
      accepted: Type.Boolean(),
      approved: Type.Union([Type.Boolean(), Type.Null()]),
      reason: text(),
      message: optionalText(),
    }),
  },

  workflow_stop: {
    label: "Stop workflow",
    kind: "acts",
    description: "Stop a workflow run of this session, with all its agents and commands.",
    parameters: { runId },
    output: Type.Object({
      runId: text(),
      state: text(),
      stopped: Type.Boolean(),
      reason: optionalText(),
      message: optionalText(),
    }),
  },

  workflow_diff: {
    label: "Workflow diff",
    kind: "reads",
    description: "Read the changes in the worktrees of a run or a subagent.",
    parameters: {
      runId,
      worktree: optionalText("By default, all."),
      offset: Type.Optional(Type.Integer({ minimum: 0, description: "Where the last page ended." })),
    },
    output: Type.Object({
      worktrees: Type.Array(Type.Object({ name: text(), files: Type.Array(record()), patch: text() })),
      notes: Type.Optional(texts()),
    }),
  },

  workflow_land: {
    label: "Land work",
    kind: "starts",
    description:
      "Put each worktree of an ended run on the user's branch as one commit, if the check passes there. " +
      "Use this, never git merge. The user is asked first.",
    parameters: {
      runId,
      worktrees,
      check: optionalText("A shell command, such as the project's tests. By default, the landCheck setting."),
      onto: optionalText("By default, the branch at launch."),
      message: optionalText("The commit message."),
      resolve: flag("Have an agent mend a conflict or a failing check."),
      pr: flag("Push, and open a pull request instead."),
    },
    output: runOutcome,
  },

  workflow_drop: {
    label: "Drop work",
    kind: "acts",
    description: "Discard the worktrees and branches of an ended run. Their diffs stay readable.",
    parameters: { runId, worktrees },
    output: Type.Object({
      worktrees: Type.Array(Type.Object({ name: text(), dropped: Type.Boolean(), reason: optionalText() })),
    }),
  },

  workflow_catalog: {
    label: "Workflow catalog",
    kind: "reads",
    description:
      "List the registered functions, saved scripts, roles and model aliases that workflows can use, or describe one by name.",
    parameters: { name: optionalText() },
    output: Type.Object({
      functions: Type.Optional(Type.Array(Type.Object({ name: text(), description: text(), input: record() }))),
      modelAliasEntries: Type.Optional(Type.Array(Type.Object({ name: text(), kind: text(), provenance: text() }))),
      roles: Type.Optional(Type.Array(Type.Object({ name: text(), description: optionalText() }))),
      scripts: Type.Optional(Type.Array(Type.Object({ name: text(), file: text("For workflow's scriptPath.") }))),
      settings: Type.Optional(record()),
      name: optionalText(),
      error: Type.Optional(failure),
    }),
  },

  subagents_run: {
    label: "Subagent",
    kind: "starts",
    description:
      "Give one task to a new agent, which sees only the prompt. In the background, a message says when it has " +
      "finished, so do not poll. For several steps use the workflow tool.",
    promptSnippet: "Hand one task to a separate agent",
    parameters: {
      prompt: text(),
      mode: Type.Optional(oneOf(["background", "foreground"], "By default, background.")),
      worktree: optionalText("The name of a git worktree to make for it."),
      label: optionalText(),
      role: optionalText("Such as developer, reviewer, scout, oracle or researcher. workflow_catalog describes them."),
      model: optionalText("An alias, or provider/model:thinking."),
      tools: Type.Optional(texts('Selectors, such as ["!*", "read"].')),
      excludeTools: Type.Optional(texts()),
      skills: Type.Optional(texts()),
      extensions: Type.Optional(texts()),
      contextFiles: Type.Optional(Type.Array(oneOf(["global", "project", "cwd"]))),
      outputSchema: Type.Optional(record("A JSON Schema for its result.")),
      retries: Type.Optional(Type.Integer({ minimum: 0, maximum: 255 })),
      timeoutMs: Type.Optional(Type.Integer({ minimum: 1 })),
      maxTurns: Type.Optional(Type.Integer({ minimum: 1 })),
      options: Type.Optional(record("Further agent options, for extensions.")),
    },
    output: subagent,
  },

  subagents_inspect: {
    label: "Inspect subagents",
    kind: "reads",
    description: "Give a subagent's progress and result, or without an ID list this session's subagents.",
    parameters: { id: Type.Optional(id), scope: Type.Optional(oneOf(["session", "all"], "Whose subagents to list.")) },
    output: Type.Union([subagent, Type.Array(subagent)]),
  },

  subagents_steer: {
    label: "Steer subagent",
    kind: "acts",
    description: "Give a running subagent a message to read before its next turn.",
    parameters: { id, message: text() },
    output: Type.Object({ id: text(), accepted: Type.Boolean() }),
  },

  subagents_stop: {
    label: "Stop subagent",
    kind: "acts",
    description: "Stop a subagent, and give its status.",
    parameters: { id },
    output: subagent,
  },

  subagents_retry: {
    label: "Retry subagent",
    kind: "starts",
    description: "Give the task of a failed or stopped subagent to a new one.",
    parameters: { id },
    output: subagent,
  },
} satisfies Record<string, Declaration>;

export type ToolName = keyof typeof TOOLS;

export const COMMANDS = {
  workflow: "See and control this project's workflow runs",
  subagents: "See and control this project's subagents",
};

export type Command = keyof typeof COMMANDS;
