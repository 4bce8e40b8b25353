"""Generate a dump's files from a run's events, one file at a time, so that checkpoints are not kept in memory."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from piewf_protocol.events import Event, RunCreated
from piewf_protocol.graph import Configuration
from piewf_protocol.states import ENDED
from piewfd.model.state import RunState
from piewfd.store.layout import run_directory
from piewfd.views.dump import shapes
from piewfd.views.dump.builder import DumpBuilder, GraphDumpBuilder, ScriptDumpBuilder
from piewfd.views.dump.visit import File, NodeVisit, Values, agent_files, files_of_visit, json_file
from piewfd.views.files import Unpack

# Each checkpoint lists all earlier nodes. After the first 100, the gaps between those written grow by a quarter each
# time, so that the dump's size stays linear in the run's length.
_ALWAYS_WRITTEN = 100
_GROWTH = 1.25


def files_of(history: Iterator[Event], unpack: Unpack) -> Iterator[File]:
    """Yield every file of the dump. No path is yielded twice."""
    log = list(history)
    builder, count, last_written, completed_at, latest = builder_of(iter(log[:1]), unpack), 0, 0, 0, None
    state, values = builder.run, builder.values
    yield from _launch_files(state.created, values)
    for index, event in enumerate(log[1:], 1):
        if builder.apply(event):
            count, completed_at = count + 1, index
            if count <= _ALWAYS_WRITTEN or count >= last_written * _GROWTH:
                last_written = count
                yield (latest := _checkpoint(count, event, builder))
    if last_written < count:  # The last checkpoint was skipped, and the builder has changed since, so rebuild it.
        yield (latest := _checkpoint(count, log[completed_at], builder_of(iter(log[: completed_at + 1]), unpack)))
    if latest:
        yield File("checkpoint.json", latest.content)
    if builder.started_at:
        yield from _start_files(builder, builder.started_at)
    for visit in builder.visits:
        yield from (File(f"{visit.folder}/{name}", content) for name, content in files_of_visit(visit, values))
    yield from values.blob_files()
    yield from _retro_files(builder)
    if state.state in ENDED:
        yield _conclusion_file(builder, builder.started_at or state.created.at)


def builder_of(history: Iterator[Event], unpack: Unpack) -> DumpBuilder:
    """Return a builder with all the events applied."""
    created = next(history)
    assert isinstance(created, RunCreated)
    builder = (GraphDumpBuilder if created.compiled else ScriptDumpBuilder)(RunState.of(created), Values(unpack))
    for event in history:
        builder.apply(event)
    return builder


def _checkpoint(number: int, event: Event, builder: DumpBuilder) -> File:
    return json_file(f"checkpoints/{number:04}-{event.at}.json", builder.checkpoint)


def _launch_files(created: RunCreated, values: Values) -> Iterator[File]:
    """Yield the files that describe the run as it was created."""
    compiled = values.compiled_graph(created)
    configuration, checkout = compiled.configuration if compiled else Configuration(), created.checkout
    at, in_store = shapes.timestamp(created.at), run_directory(Path(), created.cwd, created.session_id, created.run_id)
    source = "workflow.fabro" if compiled else "workflow.js"
    yield json_file("_init.json", shapes.Init(created.run_id, at, str(in_store), created.directory))
    settings = {
        **msgspec.to_builtins(created.config.settings),
        "model": created.config.model,
        "projectTrusted": created.config.trusted,
        "autoApprove": created.config.auto_approve,
        "budget": created.budget,
        "dryRun": created.dry_run,
        "retro": created.retro,
        "args": msgspec.Raw(values.unpack(created.args)),
    }
    run = shapes.Run(
        run_id=created.run_id,
        created_at=at,
        settings=settings | configuration.merged,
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


def _start_files(builder: DumpBuilder, started_at: int) -> Iterator[File]:
    """Yield the files that describe where the run started: its branch and its sandbox."""
    created, worktree = builder.run.created, builder.worktree
    base = worktree.base if worktree else created.checkout.commit if created.checkout else None
    branch = worktree.branch if worktree else None
    yield json_file("start.json", shapes.Start(created.run_id, shapes.timestamp(started_at), branch, base))
    if worktree or builder.visits or not created.compiled:  # A graph's folder is unknown before that.
        sandbox, cwd = created.sandbox, worktree.cwd if worktree and created.compiled else created.cwd
        yield json_file("sandbox.json", shapes.Sandbox(sandbox.provider, sandbox.network, cwd, created.cwd))


def _conclusion_file(builder: DumpBuilder, started_at: int) -> File:
    """Build `conclusion.json` for a run that has ended."""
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


def _summary(visit: NodeVisit) -> shapes.StageSummary:
    cost = spent.cost if (spent := visit.spent) else None
    return shapes.StageSummary(visit.node, visit.label, visit.duration_ms, cost, visit.retries)


def retro_stats(builder: DumpBuilder) -> shapes.Retro:
    """Compute the statistics up to the program's end, so that the retro's own time and cost are excluded."""
    run, stages = builder.run, [_retro_stage(visit, builder) for visit in builder.stages]
    assert run.conclusion and builder.started_at
    spent = run.spent - run.retro.spent if run.retro else run.spent
    compiled = builder.values.compiled_graph(run.created)
    stats = shapes.RetroStats(
        total_duration_ms=run.conclusion.at - builder.started_at,
        total_billing_usd_micros=_micros(spent.cost),
        total_retries=sum(visit.retries for visit in builder.visits),
        files_touched=sorted({name for each in stages for name in each.files_touched}),
        stages_completed=len([each for each in stages if each.status in ("success", "partial_success")]),
        stages_failed=len([each for each in stages if each.status == "fail"]),
    )
    goal = compiled.graph.goal if compiled else run.created.description
    return shapes.Retro(run.run_id, run.created.name, goal or "", shapes.timestamp(run.conclusion.at), stages, stats)


def _retro_stage(visit: NodeVisit, builder: DumpBuilder) -> shapes.RetroStage:
    assert visit.ending
    return shapes.RetroStage(
        stage_id=visit.node,
        stage_label=visit.label,
        status=shapes.STATUSES[visit.ending.status],
        duration_ms=visit.duration_ms,
        retries=visit.retries,
        billing_usd_micros=_micros(spent.cost) if (spent := visit.spent) else None,
        notes=visit.notes,
        failure_reason=visit.failure_reason,
        files_touched=visit.files_touched(builder.values, builder.run.created.cwd),
    )


def _micros(dollars: float) -> int:
    return round(dollars * 1e6)


def _retro_files(builder: DumpBuilder) -> Iterator[File]:
    """Yield the retro's files: the run's statistics, and the narrative that an agent wrote about them."""
    run, agent = builder.run, builder.run.retro
    if agent:
        visit = NodeVisit("retro", "retro", "retro", agent.request.at, main=agent)
        yield from (File(f"retro/{name}", content) for name, content in agent_files(visit, agent, builder.values))
    if agent and agent.outcome:
        at, reason = agent.outcome.at, agent.error.message if agent.error else None
    elif run.conclusion and run.state in ENDED:
        at, reason = run.updated_at, "It was cut short."
    else:
        return
    narrative = builder.values.json(agent.value) if agent and agent.value else {}
    status = shapes.RetroStatus("success" if narrative else "failure", reason, shapes.timestamp(at))
    yield json_file("retro/status.json", status)
    yield json_file("retro.json", replace(retro_stats(builder), timestamp=status.timestamp, **narrative))
