"""Notices that a host's event loop is blocked, and keeps that from harming the work that is not to blame.

The culprit keeps the host and its own timeout, since it may yet finish. The others' timeouts stop at once. They move to
another host as soon as that costs nothing, or else once it is no longer worth waiting for what they have under way. A
command is always worth it, since it makes progress without the host.
"""

from collections.abc import Callable, Collection, Iterator, Mapping

import anyio

from piewf_protocol.host import Abort
from piewfd.harnesses.pi.blockage import Blockage
from piewfd.harnesses.pi.exchange import Exchange, HostBlocked, HostLost
from piewfd.harnesses.pi.status_file import HostStatus
from piewfd.model.operation import Holdup
from piewfd.system.concurrency import Condition

_TICK_SECONDS = 0.25


class Watchdog:
    """Pings one host while it has work."""

    def __init__(
        self,
        status: HostStatus,
        exchanges: Mapping[int, Exchange],
        ping: Callable[[], object],
        kill: Callable[[], None],
        *,
        is_shared: bool,
    ) -> None:
        """Work never leaves a host that is not shared, since all of it is one run's."""
        self.has_new_work = Condition()
        self._status, self._exchanges, self._ping, self._kill = status, exchanges, ping, kill
        self._is_shared = is_shared
        self._is_answered = True
        self._blockage: Blockage | None = None

    @property
    def turns_work_away(self) -> bool:
        return self._is_shared and self._blockage is not None and self._blockage.is_certain

    async def run(self) -> None:
        while True:
            await self.has_new_work.wait_for(self._work)
            self._is_answered = False
            self._ping()
            await self._watch_until_answered()

    def on_answer(self) -> None:
        self._is_answered, self._blockage = True, None
        for exchange in self._exchanges.values():
            exchange.release()

    def holdups(self, run_id: str) -> Iterator[Holdup]:
        if not (blockage := self._blockage):
            return
        culprit = self._culprit()
        for exchange in self._work().values():
            if exchange.requester.run_id == run_id and (exchange.is_held_up or exchange is culprit):
                cause = self._cause() if blockage.is_noticeable else None
                culprit_run = culprit.requester.run_id if culprit else None
                yield Holdup(exchange is culprit, cause, blockage.seconds, culprit_run)

    def loss_for(self, exchange: Exchange, otherwise: str) -> HostLost:
        """Return the error for work that loses this host. It is excused only if other work is known to be the cause."""
        is_cut_off = self.turns_work_away and not exchange.is_at_rest
        if self._is_bystander(exchange):
            return HostBlocked(self._blocked_message(), is_cut_off=is_cut_off)
        return HostLost(otherwise, is_cut_off=is_cut_off and exchange is not self._culprit())

    def dismiss(self, number: int) -> bool:
        """Revoke an exchange if other work blocks the host. Return whether it has ended."""
        if self._is_bystander(exchange := self._exchanges[number]):
            self._revoke(number)
        return exchange.ended.is_set()

    async def _watch_until_answered(self) -> None:
        began = sampled = anyio.current_time()
        starved = self._status.seconds_starved()
        await anyio.sleep(_TICK_SECONDS)
        while not self._is_answered:
            moment, starved_by_now = anyio.current_time(), self._status.seconds_starved()
            blockage = self._blockage = self._blockage or Blockage()
            running_code = self._status.running_code()
            for exchange in self._exchanges.values():
                exchange.note_lines_read(running_code.requests_read)
            blockage.record(running_code, self._status.state(), moment - sampled - starved_by_now + starved)
            sampled, starved = moment, starved_by_now
            commands = await anyio.to_thread.run_sync(self._status.tags_of_commands) if blockage.is_lasting else ()
            if self._blockage:  # The host may have answered meanwhile.
                self._protect_others(blockage, moment - began, commands)
            await anyio.sleep(_TICK_SECONDS)

    def _protect_others(self, blockage: Blockage, seconds: float, commands: Collection[str]) -> None:
        culprit = self._culprit()
        for number, exchange in self._work().items():
            if exchange is culprit or not (culprit or self._is_shared):
                exchange.release()
                continue
            exchange.hold_up(seconds)
            is_overdue = blockage.is_lasting and exchange.process_tag not in commands
            should_move = self._is_shared and (exchange.is_at_rest or is_overdue)
            if blockage.is_certain and (should_move or exchange.is_aborted):
                self._revoke(number)
        is_wanted = any(not each.is_aborted for each in self._work().values())
        is_culprit_aborted = culprit is not None and culprit.is_aborted and blockage.is_certain
        if not is_wanted and (is_culprit_aborted or (self._is_shared and blockage.is_lasting)):
            self._kill()

    def _revoke(self, number: int) -> None:
        exchange = self._exchanges[number]
        try:
            self._status.revoke(number)
        except OSError:  # The disk is full, and nothing else would keep the host from going on with the work.
            self._kill()
            return
        exchange.send(Abort())
        exchange.mark_lost(self.loss_for(exchange, self._blocked_message()))

    def _work(self) -> dict[int, Exchange]:
        """Return the exchanges that wait on the host. A pin does only once it is aborted."""
        is_waiting = (each for each in self._exchanges.items() if each[1].is_aborted or not each[1].is_pin)
        return {number: exchange for number, exchange in is_waiting if not exchange.ended.is_set()}

    def _culprit(self) -> Exchange | None:
        exchange = self._exchanges.get(self._blockage.running_code.exchange) if self._blockage else None
        return exchange if exchange and not (exchange.is_pin or exchange.ended.is_set()) else None

    def _is_bystander(self, exchange: Exchange) -> bool:
        return self._blockage is not None and self._culprit() not in (None, exchange)

    def _cause(self) -> str:
        assert self._blockage
        culprit = self._culprit()
        return self._blockage.describe(culprit.requester.name if culprit else None)

    def _blocked_message(self) -> str:
        return f"The Pi that hosts agents was blocked by {self._cause()}."
