"""The commands that check a workflow, or start or follow a run, a retry, a fork or a landing."""

import os
from argparse import Namespace
from pathlib import Path

from piewf_protocol.catalog import FunctionEntry, ScriptEntry
from piewf_protocol.formats import dollars, duration
from piewf_protocol.methods import Check, Fork, GetStatus, Land, Launch, PlanRetry, Resume, Retry
from piewf_protocol.results import Plan, Planned
from piewfctl.client import Client
from piewfctl.foreground import follow_existing, report_result, start_and_follow, start_and_report
from piewfctl.parameters import json_text, launch_parameters, read_json, script_parameters, start_parameters
from piewfctl.text import print_json, print_table, printable, spending, tell


def run(client: Client, options: Namespace) -> None:
    """Run a workflow's file, a registered function or a saved script."""
    if options.words is None:
        return _run_script(client, options)
    from piewfctl.functions.call import launch_function, print_help, read_input, resolve_name, wants_help

    match resolve_name(client, options):
        case FunctionEntry() as function if wants_help(options):
            return print_help(function, options)
        case FunctionEntry() as function:
            return launch_function(client, function, read_input(function, options), options)
        case ScriptEntry() as script:
            return _run_saved(client, script, options)
    return _run_script(client, options.parser.parse_args([options.file, *options.words], options))


def _run_saved(client: Client, script: ScriptEntry, options: Namespace) -> None:
    """Run a saved script. Arguments that are not options become its `args` as one string, as in Claude Code."""
    from piewfctl.functions.flags import before_dashes

    own_words = before_dashes(options.words)
    _, words = options.parser.parse_known_args([script.file, *own_words], options)
    if unknown := [word for word in words if word.startswith("-")]:
        options.parser.error(f"unrecognized arguments: {unknown[0]}. A script takes --input JSON, or plain words")
    if words := [*words, *options.words[len(own_words) + 1 :]]:
        if options.input is not None:
            options.parser.error("--input is the whole input, so it cannot be combined with other arguments")
        options.input = json_text(" ".join(words))
    tell(f"Script: {script.file}")
    _run_script(client, options)


def _run_script(client: Client, options: Namespace) -> None:
    file = options.file or options.script or ""
    request = Launch(
        name=options.name,
        default_name=_default_name(Path(file)),
        dialect=options.dialect,
        **script_parameters(file),
        args=read_json("--input", options.input),
        goal=options.goal,
        **launch_parameters(options, client),
    )
    start_and_report(client, request)


def _default_name(file: Path) -> str:
    """Name a run after its file, or after the folder if the file has Fabro's generic name."""
    is_generic = file.name in ("workflow.toml", "workflow.fabro")
    return (file.absolute().parent.name if is_generic else file.stem) or "workflow"


def wait(client: Client, options: Namespace) -> None:
    """Follow an existing run, and print its value."""
    print_json(report_result(follow_existing(client, options.run)))


def retry(client: Client, options: Namespace) -> None:
    """Run an ended run again, reusing its completed operations. With `--plan`, only show what would be reused."""
    edits = {"run_id": options.run, "rerun": options.rerun, **script_parameters(options.script)}
    if options.plan:
        plan = client.call(PlanRetry(**edits, context=client.context(trusted=options.approve)))
        (print_json if options.json else _print_plan)(plan)
    else:
        request = Retry(**edits, expected_state=options.expected_state, **start_parameters(options, client))
        start_and_report(client, request)


def fork(client: Client, options: Namespace) -> None:
    """Start a new run that reuses another run's operations up to a given point."""
    edit = script_parameters(options.script)
    request = Fork(run_id=options.run, at=options.at, **edit, **start_parameters(options, client))
    if request.foreground:
        return start_and_report(client, request)
    print(run_id := client.call(request).run_id, flush=True)
    for warning in client.call(GetStatus(run_id=run_id)).warnings:  # No progress is printed to show them.
        tell(warning)
    return None


def resume(client: Client, options: Namespace) -> None:
    """Continue a run that is paused, interrupted or out of budget."""
    changes = {"budget": read_json("--budget", options.budget), "expected_state": options.expected_state}
    start_and_report(client, Resume(run_id=options.run, **changes, **start_parameters(options, client)))


def land(client: Client, options: Namespace) -> None:
    """Land a run's worktrees, in a run of its own."""
    given = {
        name: getattr(options, name) for name in ("onto", "check", "resolve", "keep_commits", "message", "pr", "always")
    }
    request = Land(
        run_id=options.run,
        worktrees=options.worktrees,
        budget=read_json("--budget", options.budget),
        **given,
        **start_parameters(options, client),
    )
    if request.foreground:
        report_result(start_and_follow(client, request))
    else:
        start_and_report(client, request)


def _print_plan(plan: Plan) -> None:
    sections = ("Reused", plan.reused), ("Run anew", plan.rerun), ("Not reached by the plan", plan.unreached)
    for heading, operations in sections:
        if operations:
            cost = sum(each.last_time.cost_usd for each in operations if each.last_time)
            print(f"{heading} ({len(operations)}{f', {dollars(cost)} last time' if cost else ''}):")
            print_table([_plan_row(each, explain=operations is plan.rerun) for each in operations], indent="  ")
            print()
    for note in plan.notes:
        print(printable(note, keep="\n"))


def _plan_row(operation: Planned, explain: bool) -> tuple[str, ...]:
    last = operation.last_time
    cost = "" if last is None else spending(last) if last.tokens else duration(last.duration_ms)
    return operation.path, operation.title, cost, operation.reason if explain else ""


def check(client: Client, options: Namespace) -> int:
    """Print a workflow's mistakes without running it. Return 1 if it is invalid."""
    file = options.file or options.script or ""
    args, context = read_json("--input", options.input), client.context(trusted=options.approve)
    report = client.call(
        Check(**script_parameters(file), args=args, goal=options.goal, dialect=options.dialect, context=context)
    )
    if options.json:
        print_json(report)
    else:
        for found in report.diagnostics:
            place = (os.path.relpath(found.file) if found.file else file) + (f":{found.line}" if found.line else "")
            rule, fix = f" [{found.rule}]" if found.rule != "WARNING" else "", f" {found.fix}" if found.fix else ""
            print(printable(f"{place}: {found.severity}: {found.message}{fix}{rule}"))
        dialect = report.dialect and f"the {report.dialect} dialect"
        if report.valid:
            print(printable(f"{file} is valid{f', in {dialect}' if dialect else ''}."))
        elif dialect:
            print(printable(f"{file} was read in {dialect}."))
    return 0 if report.valid else 1
