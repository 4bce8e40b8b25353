"""Words why a worktree has not landed: for a person, with the next step, and for the agent that is to mend it."""

from piewf_protocol.base import Json
from piewf_protocol.commands import option, word
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.formats import strip_escapes
from piewfd.engine.landing.steps import Applied
from piewfd.model.state import RunState
from piewfd.system.files import name_list

_SHOWN_LINES = 8
_SHOWN_LENGTH = 800
_PROMPTED_LENGTH = 8000
_PROMPTED_FILES = 100

_MEND = """\
{task}

The work in this folder is about to land on the branch `{onto}`. It has just been rebased: the commits after {target} \
are the work, and all before is `{onto}`. The work is described as:

{message}

Keep what both the work and `{onto}` mean to do, and change no more than you must. Do not weaken, skip or delete a \
test to make it pass. Edit the files and leave git alone: your edits are committed for you. If it cannot be done, \
change nothing and say why.{check}"""


class Refusal(WorkflowError):
    """The changes themselves keep a worktree from landing, so an agent may be able to mend them."""

    def __init__(self, code: Code, cause: str, applied: Applied, task: str, output: str = "") -> None:
        super().__init__(code, f"{cause}\n{_shown(output)}".rstrip())
        self.applied = applied
        self.task = f"{task} Its output ends:\n\n{output[-_PROMPTED_LENGTH:]}" if output else task


class RefusedMessage(WorkflowError):
    """A hook does not accept the commit's message, which no edit of the files can mend."""

    def __init__(self, message: str, result: Json) -> None:
        cause = f"One of your hooks refused its message, {message.partition(chr(10))[0][:_SHOWN_LENGTH]!r}."
        super().__init__(Code.LAND_CHECK_FAILED, f"{cause}\n{_shown(_of(result))}".rstrip())


class Overtaken(WorkflowError):
    """A later run has worked in the worktree, so it is that run's to land."""

    def __init__(self, run_id: str) -> None:
        super().__init__(Code.LAND_BLOCKED, f"The run {run_id} has changed it since.")
        self.run_id = run_id


def conflict(applied: Applied, onto: str) -> Refusal:
    files = "\n".join(f"- {each}" for each in applied.conflicts[:_PROMPTED_FILES])
    task = (
        "Resolve the merge conflicts in these files, whose paths start at the repository's root. Between the markers, "
        f"the first side is `{onto}` and the second is the work. Where a file can have no markers, they are in a note "
        f"beside it, whose name ends in `.conflict`.\n\n{files}"
    )
    return Refusal(Code.LAND_CONFLICT, f"It conflicts with {onto} in {name_list(applied.conflicts)}.", applied, task)


def failed_check(applied: Applied, onto: str, check: str, result: Json) -> Refusal:
    ending = "was killed" if result["exitCode"] is None else f"exited with {result['exitCode']}"
    cause = f"On top of {onto}, the check {ending}."
    return Refusal(Code.LAND_CHECK_FAILED, cause, applied, f"Make this check pass: {check}\nIt {ending}.", _of(result))


def editing_check(applied: Applied, check: str, files: list[str]) -> Refusal:
    cause = f"The check passed only after it had edited {name_list(files)}, and its edits do not land."
    task = f"This check edits the work's files, as a formatter does. Run it, and keep its edits: {check}"
    return Refusal(Code.LAND_CHECK_FAILED, cause, applied, task)


def refused_commit(applied: Applied, result: Json) -> Refusal:
    cause = "`git commit` refused it, as one of your hooks may."
    task = "Make the project's commit hooks accept the work. `git commit` has refused it."
    return Refusal(Code.LAND_CHECK_FAILED, cause, applied, task, _of(result))


def mending_prompt(refusal: Refusal, onto: str, check: str | None) -> str:
    applied, checked = refusal.applied, f" Afterwards this must pass: {check}" if check else ""
    return _MEND.format(task=refusal.task, onto=onto, target=applied.target, message=applied.message, check=checked)


def unmended(refusal: Refusal, what_it_did: str) -> Refusal:
    """Add to a refusal what became of the agent that was to mend it."""
    cause, _, output = refusal.failure.message.partition("\n")
    message = f"{cause} The agent that was to mend it {what_it_did.rstrip('.')}.\n{output}"
    return Refusal(Code(refusal.code), message, refusal.applied, refusal.task)


def explained(error: WorkflowError, run: RunState, name: str, options: dict[str, Json], onto: str) -> WorkflowError:
    """Put the worktree's name before an error, and what to type next after it."""
    worktree, again = run.worktrees[name], _land_command(run, name, options)
    steps = [f"To try again: {again}"]
    if isinstance(error, RefusedMessage):
        plain = _land_command(run, name, options | {"message": None, "keepCommits": False})
        steps = [f"To give it another: {plain} --message TEXT"]
    elif isinstance(error, Overtaken):
        steps = [f"To land it with those changes: {again.replace(_run_id(run), error.run_id, 1)}"]
    elif worktree.dropped and error.code == Code.LAND_FAILED:
        steps = [f"For its changes, as a patch: piewfctl diff {_run_id(run)} {word(f'@{name}')}"]
    elif isinstance(error, Refusal):
        pull = f"git pull --no-rebase {word(run.checkout_of(worktree))} {word(onto)}"
        pull = f"git merge {error.applied.target[:12]}" if options.get("pr") else pull
        logs = [] if error.code == Code.LAND_CONFLICT else [f"For the whole output: piewfctl logs {run.short_id}"]
        steps = [
            *logs,
            *([] if options.get("resolve") else [f"To have an agent mend it: {again} --resolve"]),
            f"To mend it yourself, commit, and then land it again: cd {word(worktree.cwd)} && {pull}",
            f"To discard it: piewfctl drop {_run_id(run)} {word(f'@{name}')}",
        ]
    code = error.code if error.code.startswith("LAND_") else Code.LAND_FAILED
    return WorkflowError(code, "\n".join([f"@{name} has not landed. {error.failure.message}", *steps]))


def untested(run: RunState, name: str, reason: str) -> str:
    land = _land_command(run, name, {})
    steps = f"To check it first: {land} --check COMMAND\nTo land it as it is: {land}"
    return f"@{name} has not landed, since {reason}, and there is no check.\n{steps}"


def kept_warning(run: RunState, name: str, reasons: list[str]) -> str:
    force = f"piewfctl drop {_run_id(run)} {word(f'@{name}')} --force"
    return f"The worktree {name!r} has landed, but is kept: {'; '.join(reasons)}. To drop it anyway: {force}"


def _land_command(run: RunState, name: str, options: dict[str, Json]) -> str:
    values = [option(f"--{key}", options[key]) for key in ("onto", "check", "message") if options.get(key)]
    flags = [flag for key, flag in (("keepCommits", "--keep-commits"), ("pr", "--pr")) if options.get(key)]
    return " ".join(["piewfctl land", _run_id(run), word(f"@{name}"), *values, *flags])


def _run_id(run: RunState) -> str:
    return (run.created.lands or run.run_id)[:8]


def _of(result: Json) -> str:
    """Return a command's output. Test runners sum up on stdout, so that comes last."""
    return strip_escapes("\n".join(result[each][-_PROMPTED_LENGTH:].rstrip() for each in ("stderr", "stdout"))).strip()


def _shown(output: str) -> str:
    lines = [each for each in output[-_SHOWN_LENGTH:].splitlines() if each.strip()]
    return "\n".join(f"  | {each}" for each in lines[-_SHOWN_LINES:])
