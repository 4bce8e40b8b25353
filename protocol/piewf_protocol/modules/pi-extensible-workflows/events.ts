/** The names and payloads of the lifecycle events on `pi.events`. */

export const WORKFLOW_RUN_STARTED_EVENT = "workflow:run-started";
export const WORKFLOW_RUN_RESUMED_EVENT = "workflow:run-resumed";
export const WORKFLOW_RUN_STATE_CHANGED_EVENT = "workflow:run-state-changed";
export const WORKFLOW_RUN_COMPLETED_EVENT = "workflow:run-completed";
export const WORKFLOW_RUN_FAILED_EVENT = "workflow:run-failed";
export const WORKFLOW_AGENT_STATE_CHANGED_EVENT = "workflow:agent-state-changed";
export const WORKFLOW_PHASE_CHANGED_EVENT = "workflow:phase-changed";
export const WORKFLOW_CHECKPOINT_STATE_CHANGED_EVENT = "workflow:checkpoint-state-changed";
export const WORKFLOW_BUDGET_EVENT = "workflow:budget-event";
export const WORKFLOW_WORKTREE_CREATED_EVENT = "workflow:worktree-created";
export const WORKFLOW_BLOCKED_EVENT = "workflow:blocked";

export interface WorkflowEventBase {
  runId: string;
  sessionId: string;
  workflowName: string;
  cwd: string;
  runDirectory: string;
  timestamp: number;
}

type EventWith<Facts> = WorkflowEventBase & Facts;
type Limits = Record<string, { soft?: number; hard?: number }>;

export type WorkflowRunStartedEvent = WorkflowEventBase;
export type WorkflowRunResumedEvent = WorkflowEventBase;
export type WorkflowRunStateChangedEvent = EventWith<{
  previousState: string;
  state: string;
  reason?: string;
  errorCode?: string;
}>;
export type WorkflowRunCompletedEvent = EventWith<{ resultPath: string }>;
export type WorkflowRunFailedEvent = EventWith<{ error: { code: string; message: string } }>;
export type WorkflowAgentStateChangedEvent = EventWith<{
  agentId: string;
  displayLabel: string;
  role?: string;
  structuralPath: string[];
  parentId?: string;
  parentBreadcrumb?: string;
  worktreeOwner?: string;
  previousState?: string;
  state: string;
  attempt: number;
}>;
export type WorkflowPhaseChangedEvent = EventWith<{ previousPhase?: string; phase: string }>;
export type WorkflowCheckpointStateChangedEvent = EventWith<{
  name: string;
  state: "awaiting" | "approved" | "rejected";
}>;
export type WorkflowBudgetEvent = EventWith<{
  type: string;
  budgetVersion: number;
  dimensions: string[];
  usage: { tokens: number; costUsd: number; durationMs: number; agentLaunches: number };
  limits: Limits;
  at: number;
  proposalId?: string;
  previous?: Limits;
  proposed?: Limits;
}>;
export type WorkflowWorktreeCreatedEvent = EventWith<{ owner: string; branch: string; path: string; base: string }>;
export type WorkflowBlockedEvent = { active: boolean; label?: string };
