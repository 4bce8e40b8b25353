"""The kinds of operation that every language has. A language adds its own, and may replace these."""

from piewfd.operations.agent.handler import AgentHandler
from piewfd.operations.handler import Handlers
from piewfd.operations.question import AskHandler, CheckpointHandler
from piewfd.operations.shell.handler import ShellHandler
from piewfd.operations.timer import TimerHandler
from piewfd.operations.tool import ToolHandler
from piewfd.operations.worktree.handlers import CommitHandler, WorktreeHandler

HANDLERS: Handlers = {
    "agent": AgentHandler,
    "ask": AskHandler,
    "checkpoint": CheckpointHandler,
    "commit": CommitHandler,
    "shell": ShellHandler,
    "tool": ToolHandler,
    "wait": TimerHandler,
    "worktree": WorktreeHandler,
}
