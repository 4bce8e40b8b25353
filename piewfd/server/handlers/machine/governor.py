"""`providers` and `usage`: the machine as the governor sees it."""

from piewf_protocol.governor import Providers, UsageReport
from piewf_protocol.methods import GetProviders, GetUsage
from piewfd.engine.supervisor import Supervisor
from piewfd.server.peer import Peer


async def providers(request: GetProviders, peer: Peer, supervisor: Supervisor) -> Providers:
    governor, governor_io = supervisor.services.governor, supervisor.services.governor_io
    await governor_io.reload()
    return Providers(
        providers=governor.providers(),
        agents=governor.agents.active,
        max_agents=governor.agents.capacity,
        commands=governor.commands.active,
        max_commands=governor.commands.capacity,
        ceilings=governor.settings.ceilings,
        today_usd=governor.daily_spend.today_usd,
        settings_file=str(governor_io.file),
        daily_cost_usd=governor.settings.daily_cost_usd,
        problem=governor_io.problem or supervisor.services.notifier.problem,
    )


async def usage(request: GetUsage, peer: Peer, supervisor: Supervisor) -> UsageReport:
    governor = supervisor.services.governor
    return await governor.daily_spend.report(request.days, governor.settings.daily_cost_usd)
