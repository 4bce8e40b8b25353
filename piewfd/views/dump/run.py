"""The files that tell of the run as a whole."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.events import RunCreated
from piewf_protocol.graph import CompiledGraph, Configuration
from piewfd.store.layout import run_directory
from piewfd.views.dump import shapes
from piewfd.views.dump.course import DumpBuilder
from piewfd.views.dump.values import File, Values, json_file
from piewfd.views.dump.visit import Visit


def at_launch(created: RunCreated, values: Values) -> Iterator[File]:
    compiled = blueprint_of(created, values)
    configuration, checkout = compiled.configuration if compiled else Configuration(), created.checkout
    at, in_store = shapes.timestamp(created.at), run_directory(Path(), created.cwd, created.session_id, created.run_id)
    source = "workflow.fabro" if compiled else "workflow.js"
    yield json_file("_init.json", shapes.Init(created.run_id, at, str(in_store), created.directory))
    run = shapes.Run(
        run_id=created.run_id,
        created_at=at,
        settings=_settings(created, values) | configuration.merged,
        graph=compiled.graph if compiled else {"name": created.name, "script": source, "phases": created.phases},
        workflow_slug=(compiled.slug if compiled else None) or created.name,
        working_directory=created.cwd,
        host_repo_path=checkout.root if checkout else None,
        base_branch=checkout.branch if checkout else None,
        labels=configuration.labels,
    )
    yield json_file("run.json", run)
    yield File(source, values.text(created.source))
    if configuration.text is not None:
        yield File("workflow.toml", configuration.text.encode())


def blueprint_of(created: RunCreated, values: Values) -> CompiledGraph | None:
    return msgspec.json.decode(values.unpack(created.compiled), type=CompiledGraph) if created.compiled else None


def _settings(created: RunCreated, values: Values) -> dict[str, Json]:
    config = created.config
    return {
        **msgspec.to_builtins(config.settings),
        "model": config.model,
        "projectTrusted": config.trusted,
        "autoApprove": config.auto_approve,
        "budget": created.budget,
        "dryRun": created.dry_run,
        "retro": created.retro,
        "args": msgspec.Raw(values.unpack(created.args)),
    }


def at_start(builder: DumpBuilder, started_at: int) -> Iterator[File]:
    created, worktree = builder.run.created, builder.worktree
    base = worktree.base if worktree else created.checkout.commit if created.checkout else None
    branch = worktree.branch if worktree else None
    yield json_file("start.json", shapes.Start(created.run_id, shapes.timestamp(started_at), branch, base))
    if worktree or builder.visits or not created.compiled:  # until then a graph's workspace is not known
        sandbox, cwd = created.sandbox, worktree.cwd if worktree and created.compiled else created.cwd
        yield json_file("sandbox.json", shapes.Sandbox(sandbox.provider, sandbox.network, cwd, created.cwd))


def conclusion(builder: DumpBuilder, started_at: int) -> File:
    run, spent, worktree = builder.run, builder.run.spent, builder.worktree
    reason = "The run was stopped." if run.state == "stopped" else run.error.message if run.error else None
    concluded = shapes.Conclusion(
        timestamp=shapes.timestamp(run.updated_at),
        status="success" if run.state == "completed" else "fail",
        duration_ms=run.updated_at - started_at,
        failure_reason=reason,
        final_git_commit_sha=worktree.tip if worktree else None,
        stages=[_summary(visit) for visit in builder.stages],
        total_cost=spent.cost or None,
        total_retries=sum(visit.retries for visit in builder.visits),
        total_input_tokens=spent.input,
        total_output_tokens=spent.output,
        total_cache_read_tokens=spent.cache_read,
        total_cache_write_tokens=spent.cache_write,
        total_reasoning_tokens=spent.reasoning,
        has_pricing=spent.cost > 0,
    )
    return json_file("conclusion.json", concluded)


def _summary(visit: Visit) -> shapes.StageSummary:
    cost = spent.cost if (spent := visit.spent) else None
    return shapes.StageSummary(visit.node, visit.label, visit.duration_ms, cost, visit.retries)
