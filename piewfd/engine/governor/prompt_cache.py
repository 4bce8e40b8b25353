"""Has like requests wait until the first of them has written their shared prefix to the provider's cache.

An entry can be read only once the response that writes it has begun, so requests that are sent together each pay to
write it. A request waits only for a prefix that is shorter than those that it has claimed, so waits form no cycle.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

import anyio

from piewf_protocol.agents import PromptPrefix

WORTH_TOKENS = 4096
"""The fewest tokens that a wait must save. Some models cache no shorter prompt."""

LONGEST_WAIT_SECONDS = 30
"""Some models reason for minutes before their first token."""

LIFETIME_SECONDS = 280
"""How long a prefix counts as cached after its last use: just under the shortest time that providers keep one."""

_Key = tuple[Hashable, str]


class PromptCache:
    """The prefixes that providers have in their caches, and those that a request is about to write."""

    def __init__(self) -> None:
        self.writers: dict[_Key, Claim] = {}
        self._expiries = OrderedDict[_Key, float]()

    def is_cached(self, key: _Key) -> bool:
        return self._expiries.get(key, 0) > anyio.current_time()

    def note_cached(self, key: _Key) -> None:
        moment = anyio.current_time()
        self._expiries[key] = moment + LIFETIME_SECONDS
        self._expiries.move_to_end(key)
        while next(iter(self._expiries.values())) <= moment:
            self._expiries.popitem(last=False)


class Claim:
    """One request's claim to write the prefixes of its prompt that no earlier request is writing."""

    def __init__(self, cache: PromptCache, account: Hashable, prefixes: Sequence[PromptPrefix]) -> None:
        self._cache = cache
        self._tokens = {(account, prefix.key): prefix.tokens for prefix in prefixes}
        self._ended = anyio.Event()
        self._was_written = False

    async def wait_for_writer(self) -> bool:
        """Wait for the earlier request that shares the most with this one. Return False if it got no response."""
        writers = self._cache.writers
        for key in reversed(self._worth_writing()):
            if (writer := writers.setdefault(key, self)) is not self:
                await writer._ended.wait()
                return writer._was_written
        return True

    def fulfil(self) -> None:
        """Record that the response has begun."""
        for key in self._tokens:
            self._cache.note_cached(key)
        self._was_written = True
        self.release()

    def release(self) -> None:
        for key in self._tokens:
            if self._cache.writers.get(key) is self:
                del self._cache.writers[key]
        self._ended.set()

    def _worth_writing(self) -> list[_Key]:
        """Return the prefixes that add enough to what is cached, and to the one before, shortest first."""
        covered = max((tokens for key, tokens in self._tokens.items() if self._cache.is_cached(key)), default=0)
        keys = []
        for key, tokens in self._tokens.items():
            if tokens >= covered + WORTH_TOKENS:
                keys.append(key)
                covered = tokens
        return keys
