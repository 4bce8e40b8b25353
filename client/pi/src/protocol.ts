// Made from the `piewf_protocol` package by `make types`. Edit that, not this.

export const PROTOCOL = 1;
export const VERSION = "0.1.0";
export const INLINE_LIMIT = 51200;
export const ENDED = ["completed", "failed", "stopped"];
export const INACTIVE = ["budget_exhausted", "completed", "failed", "interrupted", "stopped"];

/** The parameters and the result of each method. */
export interface Methods {
  "workflow": [Launch, RunResult];
  "retry": [Retry, RunResult];
  "resume": [Resume, RunResult];
  "subagent.run": [RunSubagent, RunResult];
  "subagent.retry": [RetrySubagent, RunResult];
  "land": [Land, RunResult];
  "respond": [Respond, Responded];
  "pause": [Pause, RunResult];
  "stop": [Stop, Stopped];
  "steer": [Steer, AgentStatus];
  "restart": [Restart, AgentStatus];
  "attach.pane": [AttachInPane, Pane];
  "delete": [Delete, Deletion];
  "drop": [Drop, Dropped[]];
  "action.list": [ListActions, OfferedActions];
  "action.run": [RunAction, null];
  "action.answer": [AnswerDialog, Accepted];
  "action.cancel": [CancelAction, Accepted];
  "session.attend": [Attend, null];
  "session.acknowledge": [Acknowledge, Accepted];
  "session.detach": [Detach, Accepted];
  "session.reload": [Reload, null];
  "session.answerTool": [AnswerTool, Accepted];
  "hello": [Hello, DaemonInfo];
  "catalog": [GetCatalog, Catalog];
  "aliases": [EditAliases, Aliases];
  "status": [GetStatus, Status];
  "tree": [GetTree, Tree];
  "diff": [GetDiff, Diff];
  "artifact": [GetArtifact, Artifact];
  "list": [List, Listed[]];
  "trajectory.open": [OpenPage, PageAddress];
  "trajectory.runs": [GetOverviews, RunOverview[]];
  "trajectory.timeline": [GetTimeline, Timeline];
  "trajectory.picture": [GetGraphImage, GraphImage];
  "wait": [Wait, RunResult];
}

export interface Notices {
  "session.welcome": Welcome;
  "session.progress": Progress;
  "session.deleted": Deleted;
  "session.news": RunNotice;
  "session.lifecycle": Lifecycle;
  "session.callTool": CallTool;
  "session.cancelTool": CancelTool;
  "action.dialog": ShowDialog;
}

/** The result of a request that has no effect unless something is waiting for it. */
export interface Accepted {
  taken: boolean;
}

/** Tokens by kind, and their price in US dollars, as Pi reports them. */
export interface Accounting {
  input: number;
  output: number;
  cacheRead: number;
  cacheWrite: number;
  cost: number;
  reasoning: number;
}

/** Record that the session has saved the notice of event `seq` or, without it, that the user knows of the end. */
export interface Acknowledge {
  runId: string;
  seq?: number;
}

/** A command that a person may want to type next, and what it is for. */
export interface Advice {
  purpose: string;
  command: string;
}

/** Identifies an agent in a failure report. */
export interface AgentReference {
  id: string;
  structuralPath: string[];
  label?: string;
  attempt?: number;
  transcript?: string;
  role?: string;
  transport?: string;
  session?: SessionReference;
}

export interface AgentStatus {
  id: string;
  path: string;
  state: "cancelled" | "completed" | "failed" | "paused" | "queued" | "retrying" | "running" | "waiting_for_child";
  accounting: Accounting;
  lastEventAt: number;
  title: string;
  label?: string;
  role?: string;
  model?: string;
  attempt?: number;
  activity?: string;
  stalled?: boolean;
  looping?: boolean;
  reusedFrom?: string;
  transcript?: string;
  error?: Failure;
  attached?: "held" | "working";
  handle?: string;
  turn?: number;
  parentId?: string;
  queue?: string;
  worker?: string;
}

/** A model alias: `static` if a settings file defines it, and `dynamic` if an extension resolves it. */
export interface AliasEntry {
  name: string;
  kind: "dynamic" | "static";
  provenance: string;
  version?: string;
  headline?: string;
}

/** The model aliases in force. */
export interface Aliases {
  path: string;
  aliases: Record<string, string>;
}

/** Answer an `action.dialog`, by its number and on the same connection. Without a `value`, dismiss it. */
export interface AnswerDialog {
  key: string;
  dialog: number;
  value?: boolean | string;
}

/** Deliver the value of a `session.callTool`, or its `error`. If the result is `taken`, it is on disk. */
export interface AnswerTool {
  runId: string;
  path: string;
  value?: unknown;
  error?: string;
}

/** One text of a run, such as its script, a prompt or a transcript. */
export interface Artifact {
  text: string;
  format: "dot" | "js" | "json" | "md" | "txt";
  elements?: unknown[];
}

/** Where a run's files are. */
export interface Artifacts {
  runDirectory: string;
  journalPath: string;
}

/** Run `piewfctl attach` in a new pane of the tmux or Herdr that the caller is in. */
export interface AttachInPane {
  runId: string;
  agent?: string;
  context?: Context;
}

/** Subscribe to the `session.*` notifications of a Pi session's runs, for as long as the connection lasts. */
export interface Attend {
  sessionId: string;
  cwd: string;
}

/** One thing that a run waits on. */
export interface Blocker {
  kind: string;
  message: string;
  name?: string;
  prompt?: string;
  context?: unknown;
  contextCut?: boolean;
  path?: string;
  worktree?: string;
  choices?: string[];
  proposalId?: string;
  proposed?: Partial<Record<"agentLaunches" | "costUsd" | "durationMs" | "tokens", Partial<Record<"hard" | "soft", number>>>>;
  nextStep?: NextStep;
  shorthands?: Record<string, string>;
  freeform?: boolean;
  provider?: string;
  model?: string;
  until?: number;
  command?: string;
  beforeCommand?: string;
}

/** Input tokens, by what the provider's prompt cache did with them. */
export interface CacheUsage {
  read: number;
  write: number;
  uncached: number;
}

/** A script calls a tool of the session. After a restart the same call may come again, and must not run again. */
export interface CallTool {
  runId: string;
  path: string;
  name: string;
  args: Record<string, unknown>;
}

/** Abort an action that this connection is running, as closing the connection would. */
export interface CancelAction {
  key: string;
}

/** A script no longer wants the result of a tool call. */
export interface CancelTool {
  runId: string;
  path: string;
}

/** What a workflow can use. The lists are sorted by name, and aliases' targets are left out. */
export interface Catalog {
  functions: FunctionEntry[];
  modelAliasEntries: AliasEntry[];
  settings: Record<string, unknown>;
  warnings?: string[];
  roles?: RoleEntry[];
  problems?: Problem[];
  scripts?: ScriptEntry[];
}

/** The caller's folder, environment and Pi session. A missing `cwd` or `env` is read from the calling process. */
export interface Context {
  cwd?: string;
  env?: Record<string, string>;
  sessionId?: string;
  trusted?: boolean;
  model?: string;
  tools?: SessionTools;
  extensions?: string[];
}

/** The run's totals at a moment, as its budget counts them. */
export interface CostPoint {
  at: number;
  costUsd: number;
  tokens: number;
  cacheWrite?: number;
}

export interface DaemonInfo {
  version: string;
  protocol: number;
  pid: number;
  socket: string;
  home: string;
  startedAt: number;
  activeRuns: number;
}

/** Delete an ended run with its worktrees and branches. `force` also deletes work that exists nowhere else. */
export interface Delete {
  runId: string;
  force?: boolean;
  context?: Context;
}

/** A run of the session has been deleted. */
export interface Deleted {
  runId: string;
}

/** Whether one run was deleted. */
export interface Deletion {
  runId: string;
  workflowName: string;
  deleted: boolean;
  reason?: string;
}

/** How a Pi session gets a run's result. */
export interface Delivery {
  mode: "background" | "foreground";
  state: "attached" | "delivered" | "pending";
}

/** Move a run to the background, for its retries and resumes too. */
export interface Detach {
  runId: string;
  context?: Context;
}

/** A dialog that an action shows. All kinds but `notify` wait for an answer. Sanitise its text before display. */
export interface Dialog {
  number: number;
  kind: "confirm" | "input" | "notify" | "select";
  title: string;
  text?: string;
  options?: string[];
  level?: "error" | "info" | "warning";
}

export interface Diff {
  worktrees: WorktreeDiff[];
  notes?: string[];
}

/** Remove an ended run's worktrees and branches, and keep its log. `force` also drops what the log lacks. */
export interface Drop {
  runId: string;
  worktrees?: string[];
  force?: boolean;
  context?: Context;
}

/** Whether one worktree was dropped. */
export interface Dropped {
  name: string;
  dropped: boolean;
  reason?: string;
  losses?: string[];
}

/** What a dry run has simulated. */
export interface DryRun {
  agents: Record<string, number>;
  commands: number;
  questions: number;
}

/** Apply any `changes` to the model aliases' file, and return the aliases in force. Null removes an alias. */
export interface EditAliases {
  changes?: Record<string, string | null>;
  context?: Context;
}

/** A few words on what an operation is doing. A client adds the time, so that it can keep counting. */
export interface Fact {
  text: string;
  tone?: "active" | "quiet" | "warning";
  since?: number;
  until?: number;
}

/** An error as data: in an event, an outcome or a status. */
export interface Failure {
  code: string;
  message: string;
  line?: number;
  nextStep?: NextStep;
  beforeCommand?: string;
  scriptFault?: boolean;
}

/** Why a run failed and what a retry would keep, short enough for a model's context. Lists hold 16 at most. */
export interface FailureReport {
  runId: string;
  workflowName: string;
  state: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped";
  failedAt: string | null;
  error: Failure;
  completedSiblingAgents: AgentReference[];
  completedSiblingPaths: string[];
  retry: RetryAdvice;
  artifacts: Artifacts;
  failedAgent?: AgentReference;
}

export interface FileChange {
  path: string;
  added: number;
  removed: number;
  binary?: boolean;
  oldPath?: string;
}

/** A function that an extension registers for workflows. `input` and `output` are JSON Schemas. */
export interface FunctionEntry {
  name: string;
  version: string;
  headline: string;
  description: string;
  input: Record<string, unknown>;
  output: Record<string, unknown>;
  file: string;
  source?: string;
  dependencies?: string[];
}

/** Return a text of the operation at `path`, such as its prompt, or else the run's own script or result. */
export interface GetArtifact {
  runId: string;
  kind: "command" | "context" | "prompt" | "result" | "script" | "systemPrompt" | "transcript" | "output";
  path?: string;
  agent?: string;
  commands?: string[];
  follow?: boolean;
  seen?: Record<string, Mark>;
  render?: boolean;
}

/** List the registered functions and model aliases that the caller's workflows can use, and their settings. */
export interface GetCatalog {
  context?: Context;
}

/** Return the changes committed by a run and the runs that it builds on, or only by `node` (as in `fork`). */
export interface GetDiff {
  runId: string;
  node?: string;
  stat?: boolean;
  context?: Context;
}

/** Return a run's `graph`, laid out by the Graphviz on the caller's PATH. */
export interface GetGraphImage {
  runId: string;
  context?: Context;
}

/** List runs as `list` does, with what each live one is doing. */
export interface GetOverviews {
  limit?: number;
}

/** Summarise one run and its agents. A Pi session sees its own runs, and those of its folder. */
export interface GetStatus {
  runId: string;
  context?: Context;
}

/** Return a run's operations, tool calls and cost over time, as far as they changed since the event `after`. */
export interface GetTimeline {
  runId: string;
  after?: number;
}

/** Return a run's phases, scopes and operations. With `limit`, summarise only the busiest and newest. */
export interface GetTree {
  runId: string;
  limit?: number;
  why?: boolean;
}

/** A run's graph, as Graphviz drew it. */
export interface GraphImage {
  svg: string;
}

/** Describe the daemon. Calling this is optional. It fails if `protocol` is given and is not the daemon's. */
export interface Hello {
  protocol?: number;
  version?: string;
}

/** A time that does not count toward the run's duration: it was halted, or waited for a person or a provider. */
export interface IdlePeriod {
  seq: number;
  since: number;
  until?: number;
}

/** Start a run that lands an ended run's worktrees, one after another. It fails unless all of them land. */
export interface Land {
  foreground?: boolean;
  wait?: boolean;
  autoApprove?: boolean;
  context?: Context;
  runId: string;
  worktrees?: string[];
  onto?: string;
  check?: string;
  resolve?: boolean;
  budget?: unknown;
  keepCommits?: boolean;
  message?: string;
  pr?: boolean;
  always?: boolean;
  idempotencyKey?: string;
}

/** Where a worktree's changes have gone. */
export interface Landed {
  tip: string;
  onto: string;
  commit: string | null;
  check?: string;
  pullRequest?: string;
  earlier?: string[];
}

/** A row of the timeline: a phase, a scope or an operation, grouped as in the tree. */
export interface Lane {
  id: string;
  seq: number;
  kind: string;
  title: string;
  state: "cancelled" | "completed" | "failed" | "paused" | "queued" | "retrying" | "running" | "waiting_for_child";
  displayState: "cancelled" | "completed" | "failed" | "paused" | "queued" | "retrying" | "running" | "waiting_for_child" | "awaiting_input" | "looping" | "reused" | "stalled";
  stretches: Segment[];
  startedAt?: number;
  endedAt?: number;
  parent?: string;
  scope?: string[];
  tally?: Partial<Record<"cancelled" | "completed" | "failed" | "paused" | "queued" | "retrying" | "running" | "waiting_for_child", number>>;
  cost?: number;
  follows?: string;
  lastChild?: string;
  reusedFrom?: string;
  worktree?: string;
  queue?: string;
  worker?: string;
  error?: Failure;
  artifacts?: ("command" | "context" | "prompt" | "result" | "script" | "systemPrompt" | "transcript")[];
  change?: string;
  accounting?: Accounting;
  model?: string;
  role?: string;
  attempts?: number;
  steering?: string[];
  exitCode?: number;
  variables?: string[];
  answer?: string;
}

/** How the last command that ran on a worktree's files ended. A landing's check is one. */
export interface LastCommand {
  title: string;
  exitCode: number | null;
  isStale?: boolean;
}

/** Start a run of `script` or `scriptPath`. A launch that is refused creates no run. */
export interface Launch {
  foreground?: boolean;
  wait?: boolean;
  autoApprove?: boolean;
  context?: Context;
  name?: string;
  defaultName?: string;
  description?: string;
  script?: string;
  scriptPath?: string;
  args?: unknown;
  concurrency?: number;
  budget?: unknown;
  parentRunId?: string;
  idempotencyKey?: string;
  goal?: string;
  dryRun?: boolean;
  retro?: boolean;
  sandbox?: "bubblewrap" | "local";
  network?: boolean;
  dialect?: "claude" | "pi";
  on?: string;
}

/** What the journal of a run of pi-extensible-workflows says of its operations. */
export interface Legacy {
  replayablePaths: string[];
  incompletePaths: string[];
}

/** An event for other extensions. It holds no prompt, result or source. */
export interface Lifecycle {
  name: string;
  payload: Record<string, unknown>;
}

/** List runs, newest first: those launched in or below `cwd`, or else all. `limit` hides only ended ones. */
export interface List {
  cwd?: string;
  limit?: number;
  sessionId?: string;
  legacy?: boolean;
}

/** List the actions that extensions offer for the latest attempt of an agent, which is named as for `steer`. */
export interface ListActions {
  runId: string;
  agent: string;
  context?: Context;
}

/** A run's summary in the result of `list`. */
export interface Listed {
  runId: string;
  workflowName: string;
  state: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped";
  cwd: string;
  runDirectory: string;
  createdAt: number;
  updatedAt: number;
  usage: Usage;
  sessionId?: string;
  parentRunId?: string;
  error?: Failure;
  subagent?: boolean;
  simulated?: boolean;
  nulls?: number;
  displayState?: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped" | "needs_person" | "stalled" | "waiting";
  clockRunning?: boolean;
  isRetry?: boolean;
  carried?: Usage;
  legacy?: boolean;
}

export interface LogLine {
  at: number;
  source: "run" | "script" | "warning";
  text: string;
}

/** A position in a command's output, in characters. */
export interface Mark {
  start?: number;
  stdout?: number;
  stderr?: number;
  ended?: boolean;
}

/** The action that an error advises, as an RPC call, for clients other than `piewfctl`. */
export interface NextStep {
  command: string;
  method: string;
  params: Record<string, unknown>;
}

/** A row of the tree: a phase, a scope or an operation. */
export interface Node {
  id: string;
  kind: string;
  title: string;
  state: "cancelled" | "completed" | "failed" | "paused" | "queued" | "retrying" | "running" | "waiting_for_child";
  displayState?: "cancelled" | "completed" | "failed" | "paused" | "queued" | "retrying" | "running" | "waiting_for_child" | "awaiting_input" | "looping" | "reused" | "stalled";
  activity?: Fact[];
  trail?: string[];
  startedAt?: number;
  endedAt?: number;
  accounting?: Accounting;
  children?: Node[];
  hidden?: number;
  tally?: Partial<Record<"cancelled" | "completed" | "failed" | "paused" | "queued" | "retrying" | "running" | "waiting_for_child", number>>;
  worktree?: string;
  reused?: boolean;
  error?: Failure;
  agentId?: string;
  model?: string;
  role?: string;
  attempt?: number;
  toolCalls?: ToolCall[];
  lastEventAt?: number;
  stalled?: boolean;
  attached?: "held" | "working";
  command?: string;
  lastLine?: string;
  exitCode?: number;
  until?: number;
  artifacts?: ("command" | "context" | "prompt" | "result" | "script" | "systemPrompt" | "transcript")[];
}

/** One failure for which a script received `null`. */
export interface NullFailure {
  error: Failure;
  path?: string;
  title?: string;
}

/** The failures for which a script received `null`. */
export interface Nulls {
  count: number;
  codes: Record<string, number>;
  first: NullFailure[];
  message: string;
  nextStep?: NextStep;
  beforeCommand?: string;
}

export interface OfferedAction {
  name: string;
  label: string;
}

export interface OfferedActions {
  actions?: OfferedAction[];
  problems?: string[];
}

/** Serve the page on loopback. Any run that is resumed or retried from the page gets the caller's environment. */
export interface OpenPage {
  runId?: string;
  port?: number;
  context?: Context;
}

export interface PageAddress {
  url: string;
}

/** The tmux or Herdr pane that `attach.pane` opened. */
export interface Pane {
  multiplexer: "herdr" | "tmux";
  id: string;
}

/** Let a run's current operations finish, and start no more until it is resumed. */
export interface Pause {
  runId: string;
  context?: Context;
}

/** An extension, a role or another resource of the project that failed to load. */
export interface Problem {
  kind: "extension" | "model" | "other" | "prompt" | "roles" | "settings";
  message: string;
  source?: string;
}

/** A run of the session has changed. The tree has only its most active and most recent operations. */
export interface Progress {
  tree: Tree;
}

/** One reason for a run's present state, with what to type next. */
export interface Reason {
  kind: string;
  message: string;
  details?: string[];
  advice?: Advice[];
  needsPerson?: boolean;
  command?: string;
  beforeCommand?: string;
  question?: string;
}

/** Announce that a session is about to disconnect and reconnect, so that its tool calls wait for it. */
export interface Reload {
  sessionId: string;
}

/** Answer a budget proposal or a checkpoint with `approved`, or a question with `text`. */
export interface Respond {
  runId: string;
  proposalId?: string;
  name?: string;
  approved?: boolean;
  text?: string;
  context?: Context;
}

/** The result of `respond`. */
export interface Responded {
  accepted: boolean;
  state: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped" | "checkpoint_answered" | "not_pending";
  approved: boolean | null;
  reason: "approved" | "checkpoint" | "proposal_not_pending" | "rejected";
  retryRunId?: string;
}

/** Interrupt a hung agent, and make it continue from its last finished turn. */
export interface Restart {
  runId: string;
  agent: string;
  context?: Context;
}

/** Continue a run that is paused, interrupted or out of budget. A `budget` that raises a limit needs approval. */
export interface Resume {
  foreground?: boolean;
  wait?: boolean;
  autoApprove?: boolean;
  context?: Context;
  runId: string;
  expectedState?: string;
  budget?: unknown;
}

/** Start a linked run that reuses what an ended one completed, with another script if one is given. */
export interface Retry {
  foreground?: boolean;
  wait?: boolean;
  autoApprove?: boolean;
  context?: Context;
  runId: string;
  expectedState?: string;
  script?: string;
  scriptPath?: string;
  rerun?: string[];
  idempotencyKey?: string;
  byPerson?: boolean;
}

/** What a retry of a failed run would reuse, and what it would run again. */
export interface RetryAdvice {
  sourceRunId: string;
  action: string;
  completedPaths: string[];
  incompletePaths: string[];
  namedWorktrees: string[];
  warning: string;
  needsEdit?: boolean;
}

/** Start a new subagent with the task of a failed or stopped one. */
export interface RetrySubagent {
  foreground?: boolean;
  wait?: boolean;
  autoApprove?: boolean;
  context?: Context;
  runId: string;
  idempotencyKey?: string;
}

export interface RoleEntry {
  name: string;
  file: string;
  description?: string;
  extension?: string;
  model?: string;
}

/** Run a listed action, and return when it ends. Its `action.dialog` notifications carry the caller's `key`. */
export interface RunAction {
  runId: string;
  agent: string;
  action: string;
  key: string;
  context?: Context;
}

/** A run's outcome or question. It is sent on each connection until the session acknowledges it. */
export interface RunNotice {
  run: Summary;
  seq: number;
  foreground: boolean;
  result?: RunResult;
  question?: Blocker;
}

/** A run in the page's list. Only a live run has more than its summary and display state. */
export interface RunOverview {
  run: Summary;
  displayState: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped" | "needs_person" | "stalled" | "waiting";
  phase?: string;
  running?: number;
  stalled?: number;
  obstacles?: string[];
  legacy?: boolean;
  need?: string;
}

/** The state of a run that was just started, resumed or paused, or the outcome of an inactive run. */
export interface RunResult {
  runId: string;
  state: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped" | "awaiting_approval";
  parentRunId?: string;
  proposalId?: string;
  since?: number;
  seq?: number;
  value?: unknown;
  resultPath?: string;
  resultBytes?: number;
  error?: Failure;
  failedAt?: string;
  diagnostics?: FailureReport;
  usage?: Usage;
  worktrees?: WorktreeSummary[];
  dryRun?: DryRun;
  retroPath?: string;
  nulls?: Nulls;
  warnings?: string[];
  advice?: Advice[];
}

/** Start a run of one agent. It is refused if the session already has `concurrency` subagents active. */
export interface RunSubagent {
  foreground?: boolean;
  wait?: boolean;
  autoApprove?: boolean;
  context?: Context;
  prompt: string;
  options?: Record<string, unknown>;
  worktree?: string;
  idempotencyKey?: string;
}

/** A saved script. */
export interface ScriptEntry {
  name: string;
  file: string;
  description?: string;
  whenToUse?: string;
}

/** A period of one kind of activity. It lasts until the next segment begins, or its lane ends. */
export interface Segment {
  doing: "queued" | "reused" | "running" | "waiting";
  since: number;
}

export interface SessionReference {
  transport: string;
  sessionId: string;
  locator?: unknown;
}

/** The tools of the Pi session that launches a run, which limit what the run may use. */
export interface SessionTools {
  active: string[];
  known: string[];
  callable: string[];
}

/** An attempt action calls its `ui`. This goes to the connection that runs the action, whether it attends or not. */
export interface ShowDialog {
  key: string;
  dialog: Dialog;
}

/** The result of `status`: a run's state, usage and agents, and what it waits on. */
export interface Status {
  runId: string;
  workflowName: string;
  state: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped";
  cwd: string;
  runDirectory: string;
  createdAt: number;
  lastSeq: number;
  usage: Usage;
  agents: AgentStatus[];
  parentRunId?: string;
  budget?: Partial<Record<"agentLaunches" | "costUsd" | "durationMs" | "tokens", Partial<Record<"hard" | "soft", number>>>>;
  budgetVersion?: number;
  crossings?: Record<string, ("agentLaunches" | "costUsd" | "durationMs" | "tokens")[]>;
  phase?: string;
  error?: Failure;
  failedAt?: string;
  waitingOn?: Blocker[];
  worktrees?: WorktreeSummary[];
  warnings?: string[];
  delivery?: Delivery;
  dryRun?: DryRun;
  retroPath?: string;
  nulls?: Nulls;
  advice?: Advice[];
  displayState?: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped" | "needs_person" | "stalled" | "waiting";
}

/** Send an agent text to read before its next turn. `agent` is its number, ID, path or label. */
export interface Steer {
  runId: string;
  agent: string;
  text: string;
  context?: Context;
}

/** End a run and all its processes, and return when they are gone. */
export interface Stop {
  runId: string;
  context?: Context;
}

/** The result of `stop`. */
export interface Stopped {
  runId: string;
  state: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped" | "unknown";
  stopped: boolean;
  reason?: "already_terminal" | "unknown_run";
  message?: string;
}

/** The few facts about a run that lists show. */
export interface Summary {
  runId: string;
  workflowName: string;
  state: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped";
  cwd: string;
  runDirectory: string;
  createdAt: number;
  updatedAt: number;
  usage: Usage;
  sessionId?: string;
  parentRunId?: string;
  error?: Failure;
  subagent?: boolean;
  simulated?: boolean;
  nulls?: number;
  displayState?: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped" | "needs_person" | "stalled" | "waiting";
  clockRunning?: boolean;
  isRetry?: boolean;
  carried?: Usage;
}

/** What has changed in a run since the event `after`. */
export interface Timeline {
  run: Summary;
  at: number;
  seq: number;
  displayState: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped" | "needs_person" | "stalled" | "waiting";
  lanes?: Lane[];
  calls?: ToolSpan[];
  lulls?: IdlePeriod[];
  costs?: CostPoint[];
  lines?: LogLine[];
  last?: string;
  stalled?: string[];
  description?: string;
  budget?: Partial<Record<"agentLaunches" | "costUsd" | "durationMs" | "tokens", Partial<Record<"hard" | "soft", number>>>>;
  crossings?: Record<string, ("agentLaunches" | "costUsd" | "durationMs" | "tokens")[]>;
  waitingOn?: Blocker[];
  worktrees?: WorktreeSummary[];
  commits?: number;
  graphSeq?: number;
  family?: Summary[];
  forkedFrom?: string;
  lands?: string;
  landCheck?: string;
  nulls?: Nulls;
}

export interface ToolCall {
  id: string;
  name: string;
}

/** One tool call of an agent. */
export interface ToolSpan {
  seq: number;
  lane: string;
  name: string;
  startedAt: number;
  endedAt?: number;
  failed?: boolean;
}

/** A run with its phases, scopes and operations. */
export interface Tree {
  run: Summary;
  at: number;
  displayState: "awaiting_input" | "budget_exhausted" | "completed" | "failed" | "interrupted" | "paused" | "pausing" | "queued" | "running" | "stopped" | "needs_person" | "stalled" | "waiting";
  foreground: boolean;
  accounting: Accounting;
  tally: Partial<Record<"cancelled" | "completed" | "failed" | "paused" | "queued" | "retrying" | "running" | "waiting_for_child", number>>;
  nodes: Node[];
  working?: number;
  hidden?: number;
  description?: string;
  budget?: Partial<Record<"agentLaunches" | "costUsd" | "durationMs" | "tokens", Partial<Record<"hard" | "soft", number>>>>;
  budgetVersion?: number;
  crossings?: Record<string, ("agentLaunches" | "costUsd" | "durationMs" | "tokens")[]>;
  waitingOn?: Blocker[];
  worktrees?: WorktreeSummary[];
  warnings?: string[];
  logs?: string[];
  lands?: string;
  extended?: boolean;
  why?: Reason[];
  legacy?: Legacy;
}

/** A run's totals, in the dimensions that a budget limits, and its use of the prompt cache. */
export interface Usage {
  tokens: number;
  costUsd: number;
  durationMs: number;
  agentLaunches: number;
  cache?: CacheUsage;
}

/** Wait until the run ends, is interrupted or runs out of budget, and return its result. */
export interface Wait {
  runId: string;
}

/** The first notification on a connection, with the runs that the session should know of. */
export interface Welcome {
  interrupted: string[];
  elsewhere: Summary[];
  owed?: string[];
}

export interface WorktreeDiff {
  name: string;
  branch: string;
  base: string;
  tip: string;
  files: FileChange[];
  patchBase64?: string;
}

export interface WorktreeSummary {
  name: string;
  path: string;
  branch: string;
  changed: boolean;
  snapshot?: string;
  lastCommand?: LastCommand;
  landed?: Landed;
  dropped?: boolean;
  launchBranch?: string;
  landable?: boolean;
  heldBack?: string;
  text?: string;
}
