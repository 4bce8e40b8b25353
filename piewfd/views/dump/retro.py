"""The retro: figures from the run's course, and the narrative that an agent made of them."""

from collections.abc import Iterator

from msgspec.structs import replace

from piewf_protocol.states import ENDED
from piewfd.views.dump import shapes
from piewfd.views.dump.course import DumpBuilder
from piewfd.views.dump.nodes import of_agent
from piewfd.views.dump.run import blueprint_of
from piewfd.views.dump.values import File, json_file
from piewfd.views.dump.visit import Visit


def figures_of(builder: DumpBuilder) -> shapes.Retro:
    """As of the program's last word, so the retro's own time and cost are no part of them."""
    run, stages = builder.run, [_stage(visit, builder) for visit in builder.stages]
    assert run.conclusion and builder.started_at
    spent = run.spent - run.retro.spent if run.retro else run.spent
    compiled = blueprint_of(run.created, builder.values)
    stats = shapes.RetroStats(
        total_duration_ms=run.conclusion.at - builder.started_at,
        total_billing_usd_micros=_micros(spent.cost),
        total_retries=sum(visit.retries for visit in builder.visits),
        files_touched=sorted({name for each in stages for name in each.files_touched}),
        stages_completed=sum(each.status in ("success", "partial_success") for each in stages),
        stages_failed=sum(each.status == "fail" for each in stages),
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
        yield from (File(f"retro/{name}", content) for name, content in of_agent(visit, agent, builder.values))
    if agent and agent.outcome:
        at, fault = agent.outcome.at, agent.error.message if agent.error else None
    elif run.conclusion and run.state in ENDED:
        at, fault = run.updated_at, "It was cut short."
    else:
        return
    narrative = builder.values.json(agent.value) if agent and agent.value else {}
    status = shapes.RetroStatus("success" if narrative else "failure", fault, shapes.timestamp(at))
    yield json_file("retro/status.json", status)
    yield json_file("retro.json", replace(figures_of(builder), timestamp=status.timestamp, **narrative))
