"""`piewfctl why`: prints what a run waits on or why it failed, and what to type next."""

from argparse import Namespace
from collections.abc import Iterator

import msgspec

from piewf_protocol.methods import GetTree
from piewf_protocol.tree import Reason, Tree
from piewfctl.client import Client
from piewfctl.text import advised, print_json, printable, totals


def why(options: Namespace) -> None:
    with Client() as client:
        tree = client.call(GetTree(run_id=options.run, limit=0, why=True))
    if options.json:
        return print_json(_as_json(tree))
    run = tree.run
    print(printable(f"{run.workflow_name} ({run.run_id[:8]}): {run.state.replace('_', ' ')} after {totals(run.usage)}"))
    for warning in tree.warnings:
        print(printable(f"Warning: {warning}", keep="\n"))
    for reason in tree.why:
        print("", *(printable(line, keep="\n") for line in _lines(reason)), sep="\n")
    return None


def _lines(reason: Reason) -> Iterator[str]:
    """Yield a reason's lines. None is wrapped or cut, so that a command can be copied whole."""
    yield reason.message
    yield from (f"  │ {line}".rstrip() for detail in reason.details for line in detail.rstrip().splitlines())
    yield from (f"  {line}" for line in advised(reason.advice, besides=reason.command or ""))


def _as_json(tree: Tree) -> dict[str, object]:
    return {
        "runId": tree.run.run_id,
        "workflowName": tree.run.workflow_name,
        "state": tree.run.state,
        "needsPerson": any(reason.needs_person for reason in tree.why),
        "next": next((advice.command for reason in tree.why for advice in reason.advice), None),
        "reasons": [{"details": [], "advice": [], "needsPerson": False} | msgspec.to_builtins(r) for r in tree.why],
        "warnings": tree.warnings,
    }
