"""A run's events. They are stored, so a tag or a field is never renamed, removed or given a new meaning."""

from piewf_protocol.events.agents import *
from piewf_protocol.events.base import *
from piewf_protocol.events.operations import *
from piewf_protocol.events.program import *
from piewf_protocol.events.run import *
from piewf_protocol.events.worktrees import *

FORMAT = 2

Event = (
    RunCreated
    | RunMoved
    | RunRecovered
    | RunSynced
    | RunStopping
    | RunLeftoversEnded
    | RunResumed
    | RunConcluded
    | RunCompleted
    | RunFailed
    | RunWarned
    | RunDelayed
    | RunDetached
    | RunAcknowledged
    | BudgetCrossed
    | BudgetProposed
    | BudgetRejected
    | BudgetChanged
    | ScopeEntered
    | ScopeLeft
    | PhaseEntered
    | Logged
    | Nulled
    | StageStarted
    | StageRetrying
    | StageFinished
    | EdgeSelected
    | OperationRequested
    | ReuseRefused
    | OperationStarted
    | OperationCancelled
    | FunctionStarted
    | OperationCompleted
    | OperationReused
    | OperationFailed
    | ShellStarted
    | ShellExited
    | ShellAborted
    | WaitStarted
    | ToolCalled
    | AgentPrepared
    | AgentCarried
    | AgentStarted
    | AgentSaved
    | AgentSetUp
    | AgentOpened
    | AgentPrompted
    | AgentReplied
    | AgentActive
    | AgentPostponed
    | AgentAnswered
    | AgentSpent
    | ToolStarted
    | ToolEnded
    | AgentWaiting
    | AgentContinued
    | AgentRefused
    | AgentDeferred
    | AgentFailedOver
    | AgentTurnEnded
    | AgentRetrying
    | AgentPaused
    | AgentSteered
    | AgentRestarted
    | AgentAttached
    | AgentReleased
    | RemoteDispatched
    | RemoteTaken
    | RemoteBlocked
    | RemoteReturned
    | QuestionAsked
    | WorktreeBaseMoved
    | WorktreeCreated
    | WorktreeProvided
    | WorktreeSetUp
    | WorktreeRestarted
    | RollbackPlanned
    | WorktreeRolledBack
    | WorktreeCommitted
    | WorktreeSaved
    | WorktreeLanded
    | WorktreeCheckFailed
    | WorktreeDropped
    | WorktreeRestored
    | ArtifactsKept
)

Shared = WorktreeLanded | WorktreeCheckFailed | WorktreeDropped | WorktreeRestored
"""The events that every run that has a worktree logs, whether it has ended or not."""


Relayed = (
    ShellStarted
    | ShellExited
    | ShellAborted
    | AgentPrepared
    | AgentStarted
    | AgentSetUp
    | AgentOpened
    | AgentPrompted
    | AgentReplied
    | AgentActive
    | AgentSpent
    | ToolStarted
    | ToolEnded
    | AgentContinued
    | AgentRefused
    | AgentDeferred
    | AgentFailedOver
    | AgentTurnEnded
    | AgentRetrying
)
"""During a remote attempt only the worker emits these, so their count in the log says how many have been received."""
