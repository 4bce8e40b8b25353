"""Build a dump's retro files: the run's statistics, and the narrative that an agent wrote about them."""

from collections.abc import Iterator

from msgspec.structs import replace

from piewf_protocol.states import ENDED
from piewfd.views.dump import shapes
from piewfd.views.dump.course import DumpBuilder
from piewfd.views.dump.values import File, json_file
from piewfd.views.dump.visit import Visit, agent_files


def figures_of(builder: DumpBuilder) -> shapes.Retro:
    """Compute the statistics up to the program's end, so that the retro's own time and cost are excluded."""
    run, stages = builder.run, [_stage(visit, builder) for visit in builder.stages]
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


def _stage(visit: Visit, builder: DumpBuilder) -> shapes.RetroStage:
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


def files_of_retro(builder: DumpBuilder) -> Iterator[File]:
    run, agent = builder.run, builder.run.retro
    if agent:
        visit = Visit("retro", "retro", "retro", agent.request.at, main=agent)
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
    yield json_file("retro.json", replace(figures_of(builder), timestamp=status.timestamp, **narrative))
