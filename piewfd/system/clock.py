"""Wall-clock time, as milliseconds since the epoch. Days are the daemon's local ones."""

import time

import anyio


def now() -> int:
    return time.time_ns() // 1_000_000


def day_of(moment: int) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment // 1000))


def local_time(moment: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(moment // 1000))


def midnight_after(moment: int) -> int:
    year, month, day, *_ = time.localtime(moment // 1000)
    return round(time.mktime((year, month, day + 1, 0, 0, 0, 0, 0, -1)) * 1000)


async def sleep_until(moment: int) -> None:
    """Sleep until a wall-clock time. It wakes often, because the event loop's clock stops while a laptop sleeps."""
    while (left := moment - now()) > 0:  # noqa: ASYNC110
        await anyio.sleep(min(left / 1000, 10))
