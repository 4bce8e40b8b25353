"""Works out which commands to suggest once a run has ended. `run`, `wait`, `status` and `why` all show them."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from piewf_protocol.base import Json
from piewf_protocol.commands import option, word
from piewf_protocol.errors import Code, Failure, NextStep
from piewf_protocol.results import Advice
from piewf_protocol.states import ENDED
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.worktrees import common_last_command, default_target, held_back, landable, last_commands

_SCRIPT_FAULTS = {Code.SCRIPT_ERROR, Code.INVALID_SCHEMA, Code.INVALID_SYNTAX, Code.DUPLICATE_NAME}
_SCRIPT_FAULTS_OUTSIDE_CALLS = {Code.INVALID_METADATA, Code.RPC_LIMIT_EXCEEDED}
_POSSIBLE_SCRIPT_FAULTS = {
    Code.UNKNOWN_MODEL,
    Code.UNKNOWN_TOOL,
    Code.UNKNOWN_AGENT_TYPE,
    Code.AGENT_TIMEOUT,
    Code.AGENT_TURN_LIMIT,
    Code.AGENT_LOOPING,
    Code.WORKER_UNRESPONSIVE,
}
# A run's last command is offered as the check only if it reads as one. Another might deploy, or hide its exit code.
_CHECK = re.compile(
    r"\b((py|doc|unit|vi|nex|c)?tests?|\w*check|\w*lint|r?spec|verify|jest|mocha|phpunit|tox|mypy|tsc)\b"
)
_NO_CHECK = re.compile(r"[|;]|\b(cat|echo|ls|git|gh|glab|rm|curl|push|publish|deploy|release)\b")
_LONGEST_CHECK = 80


def advice(purpose: str, command: str, run: RunState, *words: str) -> Advice:
    """Build the advice to run `piewfctl COMMAND RUN WORDS...`. The words must be quoted already."""
    return Advice(purpose, " ".join(["piewfctl", command, run.short_id, *words]))


def advice_after_end(run: RunState, overtaken_by: str | None = None) -> list[Advice]:
    """List what to type next, the most likely first. `overtaken_by` is a later retry that took over the branches."""
    if run.state not in ENDED:
        return []
    after_stop = [advice("To go on from there", "retry", run)] if run.state == "stopped" else []
    if run.created.lands:  # if it has failed, its error has the next step for each worktree
        return [] if run.error else after_stop
    return [*(_failure_advice(run, run.error) if run.error else after_stop), *_landing_advice(run, overtaken_by)]


def retry_edited_advice(run: RunState) -> Advice:
    """Advise a retry with an edited script."""
    return advice("To retry with an edited script", "retry", run, option("--script", run.created.source_path or "FILE"))


def ignored_edit_warning(file: str, method: str) -> str:
    """Return the warning for a retry or a fork that keeps the old script although its file has changed.

    It names only the flag to add, because a whole command would drop the caller's other flags.
    """
    kept = f"{PurePath(file).name} has changed since the run, and this {method} keeps the old script."
    return f"{kept} To use the file as it is now, add: {option('--script', file)}"


def inspection_advice(run: RunState, operation: Operation) -> Iterator[Advice]:
    """Advise the command that shows an operation's conversation or output, if it has one."""
    if operation.agent.attempts:
        yield advice("For its conversation", "transcript", run, str(operation.number))
    elif operation.request.kind == "shell":
        yield advice("For its output", "logs", run, str(operation.number))
    elif operation.is_setup:
        yield advice("For its output", "logs", run, word(operation.title))


def failed_operation(run: RunState) -> Operation | None:
    """Return the operation that the run failed at, or else its last command if that did not succeed."""
    last = next((each for each in reversed(run.settled) if each.request.kind == "shell"), None)
    return run.operations.get(run.failed_at or "") or (last if last and last.exit_code != 0 else None)


def _failure_advice(run: RunState, error: Failure) -> Iterator[Advice]:
    paths = error.next_step.params.get("rerun", []) if error.next_step else []
    checks = [run.operations[path] for path in paths if path in run.operations]
    if error.next_step:
        yield Advice("To go on", error.next_step.command)
    elif needs_edit(run):
        purpose = "A plain retry would fail in the same way. Edit the script, and then"
        yield Advice(purpose, retry_edited_advice(run).command)
        if error.code == Code.SCRIPT_ERROR and any(each.request.kind in ("agent", "shell") for each in run.settled):
            yield advice(
                "If a wrong result caused it instead, retry with `--rerun PATH`. To list the paths",
                "retry",
                run,
                "--plan",
            )
    else:
        yield advice("To go on without repeating what is done", "retry", run)
    for operation in checks or filter(None, [failed_operation(run)]):
        yield from inspection_advice(run, operation)
    yield from _manual_fix_advice(run, checks)
    if error.next_step or (may_need_edit(run) and not needs_edit(run)):
        yield retry_edited_advice(run)


def _manual_fix_advice(run: RunState, checks: list[Operation]) -> Iterator[Advice]:
    for name, worktree in run.worktrees.items():
        if own := [check for check in checks if check.worktree == name]:
            purpose = "To fix the files by hand before you retry"
            if any(check.changes or (check.inherited and check.inherited.changes) for check in own):
                purpose = (
                    "The check changed files that git does not ignore, so running it again also rolls back a fix by "
                    "hand to those. To fix others before you retry"
                )
            yield Advice(purpose, f"cd {word(worktree.cwd)}")


def _landing_advice(run: RunState, overtaken_by: str | None) -> Iterator[Advice]:
    """Advise how to see, land or discard the changes that are waiting."""
    if not (names := [each.name for each in landable(run) if each.tip != each.base]):
        return
    yield advice("For its changes", "diff", run)
    if overtaken_by:
        purpose = f"Its worktrees have passed to the retry {overtaken_by}. To land or drop them, see"
        yield Advice(purpose, f"piewfctl status {overtaken_by}")
        return
    has_failed = run.state != "completed" or bool(held_back(run, last_commands(run)))
    purpose = "To land only what passes a check" if has_failed else "To land them"
    options = [] if all(default_target(run, name) for name in names) else ["--onto BRANCH"]
    if not run.config.settings.land_check:
        if check := _evident_check(run, names):
            options.append(option("--check", check))
        elif has_failed:
            options.append("--check COMMAND")
        else:
            purpose += " (add `--check COMMAND` to test them first)"
    if (wanted := run.created.pull_request) and run.state == "completed":
        yield advice("To open its pull request", "land", run, "--pr", *options)
        if wanted.awaits_consent:
            always = "To let this project's graphs open their own from now on too"
            yield advice(always, "land", run, "--pr --always", *options)
    yield advice(purpose, "land", run, *options)
    yield advice("To discard them", "drop", run)


def _evident_check(run: RunState, names: list[str]) -> str | None:
    text = common_last_command(run, names) or ""
    is_short = len(text) <= _LONGEST_CHECK and text.isprintable()
    return text if is_short and _CHECK.search(text) and not _NO_CHECK.search(text) else None


def may_need_edit(run: RunState) -> bool:
    """Tell whether the script itself may be at fault. A plain retry rereads functions and saved scripts anyway."""
    call = run.operations.get(run.failed_at or "")
    if (
        not run.error
        or run.created.subagent
        or run.created.lands
        or (call and (call.request.kind == "function" or call.request.parent))
    ):
        return False
    return run.error.code in _SCRIPT_FAULTS | _SCRIPT_FAULTS_OUTSIDE_CALLS | _POSSIBLE_SCRIPT_FAULTS


def needs_edit(run: RunState) -> bool:
    """Tell whether a plain retry is sure to fail again, since a script is deterministic.

    It is not if the script caught another failure: the retry makes that call again, and may then go another way.
    """
    if not (error := run.error) or not may_need_edit(run):
        return False
    if any(each.error and each.path != run.failed_at for each in run.settled):
        return False
    if call := run.operations.get(run.failed_at or ""):  # a script rethrows a call's error without `script_fault`
        return error.code in _SCRIPT_FAULTS or bool(call.error and call.error.script_fault)
    return error.script_fault or error.code in _SCRIPT_FAULTS | _SCRIPT_FAULTS_OUTSIDE_CALLS


def step(method: str, run: RunState, *flags: str, **params: Json) -> NextStep:
    """Describe a call of `method` on the run. `flags` are the command line's form of `params`."""
    command = " ".join(["piewfctl", "retry" if method == "plan" else method, run.short_id, *flags])
    return NextStep(command, method, {"runId": run.short_id, **params})
