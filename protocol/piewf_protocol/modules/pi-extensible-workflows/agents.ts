/** What setup hooks, transports and attempt actions are given to work with. */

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

export interface AgentSetupHook {
  priority?: number;
  setup(agent: AgentSetup, context: Readonly<AgentSetupContext>): void | Promise<void>;
}

export interface AgentSetup {
  prompt: string;
  /** As the call wrote them, unknown ones included. */
  options: AgentOptions;
  sessionInput: SessionInput;
  /** As the hook before this one left things. */
  readonly prepared: Readonly<PreparedAgentSession>;
  transport: AgentTransport;
}

export interface AgentSetupContext extends AgentTransportContext {
  readonly mode?: AgentInspectionMode;
}

export interface AgentIdentity {
  /** The names and keys of the `parallel` and `pipeline` calls around it. */
  structuralPath: readonly string[];
  /** The operation's path, less its `occurrence`. */
  callSite: string;
  occurrence: number;
  /** The function or the agent that asked for it. */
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
  /** Selectors that give exactly what the agent has. A hook adds its own at the end. */
  effective: AgentResourceSelectorSet;
  selectedSkills?: readonly string[];
  selectedExtensions?: readonly string[];
  selectedTools?: readonly string[];
}

// Transports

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
  /** These three are never given. */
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
  /** That of the agent's commands. A process that is given it is ended with the agent, even after a crash. */
  readonly env: Readonly<Record<string, string>>;
  /** The session that this attempt had before a crash, a restart or a budget cut it off. */
  readonly interrupted?: WorkflowAgentSessionReference;
  /** These two are never given. */
  readonly tuiIndex?: number;
  readonly tuiLabel?: string;
}

export interface WorkflowAgentSession {
  readonly reference: WorkflowAgentSessionReference;
  /** Ignored: notes always come through `steer`. */
  readonly turnControlDelivered?: boolean;
  getState(): Readonly<WorkflowAgentSessionState>;
  /** All that it has cost so far. */
  getSessionStats(): WorkflowAgentSessionStats;
  getLastAssistant(): WorkflowAgentMessage | undefined;
  getResourceInspection?(): { readonly skills: readonly string[]; readonly extensions: readonly string[] };
  subscribe(listener: (event: WorkflowAgentSessionEvent) => void): () => void;
  /** A session that waits for this listener can be held before it spends more. */
  subscribeAsync?(listener: (event: WorkflowAgentSessionEvent) => void | Promise<void>): () => void;
  prompt(text: string): Promise<WorkflowAgentTurnResult>;
  steer(text: string): Promise<void>;
  abort(): Promise<void>;
  suspendForHandoff?(): Promise<void>;
  resumeFromHandoff?(): Promise<void>;
  dispose(): Promise<void>;
}

/** It is kept in the run's log, so it must hold no secret. */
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

/** Named and shaped as Pi's are. */
export interface WorkflowAgentSessionEvent {
  readonly type: string;
  readonly state?: Readonly<WorkflowAgentSessionState>;
  readonly message?: WorkflowAgentMessage;
  readonly assistantMessageEvent?: { readonly type: string };
  readonly toolCallId?: string;
  readonly toolName?: string;
  readonly isError?: boolean;
}

export interface WorkflowAgentTurnResult {
  readonly assistant?: WorkflowAgentMessage;
}

// Attempt actions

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
  /** This and `prepared` are given only while the agent is at work. */
  readonly liveSession?: WorkflowAgentSession;
  readonly prepared?: Readonly<PreparedAgentSession>;
  /** Never given: `piewfctl attach` takes an agent over. */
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
  /** Never given. */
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
  /** These three are given only for the agent that the action is for. */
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
