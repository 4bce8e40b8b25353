// Made from the `piewf_protocol` package by `make types`. Edit that, not this.

export const RESULT_TOOL = "workflow_result";
export const VALUE_LIMIT = 10485760;
export const FRAME_LIMIT = 67108864;

export type Opening = Discover | Survey | Keep | Consult | Prepare | Identify | Invoke | Converse | Inspect | Offer | Act;
export type Order = Discover | Survey | Keep | Consult | Prepare | Identify | Invoke | Converse | Inspect | Offer | Act | Hand | Answer | Proceed | Again | Verdict | Steer | Abort;
export type Closing = Discovered | Surveyed | Done | Inspected | Offered | Answered | Failed;
export type Report = Discovered | Surveyed | Done | Inspected | Offered | Answered | Failed | Stepped | Asked | SetUp | Opened | Metered | SystemPrompt | Replied | Refused | Gate | Held | ToolStarted | ToolEnded | Proposed | ToolUse | Warned | Rejoined | StartChild | AwaitChild | SteerChild;
export type ContextScope = "cwd" | "global" | "project";

/** End the exchange now. A conversation leaves a session that a later `Converse` can continue. */
export interface Abort {
  type: "abort";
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

/** Run one of those. */
export interface Act {
  type: "act";
  project: Project;
  records: AttemptRecords;
  name: string;
}

/** The answer to a `Refused` that the governor sees to: come to the gate again at once. */
export interface Again {
  type: "again";
}

/** What setup hooks and transports are told of an agent, and what they are held to. */
export interface AgentCall {
  path: string;
  label: string;
  options: Record<string, unknown>;
  identity: AgentIdentity;
  attempt: number;
  excludedTools: string[];
  aliases: Record<string, string>;
  spent?: Accounting;
  interrupted?: SessionReference;
  guards?: Guards;
}

export interface AgentIdentity {
  structuralPath: string[];
  callSite: string;
  occurrence: number;
  parentBreadcrumb?: string;
  worktreeOwner?: string;
}

/** A model alias: `static` if a settings file defines it, and `dynamic` if an extension resolves it. */
export interface AliasEntry {
  name: string;
  kind: "dynamic" | "static";
  provenance: string;
  version?: string;
  headline?: string;
}

/** What a person said to an `Asked`, or None if they dismissed it. */
export interface Answer {
  type: "answer";
  dialog: number;
  value: boolean | string | null;
}

export interface Answered {
  type: "answered";
  value: unknown;
  spent: Accounting;
}

export interface Asked {
  type: "asked";
  dialog: Dialog;
}

/** What an attempt action is shown, in the shapes of the module's `agents.ts`. */
export interface AttemptRecords {
  runId: string;
  path: string;
  agent: Record<string, unknown>;
  attempt: Record<string, unknown>;
  run?: Record<string, unknown>;
}

export interface AwaitChild {
  type: "awaitChild";
  call: number;
  id: string;
}

/** The names that an agent's selectors choose from. */
export interface Capabilities {
  tools: string[];
  skills: string[];
  extensions: string[];
}

/** What preparation hooks work on. The three lists are selectors. */
export interface Configuration {
  tools: string[];
  skills: string[];
  extensions: string[];
  systemPromptAppend: string;
  settings: Record<string, unknown>;
  label?: string;
  model?: string;
  contextFiles?: ("cwd" | "global" | "project")[];
  systemPrompt?: string;
}

/** The sandbox of an agent's `bash`, `write` and `edit`. */
export interface Confined {
  command: string[];
  workspace: string;
  network: boolean;
}

/** Have the validators judge the settings, and resolve these dynamic aliases. The value maps each to its target. */
export interface Consult {
  type: "consult";
  project: Project;
  layers: Layer[];
  settings: Record<string, unknown>;
  aliases: string[];
  model: string | null;
}

/** What makes a task a later turn of a handle. Only the entries of its `section` count as its work and its cost. */
export interface Continuation {
  section: string;
  after: string;
}

/** Work on a task until there is a result. If `session_file` already holds the task, go on from there. */
export interface Converse {
  type: "converse";
  project: Project;
  cwd: string;
  env: Record<string, string>;
  sessionFile: string;
  prompt: string;
  notes: string[];
  model: string;
  thinking: string;
  tools: string[];
  extensions: string[];
  skills: Skill[];
  contextFiles: ("cwd" | "global" | "project")[];
  outputSchema: Record<string, unknown> | null;
  continuation?: Continuation;
  childTools?: string[];
  systemPrompt?: string;
  basePrompt?: string;
  systemPromptAppend?: string;
  settings?: Record<string, unknown>;
  display?: Display;
  call?: AgentCall;
  confined?: Confined;
  worktree?: InWorktree;
  hasToolHooks?: boolean;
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

/** List a folder's extensions without running any. With `trusted` unset, Pi's own decision applies. */
export interface Discover {
  type: "discover";
  cwd: string;
  trusted: boolean | null;
  brought?: string[];
}

export interface Discovered {
  type: "discovered";
  trusted: boolean;
  extensions: string[];
  trustRequired?: boolean;
  trustSource?: string;
  registrants?: string[];
  unasked?: boolean;
}

/** How a host that runs in a terminal is to show its one agent. */
export interface Display {
  title: string;
  held: boolean;
}

/** Closes an exchange that has no answer of its own. */
export interface Done {
  type: "done";
  value: unknown;
}

/** Closes any exchange. After `Abort` the code is CANCELLED. */
export interface Failed {
  type: "failed";
  failure: Failure;
  spent?: Accounting;
  hook?: string;
}

/** An error as data: in an event, an outcome or a status. */
export interface Failure {
  code: string;
  message: string;
  line?: number;
  nextStep?: NextStep;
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

/** More work is about to begin, and waits for `Proceed`. A result is never held up. */
export interface Gate {
  type: "gate";
  before: "tools" | "turn";
}

/** The versions that the host turned out to run on. */
export interface Greeting {
  pi: string;
  node: string | null;
}

/** What a child is held to, of all that setup hooks did to its ancestors. */
export interface Guards {
  hooks: string[];
  options: Record<string, unknown>;
  standIns: string[];
}

/** The outcome of one of a body's calls, or the answer to a `ChildRequest`. */
export interface Hand {
  type: "hand";
  call: number;
  value: unknown;
  failure: Failure | null;
  path: string;
}

/** A person has interrupted an agent that worked by itself in a terminal, and it now waits for them. */
export interface Held {
  type: "held";
}

/** The value is the `Account` that this model is asked on. */
export interface Identify {
  type: "identify";
  project: Project;
  model: string;
}

/** The worktree that an agent works in, and the user's checkout that it stands for. All three are top folders. */
export interface InWorktree {
  root: string;
  checkout: string;
  store: string;
}

/** Run the setup hooks for inspection, and say what the agent would have. No model is asked, and no file written. */
export interface Inspect {
  type: "inspect";
  converse: Converse;
}

export interface Inspected {
  type: "inspected";
  systemPrompt: string;
  tools: string[];
  prompt: string;
  model: string;
  thinking: string;
  cwd: string;
  extensions: string[];
  skills: Skill[];
  hooks: string[];
  transport: string;
  warnings?: string[];
}

/** Run a registered function's body from the top. */
export interface Invoke {
  type: "invoke";
  project: Project;
  run: RunFacts;
  name: string;
  input: Record<string, unknown>;
  settings: Record<string, unknown>;
  path: string;
}

/** Until this is aborted, serve orders for `project` from its last survey, whatever later surveys find. */
export interface Keep {
  type: "keep";
  project: Project;
  run: RunFacts;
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

/** Another transport's session may spend between its replies. */
export interface Metered {
  type: "metered";
  spent: Accounting;
}

/** The action that an error advises, as an RPC call, for clients other than `piewfctl`. */
export interface NextStep {
  command: string;
  method: string;
  params: Record<string, unknown>;
}

/** List the attempt actions that are visible for an agent. */
export interface Offer {
  type: "offer";
  project: Project;
  records: AttemptRecords;
}

export interface Offered {
  type: "offered";
  offered: OfferedActions;
}

export interface OfferedAction {
  name: string;
  label: string;
}

export interface OfferedActions {
  actions?: OfferedAction[];
  problems?: string[];
}

export interface Opened {
  type: "opened";
  sessionId: string;
  thinking: string;
  spent: Accounting;
  transport?: string;
  locator?: unknown;
}

export interface OrderEnvelope {
  exchange: number;
  order: Discover | Survey | Keep | Consult | Prepare | Identify | Invoke | Converse | Inspect | Offer | Act | Hand | Answer | Proceed | Again | Verdict | Steer | Abort;
}

/** Run these preparation hooks, in this order. The value is the `Configuration` that they leave. */
export interface Prepare {
  type: "prepare";
  project: Project;
  hooks: string[];
  custom: boolean;
  configuration: Configuration;
  options: Record<string, unknown>;
  cwd: string;
  model: string | null;
  aliases: Record<string, string>;
  dynamicAliases: Record<string, string>;
  layers: Layer[];
  capabilities: Capabilities;
  mode: "execution" | "inspection";
}

/** A preparation hook. */
export interface Preparer {
  name: string;
  file: string;
  optionsSchema?: Record<string, unknown>;
  optIn?: boolean;
}

/** An extension, a role or another resource of the project that failed to load. */
export interface Problem {
  kind: "extension" | "model" | "other" | "prompt" | "roles" | "settings";
  message: string;
  source?: string;
}

/** The answer to a `Gate`; and to a `Refused` that is left to Pi's own retries. */
export interface Proceed {
  type: "proceed";
}

/** A launch folder, and the extensions that may run there. Their providers serve all its agents. */
export interface Project {
  cwd: string;
  trusted: boolean;
  extensions: string[];
  keeper?: string;
  unasked?: boolean;
}

/** A result for `output_schema`, which waits for a `Verdict`. If it is refused, a lossless coercion may follow. */
export interface Proposed {
  type: "proposed";
  value: unknown;
}

/** A request has failed. It waits for `Again` or `Proceed`. */
export interface Refused {
  type: "refused";
  message: string;
  spent: Accounting;
  status?: number;
  headers?: Record<string, string>;
  isTransient?: boolean;
}

/** What a project's extensions have registered. */
export interface Registered {
  custom: boolean;
  functions: FunctionEntry[];
  aliases?: AliasEntry[];
  validatesSettings?: boolean;
  preparers?: Preparer[];
  roles?: Role[];
  casts?: Record<string, string[]>;
  failed?: string[];
  setupHooks?: string[];
  attemptActions?: string[];
}

/** The IDs of the children that the session has been told of, and of those that it knows to have failed. */
export interface Rejoined {
  type: "rejoined";
  children: string[];
  givenUp: string[];
}

/** The model has finished a reply. */
export interface Replied {
  type: "replied";
  text: string;
  spent: Accounting;
}

export interface ReportEnvelope {
  exchange: number;
  report: Discovered | Surveyed | Done | Inspected | Offered | Answered | Failed | Stepped | Asked | SetUp | Opened | Metered | SystemPrompt | Replied | Refused | Gate | Held | ToolStarted | ToolEnded | Proposed | ToolUse | Warned | Rejoined | StartChild | AwaitChild | SteerChild;
}

export interface Role {
  entry: RoleEntry;
  bundled?: boolean;
  tools?: string[];
  skills?: string[];
  extensions?: string[];
  doubts?: string[];
}

export interface RoleEntry {
  name: string;
  file: string;
  description?: string;
  extension?: string;
  model?: string;
}

export interface RunFacts {
  runId: string;
  sessionId: string;
  name: string;
  description: string | null;
  args: unknown;
}

export interface SessionReference {
  transport: string;
  sessionId: string;
  locator?: unknown;
}

/** The hooks have run, and the agent's time begins. */
export interface SetUp {
  type: "setUp";
  hooks: string[];
  transport: string;
  model: string;
  thinking: string;
  tools: string[];
  cwd: string;
  removedSkills?: string[];
  removedExtensions?: string[];
  guards?: string[];
  standIns?: string[];
}

export interface Skill {
  name: string;
  path: string;
}

export interface StartChild {
  type: "startChild";
  call: number;
  prompt: string;
  options: Record<string, unknown>;
}

/** Text for the model to read before its next turn. */
export interface Steer {
  type: "steer";
  text: string;
}

export interface SteerChild {
  type: "steerChild";
  call: number;
  id: string;
  message: string;
  occurrence?: number;
}

/** What a function's body has said, as a program would. */
export interface Stepped {
  type: "stepped";
  sayings: unknown[];
  handed: number;
}

/** Load a project afresh, and say what its agents can use. */
export interface Survey {
  type: "survey";
  project: Project;
}

export interface Surveyed {
  type: "surveyed";
  piVersion: string;
  models: string[];
  defaultModel: string | null;
  tools: string[];
  optionalTools: string[];
  skills: Skill[];
  problems: Problem[];
  registered: Registered;
  basePrompt?: string;
  prices?: Record<string, number>;
}

/** The system prompt as the model gets it. Sent again only if it changes. */
export interface SystemPrompt {
  type: "systemPrompt";
  text: string;
}

export interface ToolEnded {
  type: "toolEnded";
  call: string;
  failed: boolean;
}

export interface ToolStarted {
  type: "toolStarted";
  call: string;
  name: string;
  file?: string;
}

/** Waits for a `Verdict`. An objection refuses a call, and is added to a result. */
export interface ToolUse {
  type: "toolUse";
  event: "post_tool_use" | "post_tool_use_failure" | "pre_tool_use";
  call: string;
  name: string;
  input: Record<string, unknown>;
  output?: string;
}

/** The answer to a `Proposed` or a `ToolUse`: what is wrong with it, or None to accept it. */
export interface Verdict {
  type: "verdict";
  objection: string | null;
}

export interface Warned {
  type: "warned";
  message: string;
}
