"""Tracks the day's spend across all runs."""

from datetime import date, timedelta

import anyio
import structlog

from piewf_protocol.budget import Accounting
from piewf_protocol.governor import Spending, UsageReport
from piewfd.model.state import RunState
from piewfd.store.ledger import Ledger, Row
from piewfd.system.clock import day_of, now

log = structlog.get_logger()


class DailySpend:
    """Today's total cost. A live run's share is read from its state, and is saved to the ledger later."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._unsaved: dict[str, RunState] = {}
        self._saving = anyio.Lock()
        self._day = day_of(now())
        self._by_run: dict[str, float] = {}
        self._total = 0.0

    async def open(self) -> None:
        try:
            self._by_run = {each.key: each.spent.cost for each in await self._ledger.sums("run", self._day)}
        except OSError as error:
            log.error("cannot read the ledger", cause=str(error))
        self._total = sum(self._by_run.values())

    @property
    def today_usd(self) -> float:
        if (day := day_of(now())) != self._day:
            self._day, self._by_run, self._total = day, {}, 0.0
        return round(self._total, 9)

    def note(self, run: RunState) -> None:
        """Update the total with the run's current spend."""
        if run.spending:
            self._unsaved[run.run_id], total = run, self.today_usd
            cost = sum(each.spent.cost for (day, _), each in run.spending.items() if day == self._day)
            self._total, self._by_run[run.run_id] = total - self._by_run.get(run.run_id, 0) + cost, cost

    async def save(self, run: RunState | None = None) -> None:
        """Write unsaved spend to the ledger. Call it before logging a run's end, as recovery reads no ended log."""
        if run and not run.spending:
            return
        async with self._saving:
            due, self._unsaved = self._unsaved, {}
            try:
                if due:
                    await self._ledger.put({run_id: _rows(state) for run_id, state in due.items()})
                due.clear()
            except OSError as error:
                log.error("cannot write the ledger", cause=str(error))
            finally:
                self._unsaved = due | self._unsaved

    async def report(self, days: int, cap: float | None) -> UsageReport:
        """Sum the spend of the last `days` by day, project, model and run."""
        await self.save()
        since, sums = str(date.fromisoformat(day_of(now())) - timedelta(days - 1)), self._ledger.sums
        total = next(iter(await sums("'total'", since)), Spending("total", Accounting()))
        by_day, projects = await sums("day", since), await sums("project", since)
        return UsageReport(since, total, by_day, projects, await sums("model", since), await sums("run", since), cap)


def _rows(run: RunState) -> list[Row]:
    return [
        Row(day, model, run.created.cwd, run.created.name, each.spent, each.unpriced_tokens)
        for (day, model), each in run.spending.items()
    ]
