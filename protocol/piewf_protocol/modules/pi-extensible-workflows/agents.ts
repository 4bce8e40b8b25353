/** The types for setup hooks, transports and attempt actions. */

import type { InlineExtension, ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { AgentOptions, JsonValue, WorkflowRunContext } from "./functions.ts";

export type ThinkingLevel = "off" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max";
export type ContextFileScope = "global" | "project" | "cwd";
export type AgentInspectionMode = "execution" | "inspection";

export interface ModelSpec {
  provider: string;
  model: string;
  thinking?: ThinkingLevel;
}

// Setup hooks

/** Changes an agent before each attempt. Hooks run in order of priority, lowest first. */
export interface AgentSetupHook {
  priority?: number;
  setup(agent: AgentSetup, context: Readonly<AgentSetupContext>): void | Promise<void>;
}

export interface AgentSetup {
  prompt: string;
  /** The options as the call wrote them, including unknown ones. */
  options: AgentOptions;
  sessionInput: SessionInput;
  /** The session as the previous hook left it. */
  readonly prepared: Readonly<PreparedAgentSession>;
  transport: AgentTransport;
}

export interface AgentSetupContext extends AgentTransportContext {
  readonly mode?: AgentInspectionMode;
}

export interface AgentIdentity {
  /** The names and keys of the `parallel` and `pipeline` calls around it. */
  structuralPath: readonly string[];
  /** The operation's path, without its `occurrence`. */
  callSite: string;
  occurrence: number;
  /** The function or the agent that started it. */
  parentBreadcrumb?: string;
  /** The name of its worktree. */
  worktreeOwner?: string;
}

export interface SessionInput {
  cwd: string;
  model: ModelSpec;
  tools: string[];
  sessionLabel: string;
  agentDir?: string;
  customTools?: ToolDefinition[];
  resultTool?: ToolDefinition;
  systemPrompt?: string;
  systemPromptAppend?: string;
  extensionFactories?: InlineExtension[];
  additionalSkillPaths?: readonly string[];
  /** On a handle's later turns, the Pi session file that holds the earlier ones. It is only for reading. */
  sessionPath?: string;
  contextFiles?: readonly ContextFileScope[];
  resourcePolicy?: AgentResourcePolicy;
  options?: AgentOptions;
}

export interface AgentResourceSelectorSet {
  skills: readonly string[];
  extensions: readonly string[];
  tools?: readonly string[];
}

export interface AgentResourcePolicy {
  projectTrusted: boolean;
  /** Selectors that select exactly what the agent has. A hook appends its own. */
  effective: AgentResourceSelectorSet;
  selectedSkills?: readonly string[];
  selectedExtensions?: readonly string[];
  selectedTools?: readonly string[];
}

// Transports

/** Creates the session that an agent runs in, which need not be Pi's. */
export interface AgentTransport {
  readonly id: string;
  createSession(
    prepared: Readonly<PreparedAgentSession>,
    context: Readonly<AgentTransportContext>,
  ): Promise<WorkflowAgentSession>;
}

export interface PreparedAgentSession extends Omit<SessionInput, "tools" | "customTools" | "extensionFactories"> {
  tools: readonly string[];
  customTools?: readonly ToolDefinition[];
  extensionFactories?: readonly InlineExtension[];
  initialPrompt?: string;
  /** piewfd never sets these three. */
  piRuntime?: { executable: string; entrypoint?: string };
  piRuntimeError?: string;
  systemPromptPath?: string;
}

export interface AgentTransportContext {
  readonly run: Readonly<WorkflowRunContext>;
  readonly identity: Readonly<AgentIdentity>;
  /** Counts from 1. */
  readonly attempt: number;
  readonly signal: AbortSignal;
  /** The environment of the agent's commands. A process that has it is ended with the agent, even after a crash. */
  readonly env: Readonly<Record<string, string>>;
  /** The session that this attempt had before a crash, a restart or a budget cut it off. */
  readonly interrupted?: WorkflowAgentSessionReference;
  /** piewfd never sets these two. */
  readonly tuiIndex?: number;
  readonly tuiLabel?: string;
}

export interface WorkflowAgentSession {
  readonly reference: WorkflowAgentSessionReference;
  /** Ignored: notes always come through `steer`. */
  readonly turnControlDelivered?: boolean;
  getState(): Readonly<WorkflowAgentSessionState>;
  /** Return the session's total usage so far. */
  getSessionStats(): WorkflowAgentSessionStats;
  getLastAssistant(): WorkflowAgentMessage | undefined;
  getResourceInspection?(): { readonly skills: readonly string[]; readonly extensions: readonly string[] };
  subscribe(listener: (event: WorkflowAgentSessionEvent) => void): () => void;
  /** Subscribe a listener that the session awaits, so that a budget can pause it before it spends more. */
  subscribeAsync?(listener: (event: WorkflowAgentSessionEvent) => void | Promise<void>): () => void;
  prompt(text: string): Promise<WorkflowAgentTurnResult>;
  steer(text: string): Promise<void>;
  abort(): Promise<void>;
  suspendForHandoff?(): Promise<void>;
  resumeFromHandoff?(): Promise<void>;
  dispose(): Promise<void>;
}

/** Identifies a transport's session. It is stored in the run's log, so it must hold no secret. */
export interface WorkflowAgentSessionReference {
  readonly transport: string;
  readonly sessionId: string;
  readonly locator?: JsonValue;
}

export interface WorkflowAgentSessionState {
  readonly model: ModelSpec;
  readonly thinking?: ThinkingLevel;
  readonly tools: readonly string[];
  readonly systemPrompt?: string;
}

type Tokens = Readonly<Record<"input" | "output" | "cacheRead" | "cacheWrite", number>>;

export interface WorkflowAgentSessionStats {
  readonly tokens: Tokens & { readonly total: number };
  readonly cost: number;
}

export interface WorkflowAgentMessage {
  readonly role: string;
  readonly content?: unknown;
  readonly stopReason?: string;
  readonly errorMessage?: string;
  readonly usage?: Tokens & { readonly cost: { readonly total: number } };
}

/** An event of a session, with the same names and fields as Pi's. */
export interface WorkflowAgentSessionEvent {
  readonly type: string;
  readonly state?: Readonly<WorkflowAgentSessionState>;
  readonly message?: WorkflowAgentMessage;
  readonly assistantMessageEvent?: { readonly type: string };
  readonly toolCallId?: string;
  readonly toolName?: string;
  /** A call's arguments, as it starts. */
  readonly args?: unknown;
  /** A call's output, as it ends. With both, an agent that repeats a failing call is noticed. */
  readonly result?: unknown;
  readonly isError?: boolean;
}

export interface WorkflowAgentTurnResult {
  readonly assistant?: WorkflowAgentMessage;
}

// Attempt actions

/** A command that a person can run on an agent's latest attempt. */
export interface AgentAttemptAction {
  readonly label: string;
  visible(context: Readonly<AgentAttemptActionContext>): boolean;
  run(context: Readonly<AgentAttemptActionContext>): void | Promise<void>;
  /** With `runStandalone`, it offers the action for a subagent. */
  visibleStandalone?(context: Readonly<StandaloneAgentAttemptActionContext>): boolean;
  runStandalone?(context: Readonly<StandaloneAgentAttemptActionContext>): void | Promise<void>;
}

export interface StandaloneAgentAttemptActionContext {
  readonly agent: Readonly<StandaloneAgentRecord>;
  readonly attempt: Readonly<AgentAttemptSummary>;
  readonly session?: WorkflowAgentSessionReference;
  /** This and `prepared` are set only while the agent is running. */
  readonly liveSession?: WorkflowAgentSession;
  readonly prepared?: Readonly<PreparedAgentSession>;
  /** piewfd never sets this. Use `piewfctl attach` to take an agent over. */
  readonly handoff?: LiveSessionHandoff;
  readonly signal: AbortSignal;
  readonly ui: Readonly<AgentAttemptActionUi>;
}

export interface AgentAttemptActionContext extends Omit<StandaloneAgentAttemptActionContext, "agent"> {
  readonly run: Readonly<RunRecord>;
  readonly agent: Readonly<AgentRecord>;
}

export interface AgentAttemptActionUi {
  notify(message: string, level?: "info" | "warning" | "error"): void;
  confirm(title: string, message: string): Promise<boolean>;
  select(title: string, options: readonly string[]): Promise<string | undefined>;
  input(title: string, placeholder?: string): Promise<string | undefined>;
  /** piewfd never sets this. */
  setWorkingMessage?(message?: string): void;
}

export interface RunRecord {
  id: string;
  workflowName: string;
  cwd: string;
  sessionId: string;
  state: string;
  agents: readonly AgentRecord[];
  agentSessions: readonly WorkflowAgentSessionReference[];
  error?: AgentAttemptError;
}

export interface StandaloneAgentRecord {
  readonly id: string;
  readonly name: string;
  readonly label?: string;
  readonly state: "running" | "completed" | "failed" | "stopped";
  readonly structuralPath?: readonly string[];
}

export interface AgentRecord {
  id: string;
  name: string;
  label?: string;
  path: string;
  state: string;
  parentId?: string;
  structuralPath?: readonly string[];
  parentBreadcrumb?: string;
  worktreeOwner?: string;
  role?: string;
  model: ModelSpec;
  tools: readonly string[];
  attempts: number;
  startedAt?: number;
  durationMs?: number;
  lastEventAt?: number;
  accounting?: AgentAccounting;
  /** These three are set only for the agent that the action is for. */
  prompt?: string;
  systemPrompt?: string;
  attemptDetails?: readonly AgentAttemptSummary[];
}

export interface AgentAttemptSummary {
  attempt: number;
  transport: string;
  session?: WorkflowAgentSessionReference;
  setup: AgentSetupSummary;
  error?: AgentAttemptError;
  accounting: AgentAccounting;
}

export interface AgentSetupSummary {
  hookNames: readonly string[];
  model: ModelSpec;
  tools: readonly string[];
  cwd: string;
}

export interface AgentAttemptError {
  code: string;
  message: string;
}

export interface AgentAccounting extends Tokens {
  cost: number;
}

export interface LiveSessionHandoff {
  readonly state: string;
  readonly transferred: boolean;
  observe(event: WorkflowAgentSessionEvent): void;
  request(launch: () => Promise<void>): Promise<void>;
  takeover(): void;
  waitForTakeover(): Promise<void>;
  waitForResume(): Promise<void>;
  release(reason?: string): void;
}
