"""Unwraps the exception group that a task group raises, so that callers can catch an error by its type."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def ungrouped(*kinds: type[Exception]) -> Iterator[None]:
    """Replace an exception group that holds only these types with its first exception.

    `except*` cannot do this: before Python 3.11.4, and so on Debian 12, what it raises is wrapped again.
    """
    try:
        yield
    except ExceptionGroup as group:
        if group.split(kinds)[1] is None:
            raise group.exceptions[0] from None
        raise
