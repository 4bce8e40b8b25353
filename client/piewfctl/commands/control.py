"""The commands that act on a run: `respond`, `pause`, `stop`, `steer`, `restart` and `delete`."""

from argparse import Namespace

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Delete, GetStatus, Pause, Respond, Restart, Steer, Stop
from piewfctl.client import Client
from piewfctl.text import printable


def respond(client: Client, options: Namespace) -> None:
    """Answer a checkpoint, question or budget proposal. If none matches, the error says what the run waits on."""
    subject = {"name": options.name, "proposal_id": options.proposal}
    request = Respond(
        run_id=options.run, **subject, approved=options.approved, text=options.text, context=client.context()
    )
    if not (responded := client.call(request)).accepted:
        run = client.call(GetStatus(run_id=options.run))
        problem = f"The run is {run.state}, and does not wait on {options.proposal or options.name!r}."
        if responded.retry_run_id:
            run = client.call(GetStatus(run_id=responded.retry_run_id))
            problem += f" Its retry, {run.run_id[:8]}, is {run.state}."
        raise WorkflowError(Code.INVALID_STATE, "\n".join([problem, *(each.message for each in run.waiting_on)]))
    print({True: "Approved.", False: "Rejected.", None: "Answered."}[options.approved])


def pause(client: Client, options: Namespace) -> None:
    """Let a run's operations in flight finish, and start no more."""
    run = client.call(Pause(run_id=options.run))
    state = "The run is paused." if run.state == "paused" else "The run pauses when its work in flight has finished."
    print(f"{state} To go on: piewfctl resume {run.run_id[:8]}")


def stop(client: Client, options: Namespace) -> None:
    outcome = client.call(Stop(run_id=options.run))
    if outcome.reason == "unknown_run":
        client.call(GetStatus(run_id=options.run))  # Its error says whether no run or several match.
    print(f"Stopped {outcome.run_id}." if outcome.stopped else f"{outcome.run_id} had already {outcome.state}.")


def steer(client: Client, options: Namespace) -> None:
    """Send an agent a message to read before its next turn."""
    agent = client.call(Steer(run_id=options.run, agent=options.agent, text=options.text))
    print(printable(f"{agent.title!r} reads that before its next turn, if it has one."))


def restart(client: Client, options: Namespace) -> None:
    """Interrupt an agent, and continue it from its last finished turn."""
    agent = client.call(Restart(run_id=options.run, agent=options.agent))
    print(printable(f"{agent.title!r} goes on from its last finished turn."))


def delete(client: Client, options: Namespace) -> None:
    deleted = client.call(Delete(run_id=options.run, force=options.force, context=client.context()))
    print(f"Deleted {deleted.run_id}.")
