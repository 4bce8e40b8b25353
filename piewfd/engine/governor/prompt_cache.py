"""Has like requests wait until the first of them has written their shared prefix to the provider's cache.

An entry can be read only once the response that writes it has begun, so requests that are sent together each pay to
write it. A request waits only for a prefix that is shorter than those that it has claimed, so waits form no cycle.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

import anyio

from piewf_protocol.agents import PromptPrefix

WORTH_TOKENS = 2048
"""The fewest tokens that a wait must save. Pi's own prompt and tools come to less."""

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
        self.ended = anyio.Event()
        self.earlier: Claim | None = None
        """The claim to wait for: of those that came before this one, the one that shares the most with it."""
        for key in reversed(self._worth_writing()):
            if (writer := cache.writers.setdefault(key, self)) is not self:
                self.earlier = writer
                break

    def fulfil(self) -> None:
        """Record that the response has begun."""
        for key in self._tokens:
            self._cache.note_cached(key)
        self.release()

    def release(self) -> None:
        for key in self._tokens:
            if self._cache.writers.get(key) is self:
                del self._cache.writers[key]
        self.ended.set()

    def _worth_writing(self) -> list[_Key]:
        """Return the prefixes that add enough to what is cached, and to the one before, shortest first."""
        covered = max((tokens for key, tokens in self._tokens.items() if self._cache.is_cached(key)), default=0)
        keys = []
        for key, tokens in self._tokens.items():
            if tokens >= covered + WORTH_TOKENS:
                keys.append(key)
                covered = tokens
        return keys
