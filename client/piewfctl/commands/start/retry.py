"""`retry`, `fork` and `resume`."""

from argparse import Namespace

from piewf_protocol.methods import Fork, GetStatus, PlanRetry, Resume, Retry
from piewf_protocol.results import Plan, Planned
from piewfctl.client import Client
from piewfctl.foreground import set_going
from piewfctl.parameters import read_json, script_parameters, start_parameters
from piewfctl.text import dollars, duration, print_json, print_table, printable, spending, tell


def retry(options: Namespace) -> None:
    edits = {"run_id": options.run, "rerun": options.rerun, **script_parameters(options.script)}
    with Client() as client:
        if options.plan:
            plan = client.call(PlanRetry(**edits, context=client.context(trusted=options.approve)))
            (print_json if options.json else _print_plan)(plan)
        else:
            set_going(
                client, Retry(**edits, expected_state=options.expected_state, **start_parameters(options, client))
            )


def fork(options: Namespace) -> None:
    with Client() as client:
        edit = script_parameters(options.script)
        request = Fork(run_id=options.run, at=options.at, **edit, **start_parameters(options, client))
        if request.foreground:
            return set_going(client, request)
        print(run_id := client.call(request).run_id, flush=True)
        for warning in client.call(GetStatus(run_id=run_id)).warnings:  # no progress will show them
            tell(warning)
        return None


def resume(options: Namespace) -> None:
    with Client() as client:
        asked = {"budget": read_json("--budget", options.budget), "expected_state": options.expected_state}
        set_going(client, Resume(run_id=options.run, **asked, **start_parameters(options, client)))


def _print_plan(plan: Plan) -> None:
    sections = ("Reused", plan.reused), ("Run anew", plan.rerun), ("Not reached by the plan", plan.unreached)
    for heading, operations in sections:
        if operations:
            cost = sum(each.last_time.cost_usd for each in operations if each.last_time)
            print(f"{heading} ({len(operations)}{f', {dollars(cost)} last time' if cost else ''}):")
            print_table([_row(each, explain=operations is plan.rerun) for each in operations], indent="  ")
            print()
    for note in plan.notes:
        print(printable(note, keep="\n"))


def _row(operation: Planned, explain: bool) -> tuple[str, ...]:
    last = operation.last_time
    cost = "" if last is None else spending(last.tokens, last.cost_usd) if last.tokens else duration(last.duration_ms)
    return operation.path, operation.title, cost, operation.reason if explain else ""
