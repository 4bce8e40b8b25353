// Made from the `piewf_protocol` package by `make types`. Edit that, not this.

export const RESULT_TOOL = "workflow_result";
export const VALUE_LIMIT = 10485760;
export const FRAME_LIMIT = 67108864;
export const RUNNING_CODE_BYTES = 8192;

export type OpeningRequest = Discover | LoadRegistry | Pin | ResolveSettings | GetAccount | Prepare | Invoke | RunAgent | Inspect | ListActions | RunAction;
export type HostRequest = Discover | LoadRegistry | Pin | ResolveSettings | GetAccount | Prepare | Invoke | RunAgent | Inspect | ListActions | RunAction | DeliverOutcome | AnswerDialog | Abort | Ping | Proceed | Retry | Verdict | Steer | ChildResponse;
export type FinalResponse = Discovered | RegistrySnapshot | Done | Inspected | ActionsListed | Answered | Failed;
export type HostResponse = Discovered | RegistrySnapshot | Done | Inspected | ActionsListed | Answered | Failed | FunctionCommands | DialogOpened | SetUp | Opened | Warned | Metered | SystemPrompt | Replied | Held | ToolStarted | ToolEnded | KnownChildren | Responding | Active | Refused | Gate | ToolUse | Proposed | StartChild | AwaitChild | SteerChild;
export type ContextScope = "cwd" | "global" | "project";

/** End the exchange now. An agent's session can be resumed afterwards. */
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

export interface ActionsListed {
  type: "actionsListed";
  offered: OfferedActions;
}

/** A reply is streaming, a tool is printing, or Pi waits to retry. It is sent at most a few times a second. */
export interface Active {
  type: "active";
}

/** What setup hooks and transports are told about an agent, and the limits on what they may change. */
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

/** An agent's place in its workflow, as setup hooks see it. */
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

/** A person's answer to a `DialogOpened`, or None if they dismissed it. */
export interface AnswerDialog {
  type: "answerDialog";
  dialog: number;
  value: boolean | string | null;
}

/** The session has ended with a result. */
export interface Answered {
  type: "answered";
  value: unknown;
  spent: Accounting;
}

/** What an attempt action is shown, in the shapes that the module's `agents.ts` defines. */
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
export interface Candidates {
  tools: string[];
  skills: string[];
  extensions: string[];
}

/** The answer to a `ChildRequest`. Encode `value` with msgspec, since it may hold structs and raw JSON. */
export interface ChildResponse {
  type: "childResponse";
  call: number;
  value: unknown;
  failure?: Failure;
}

/** The part of an agent's options that preparation hooks can rewrite. The three lists are selectors. */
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
  maxTurns?: number;
}

/** The place of a handle's later turn in the session file. Only entries in `section` count as its work and cost. */
export interface Continuation {
  section: string;
  after: string;
}

/** The outcome of one of a registered function's calls. */
export interface DeliverOutcome {
  type: "deliver";
  call: number;
  value: unknown;
  failure: Failure | null;
  path: string;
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

export interface DialogOpened {
  type: "dialogOpened";
  dialog: Dialog;
}

/** List a folder's extensions without running any. If `trusted` is None, Pi decides. */
export interface Discover {
  type: "discover";
  cwd: string;
  trusted: boolean | null;
  extraExtensions?: string[];
}

/** A folder's trust and its extensions. */
export interface Discovered {
  type: "discovered";
  trusted: boolean;
  extensions: string[];
  trustRequired?: boolean;
  trustSource?: string;
  workflowExtensions?: string[];
  trustedByDefault?: boolean;
}

/** How a terminal shows its agent. */
export interface Display {
  title: string;
  held: boolean;
}

/** The return value of a request that has no response type of its own. */
export interface Done {
  type: "done";
  value: unknown;
}

/** The work has ended without a result. After CANCELLED or STORAGE_FAILED, a session can be resumed. */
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
  beforeCommand?: string;
  scriptFault?: boolean;
}

/** The commands that a registered function has emitted, which have the same form as a script's. */
export interface FunctionCommands {
  type: "commands";
  commands: unknown[];
  delivered: number;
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

/** The session is about to run tools or ask the model again, and waits for `Proceed`. A result is never gated. */
export interface Gate {
  type: "gate";
  before: "tools" | "turn";
  tools?: string[];
  prefixes?: PromptPrefix[];
}

/** Return the provider `Account` that this model's requests use. */
export interface GetAccount {
  type: "getAccount";
  project: Project;
  model: string;
}

/** The versions that the host runs on. */
export interface Greeting {
  pi: string;
  node: string | null;
}

/** The restrictions that setup hooks put on a child's ancestors, which bind the child too. */
export interface Guards {
  hooks: string[];
  options: Record<string, unknown>;
  replacedTools: string[];
}

/** A person has interrupted an agent in a terminal, and it now waits for their input. */
export interface Held {
  type: "held";
}

/** The top folders of an agent's worktree, of the user's checkout that it replaces, and of the store. */
export interface InWorktree {
  root: string;
  checkout: string;
  store: string;
  earlier?: string[];
}

/** Run the setup hooks and describe the resulting agent, without asking a model or writing a file. */
export interface Inspect {
  type: "inspect";
  agent: RunAgent;
  call: AgentCall;
}

/** An agent's configuration after its setup hooks. */
export interface Inspected {
  type: "inspected";
  systemPrompt: string;
  tools: string[];
  prompt: string;
  model: string;
  thinking: string;
  extensions: string[];
  skills: Skill[];
  hooks: string[];
  transport: string;
  warnings?: string[];
}

/** Run a registered function from its start. */
export interface Invoke {
  type: "invoke";
  project: Project;
  run: RunInfo;
  name: string;
  input: Record<string, unknown>;
  settings: Record<string, unknown>;
  path: string;
}

/** The IDs of the children in a resumed session's history, and of those that it knows to have failed. */
export interface KnownChildren {
  type: "knownChildren";
  children: string[];
  givenUp: string[];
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

/** List the attempt actions that apply to an agent. */
export interface ListActions {
  type: "listActions";
  project: Project;
  records: AttemptRecords;
}

/** Load a project's extensions afresh, and return a `RegistrySnapshot`. */
export interface LoadRegistry {
  type: "loadRegistry";
  project: Project;
}

/** The session has spent more between two replies. */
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

export interface OfferedAction {
  name: string;
  label: string;
}

export interface OfferedActions {
  actions?: OfferedAction[];
  problems?: string[];
}

/** The session has been created or resumed. */
export interface Opened {
  type: "opened";
  sessionId: string;
  thinking: string;
  spent: Accounting;
  transport?: string;
  locator?: unknown;
}

/** Serve `project` from the extensions as they were last loaded, and not from later loads, until this is aborted. */
export interface Pin {
  type: "pin";
  project: Project;
  run: RunInfo;
}

/** Answer with `Done` at once. It opens no exchange. */
export interface Ping {
  type: "ping";
}

export interface PreparationHook {
  name: string;
  file: string;
  optionsSchema?: Record<string, unknown>;
  optIn?: boolean;
}

/** Run these preparation hooks in order, and return the resulting `Configuration`. */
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
  capabilities: Candidates;
  mode: "execution" | "inspection";
}

/** An extension, a role or another resource of the project that failed to load. */
export interface Problem {
  kind: "extension" | "model" | "other" | "prompt" | "roles" | "settings";
  message: string;
  source?: string;
}

/** Opens a `Gate`, or leaves a `Refused` request to the harness's own retries. */
export interface Proceed {
  type: "proceed";
}

/** A launch folder and the extensions that may run there. Their model providers serve all its agents. */
export interface Project {
  cwd: string;
  trusted: boolean;
  extensions: string[];
  pinId?: string;
  trustedByDefault?: boolean;
}

/** A beginning of a prompt at which the provider caches it. */
export interface PromptPrefix {
  key: string;
  tokens: number;
}

/** A result, which waits for a `Verdict`. If it is refused, a lossless coercion may follow. */
export interface Proposed {
  type: "proposed";
  value: unknown;
  isSteered?: boolean;
}

/** A model request has failed. The session waits for `Retry` or `Proceed`. */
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
  preparationHooks?: PreparationHook[];
  roles?: Role[];
  requiredRoles?: Record<string, string[]>;
  failed?: string[];
  setupHooks?: string[];
  attemptActions?: string[];
}

/** The models, tools, skills and registrations that a project had when its extensions were loaded. */
export interface RegistrySnapshot {
  type: "registrySnapshot";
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

/** The model has finished a reply. */
export interface Replied {
  type: "replied";
  text: string;
  spent: Accounting;
}

export interface RequestEnvelope {
  exchange: number;
  request: Discover | LoadRegistry | Pin | ResolveSettings | GetAccount | Prepare | Invoke | RunAgent | Inspect | ListActions | RunAction | DeliverOutcome | AnswerDialog | Abort | Ping | Proceed | Retry | Verdict | Steer | ChildResponse;
}

/** Run the validators of the settings, and return the target of each of these dynamic aliases. */
export interface ResolveSettings {
  type: "resolveSettings";
  project: Project;
  layers: Layer[];
  settings: Record<string, unknown>;
  aliases: string[];
  model: string | null;
}

/** The response to a request whose `Gate` had prefixes has begun, so others can read its prompt from the cache. */
export interface Responding {
  type: "responding";
}

export interface ResponseEnvelope {
  exchange: number;
  response: Discovered | RegistrySnapshot | Done | Inspected | ActionsListed | Answered | Failed | FunctionCommands | DialogOpened | SetUp | Opened | Warned | Metered | SystemPrompt | Replied | Held | ToolStarted | ToolEnded | KnownChildren | Responding | Active | Refused | Gate | ToolUse | Proposed | StartChild | AwaitChild | SteerChild;
}

/** Tells a `Refused` session to send a `Gate` at once, because the governor decides when it tries again. */
export interface Retry {
  type: "retry";
}

export interface Role {
  entry: RoleEntry;
  bundled?: boolean;
  tools?: string[];
  skills?: string[];
  extensions?: string[];
  warnings?: string[];
}

export interface RoleEntry {
  name: string;
  file: string;
  description?: string;
  extension?: string;
  model?: string;
}

export interface RunAction {
  type: "runAction";
  project: Project;
  records: AttemptRecords;
  name: string;
}

/** Open or resume an agent's session, and work until it has a result. */
export interface RunAgent {
  type: "runAgent";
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
  sandbox?: ToolSandbox;
  worktree?: InWorktree;
  hasToolHooks?: boolean;
  isOutOfTurns?: boolean;
  project: Project;
  call?: AgentCall;
}

/** What extensions are told about a run. */
export interface RunInfo {
  runId: string;
  sessionId: string;
  name: string;
  description: string | null;
  args: unknown;
}

/** The code that a host is running. */
export interface RunningCode {
  exchange: number;
  extension?: string;
  part?: string;
  isLoading?: boolean;
  requestsRead?: number;
}

export interface SessionReference {
  transport: string;
  sessionId: string;
  locator?: unknown;
}

/** The setup hooks have run, and left this configuration. */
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
  replacedTools?: string[];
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

/** The system prompt as the model gets it. It is sent again only if it changes. */
export interface SystemPrompt {
  type: "systemPrompt";
  text: string;
}

export interface ToolEnded {
  type: "toolEnded";
  call: string;
  failed: boolean;
  digest?: string;
}

/** The sandbox for an agent's `bash`, `write` and `edit`. */
export interface ToolSandbox {
  command: string[];
  workspace: string;
  network: boolean;
}

export interface ToolStarted {
  type: "toolStarted";
  call: string;
  name: string;
  file?: string;
}

/** A tool's call or result, which waits for a `Verdict`. An error refuses a call, and is appended to a result. */
export interface ToolUse {
  type: "toolUse";
  event: "post_tool_use" | "post_tool_use_failure" | "pre_tool_use";
  call: string;
  name: string;
  input: Record<string, unknown>;
  output?: string;
}

/** Says what is wrong with a `Proposed` or a `ToolUse`, or accepts it with None. */
export interface Verdict {
  type: "verdict";
  error: string | null;
  isPostponed?: boolean;
  misquoted?: ((string | number)[])[];
}

export interface Warned {
  type: "warned";
  message: string;
}
