"""A task group wraps whatever is raised inside it, and callers catch errors by their kind."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def ungrouped(*kinds: type[Exception]) -> Iterator[None]:
    """Raise the first error of a group that holds only these kinds.

    `except*` cannot do this: before Python 3.11.4, and so on Debian 12, what it raises is wrapped again.
    """
    try:
        yield
    except ExceptionGroup as group:
        if group.split(kinds)[1] is None:
            raise group.exceptions[0] from None
        raise
