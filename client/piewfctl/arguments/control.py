"""The commands that act on a run."""

from piewfctl.arguments.grammar import Commands


def declare(commands: Commands) -> None:
    respond = commands.add_for_run(
        "respond", "control.run:respond", "answer a checkpoint, a question or a budget proposal"
    )
    subject = respond.add_mutually_exclusive_group(required=True)
    subject.add_argument("--name", help="of the checkpoint or question")
    subject.add_argument("--proposal", metavar="ID", help="of the budget proposal")
    answer = respond.add_mutually_exclusive_group(required=True)
    answer.add_argument("--approve", dest="approved", action="store_const", const=True)
    answer.add_argument("--reject", dest="approved", action="store_const", const=False)
    answer.add_argument("--text", help="the answer to a question")

    commands.add_for_run("pause", "control.run:pause", "let the work in flight finish, and start no more")
    commands.add_for_run("stop", "control.run:stop", "end a run and all its processes")

    agent = "its number in `piewfctl status`, its label or its path"
    steer = commands.add_for_run("steer", "control.run:steer", "give an agent text to read before its next turn")
    steer.add_argument("agent", metavar="AGENT", help=agent)
    steer.add_argument("text", metavar="TEXT")
    restart = commands.add_for_run(
        "restart", "control.run:restart", "make a hung agent go on from its last finished turn"
    )
    restart.add_argument("agent", metavar="AGENT", help=agent)

    attach = commands.add_for_run(
        "attach", "control.attach:attach", "take an agent over in Pi, or look at a finished one"
    )
    attach.add_argument("agent", metavar="AGENT", nargs="?", default="", help=f"{agent}, or the start of a label")
    attach.add_argument("--pane", action="store_true", help="do it in a new pane of tmux or Herdr")
    attach.add_argument("--linger", action="store_true", help="after a failure, wait for Enter")

    delete = commands.add_for_run(
        "delete", "control.run:delete", "delete an ended run, with its worktrees and branches"
    )
    delete.add_argument("--force", action="store_true", help="even if it holds work that exists nowhere else")
