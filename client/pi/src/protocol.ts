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
  "fork": [Fork, RunResult];
  "resume": [Resume, RunResult];
  "subagent.run": [RunSubagent, RunResult];
  "subagent.retry": [RetrySubagent, RunResult];
  "respond": [Respond, Responded];
  "pause": [Pause, RunResult];
  "stop": [Stop, Stopped];
  "steer": [Steer, AgentStatus];
  "restart": [Restart, AgentStatus];
  "attach": [Attach, Attached];
  "attach.pane": [AttachInPane, Pane];
  "delete": [Delete, Deletion];
  "cleanup": [Cleanup, Deletion[]];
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
  "rpc.discover": [Discover, Record<string, unknown>];
  "catalog": [GetCatalog, Catalog];
  "doctor": [Doctor, Report];
  "aliases": [EditAliases, Aliases];
  "providers": [GetProviders, Providers];
  "usage": [GetUsage, UsageReport];
  "status": [GetStatus, Status];
  "tree": [GetTree, Tree];
  "graph": [Draw, Drawing];
  "dump": [Dump, Dumped];
  "diff": [GetDiff, Diff];
  "artifact": [GetArtifact, Artifact];
  "transcript": [GetTranscript, Artifact];
  "list": [List, Listed[]];
  "subscribe": [Subscribe, Delivered];
  "trajectory.open": [OpenPage, PageAddress];
  "trajectory.close": [ClosePage, Accepted];
  "trajectory.runs": [GetOverviews, RunOverview[]];
  "trajectory.timeline": [GetTimeline, Timeline];
  "trajectory.picture": [GetGraphImage, GraphImage];
  "trajectory.report": [Export, Exported];
  "plan": [PlanRetry, Plan];
  "check": [Check, Checked];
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

/** A provider, address and key. Rate limits and quotas apply to this combination. */
export interface Account {
  provider: string;
  address: string;
  credential: string;
  model?: string;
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

/** An agent's configuration as it would be just before its first request. */
export interface AgentInspection {
  model: AgentModel;
  tools: string[];
  resources: ResourceSummary;
  systemPrompt: AgentPrompt;
  setup: AgentSetup;
  settings: Record<string, unknown>;
}

export interface AgentModel {
  provider: string;
  model: string;
  thinking: string;
}

export interface AgentPrompt {
  probe: string;
  expandedProbe: string;
  text: string;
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

export interface AgentSetup {
  hooks: string[];
  diagnostics: Finding[];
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

/** Move an agent to the caller's terminal at its next turn boundary, and return when it is back in the run. */
export interface Attach {
  runId: string;
  agent?: string;
  context?: Context;
}

/** Run `piewfctl attach` in a new pane of the tmux or Herdr that the caller is in. */
export interface AttachInPane {
  runId: string;
  agent?: string;
  context?: Context;
}

/** The result of `attach`. With neither `released` nor `copy`, the agent was cancelled in the terminal. */
export interface Attached {
  agent: string;
  title: string;
  released?: "answered" | "budget" | "deferred" | "failed" | "left" | "lost";
  error?: Failure;
  copy?: Copy;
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
  choices?: string[];
  proposalId?: string;
  proposed?: Partial<Record<"agentLaunches" | "costUsd" | "durationMs" | "tokens", Partial<Record<"hard" | "soft", number>>>>;
  nextStep?: NextStep;
  shorthands?: Record<string, string>;
  freeform?: boolean;
  provider?: string;
  until?: number;
  command?: string;
  beforeCommand?: string;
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

/** Validate a script or a graph as a launch would, without running it. */
export interface Check {
  script?: string;
  scriptPath?: string;
  args?: unknown;
  goal?: string;
  dialect?: "claude" | "pi";
  context?: Context;
}

/** The result of `check`. */
export interface Checked {
  valid: boolean;
  diagnostics: Diagnostic[];
  nodes?: number;
  edges?: number;
  dialect?: "claude" | "pi";
}

/** Delete the old, ended runs of the caller's folder, except those that `delete` would refuse. */
export interface Cleanup {
  olderThanDays?: number;
  dryRun?: boolean;
  context?: Context;
}

/** Stop serving the page, and forget its token and its environment. */
export interface ClosePage {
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

/** How to inspect an inactive agent. Run `pi` with `--session` on a copy of `transcript`, never on the original. */
export interface Copy {
  pi: Open;
  transcript: string;
  systemPrompt?: string;
  length?: number;
}

/** The run's totals at a moment, as its budget counts them. */
export interface CostPoint {
  at: number;
  costUsd: number;
  tokens: number;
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

/** The result of `subscribe`, sent after the last event. */
export interface Delivered {
  runId: string;
  lastSeq: number;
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

/** An error or a warning about a script or a graph. */
export interface Diagnostic {
  rule: string;
  severity: "error" | "warning";
  message: string;
  line: number | null;
  file?: string;
  nodeId?: string;
  edge?: string[];
  fix?: string;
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

/** Return the OpenRPC document of these methods. */
export interface Discover {
}

/** Diagnose the configuration that a launch from the caller's folder would use. No model is called. */
export interface Doctor {
  agentOptions?: Record<string, unknown>;
  prompt?: string;
  context?: Context;
}

/** Return DOT text for Graphviz: of a run, coloured by state, or of the graph in `script` or `scriptPath`. */
export interface Draw {
  runId?: string;
  script?: string;
  scriptPath?: string;
  args?: unknown;
  context?: Context;
}

/** A graph or a run as DOT. */
export interface Drawing {
  dot: string;
  diagnostics?: Diagnostic[];
}

/** What a dry run has simulated. */
export interface DryRun {
  agents: Record<string, number>;
  commands: number;
  questions: number;
}

/** Export a run as files, built from its log alone. `output` is the absolute path of a new or empty folder. */
export interface Dump {
  runId: string;
  output: string;
  at?: number;
}

/** The result of `dump`. */
export interface Dumped {
  runId: string;
  output: string;
  seq: number;
  files: number;
}

/** Apply any `changes` to the model aliases' file, and return the aliases in force. Null removes an alias. */
export interface EditAliases {
  changes?: Record<string, string | null>;
  context?: Context;
}

/** Write a run's page, with its data, as one file. `output` is an absolute path that ends in `.html`. */
export interface Export {
  runId: string;
  output: string;
  context?: Context;
}

/** A report that has been written, with its size in bytes. */
export interface Exported {
  runId: string;
  output: string;
  size: number;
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
}

/** An error or a warning that the doctor found. */
export interface Finding {
  severity: "error" | "warning";
  code: string;
  message: string;
  source?: string;
  hint?: string;
}

/** Start a run that continues from a point in another, in copies of its worktrees as they were then. */
export interface Fork {
  foreground?: boolean;
  wait?: boolean;
  autoApprove?: boolean;
  context?: Context;
  runId: string;
  at: number | string;
  script?: string;
  scriptPath?: string;
  idempotencyKey?: string;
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

export interface FunctionHealth {
  name: string;
  description: string;
  valid: boolean;
}

/** Return a text of the operation at `path`, such as its prompt, or else the run's own script or result. */
export interface GetArtifact {
  runId: string;
  kind: "command" | "prompt" | "result" | "script" | "systemPrompt" | "transcript" | "output";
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

/** Return each provider's state, with the machine's ceilings and today's spend. */
export interface GetProviders {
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

/** Return the conversation in a Pi session file, as Markdown. `file` is an absolute path. */
export interface GetTranscript {
  file: string;
}

/** Return a run's phases, scopes and operations. With `limit`, summarise only the busiest and newest. */
export interface GetTree {
  runId: string;
  limit?: number;
  why?: boolean;
}

/** Return what all runs, including deleted ones, have spent in the last `days` days. */
export interface GetUsage {
  days?: number;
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

/** A row of the timeline: a phase, a scope or an operation, grouped as in the tree. */
export interface Lane {
  id: string;
  seq: number;
  kind: string;
  title: string;
  state: "cancelled" | "completed" | "failed" | "paused" | "queued" | "retrying" | "running" | "waiting_for_child";
  displayState: "cancelled" | "completed" | "failed" | "paused" | "queued" | "retrying" | "running" | "waiting_for_child" | "awaiting_input" | "reused" | "stalled";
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
  artifacts?: ("command" | "prompt" | "result" | "script" | "systemPrompt" | "transcript")[];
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

/** One settings file's own values, for the settings that extensions see file by file. */
export interface Layer {
  source: "global" | "project";
  path: string;
  tools?: string[];
  skills?: string[];
  extensions?: string[];
  extensionSettings?: Record<string, unknown>;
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
  legacy?: boolean;
}

export interface LogLine {
  at: number;
  source: "run" | "script" | "warning";
  text: string;
}

/** The result of checking one program or resource of the machine. */
export interface MachineCheck {
  name: "daemon" | "disk" | "git" | "node" | "pi";
  status: "error" | "ok" | "warning";
  detail: string;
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
  displayState?: "cancelled" | "completed" | "failed" | "paused" | "queued" | "retrying" | "running" | "waiting_for_child" | "awaiting_input" | "reused" | "stalled";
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
  artifacts?: ("command" | "prompt" | "result" | "script" | "systemPrompt" | "transcript")[];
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

/** The Pi command to run in the terminal. If the agent is restarted, that Pi exits and another `Open` follows. */
export interface Open {
  command: string[];
  cwd: string;
  env: Record<string, string>;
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

/** What a retry would reuse, and what it would run again. */
export interface Plan {
  reused: Planned[];
  rerun: Planned[];
  unreached: Planned[];
  notes: string[];
}

/** Report what a retry would reuse and what it would run, without starting it. */
export interface PlanRetry {
  runId: string;
  script?: string;
  scriptPath?: string;
  rerun?: string[];
  context?: Context;
}

/** One operation in a retry's plan, with why it is reused or run again. */
export interface Planned {
  path: string;
  kind: string;
  title: string;
  reason: string;
  lastTime: Usage | null;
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

/** The present load and health of one account. */
export interface ProviderState {
  account: Account;
  state: "login" | "quota" | "rate_limit" | "unreachable" | "ok" | "unknown";
  requests: number;
  waiting: number;
  window?: number;
  until?: number;
  resets?: boolean;
  detail?: string;
}

/** The result of `providers`: each account's state, and the machine's ceilings. */
export interface Providers {
  providers: ProviderState[];
  agents: number;
  maxAgents: number;
  commands: number;
  maxCommands: number;
  ceilings: Record<string, number>;
  todayUsd: number;
  settingsFile: string;
  dailyCostUsd?: number;
  problem?: string;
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
}

/** Announce that a session is about to disconnect and reconnect, so that its tool calls wait for it. */
export interface Reload {
  sessionId: string;
}

/** The doctor's report. A field that could not be determined is empty, and a diagnostic says why. */
export interface Report {
  cwd: string;
  agentDir: string;
  settingsPath: string;
  resourcePolicy: ResourcePolicy;
  settings: Settings;
  settingsSources: Record<string, string>;
  trust: Trust;
  defaultModel: string | null;
  activeTools: string[];
  piExtensions: string[];
  piSkills: string[];
  functions: FunctionHealth[];
  modelAliases: AliasEntry[];
  aliasTargets: Record<string, string>;
  agentInspection: AgentInspection;
  checks: MachineCheck[];
  diagnostics: Finding[];
}

/** The selectors in the settings, and which of Pi's skills, extensions and tools they select. */
export interface ResourcePolicy {
  globalSettingsPath: string;
  projectSettingsPath: string;
  projectTrusted: boolean;
  effective: Selectors;
  selectorSources: Record<string, Selectors>;
  selectedSkills: string[];
  selectedExtensions: string[];
  selectedTools: string[];
  unmatchedSkills: string[];
  unmatchedExtensions: string[];
  unmatchedTools: string[];
}

export interface ResourceSummary {
  skills: string[];
  extensions: string[];
  tools: string[];
  contextFiles: string[];
  selectorSources: Record<string, Selectors>;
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

/** How long ended runs are kept. One is deleted once it exceeds either limit. */
export interface Retention {
  olderThanDays?: number;
  maxTerminalRuns?: number;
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

export interface Selectors {
  skills: string[];
  extensions: string[];
  tools: string[];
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

/** Defaults, the global file, a trusted project's file and the launch's own options, merged in that order. */
export interface Settings {
  concurrency: number;
  modelAliases: Record<string, string>;
  fallbacks: Record<string, string[]>;
  tools: string[];
  skills: string[];
  extensions: string[];
  extensionSettings: Record<string, unknown>;
  worktreeSetup: string | null;
  retention: Retention;
  sources: Record<string, string>;
  layers: Layer[];
}

/** An attempt action calls its `ui`. This goes to the connection that runs the action, whether it attends or not. */
export interface ShowDialog {
  key: string;
  dialog: Dialog;
}

/** The tokens and cost of one day, project, model or run. */
export interface Spending {
  key: string;
  spent: Accounting;
  unpricedTokens?: number;
  name?: string;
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

/** Send each event whose `seq` is above `after` as an `event` notification, then return. */
export interface Subscribe {
  runId: string;
  after?: number;
  follow?: boolean;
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
  extended?: boolean;
  why?: Reason[];
  legacy?: Legacy;
}

/** Whether the project needs the user's trust and has it, and how that was decided. */
export interface Trust {
  required: boolean;
  trusted: boolean;
  source: string;
}

/** A run's totals, in the dimensions that a budget limits. */
export interface Usage {
  tokens: number;
  costUsd: number;
  durationMs: number;
  agentLaunches: number;
}

/** The result of `usage`: spending since a day, in total and by day, project, model and run. */
export interface UsageReport {
  since: string;
  total: Spending;
  days: Spending[];
  projects: Spending[];
  models: Spending[];
  runs: Spending[];
  dailyCostUsd?: number;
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
}
