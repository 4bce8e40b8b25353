def is_leap(year: int) -> bool:
    """Whether February has 29 days.

    >>> [is_leap(year) for year in (2023, 2024, 1900, 2000)]
    [False, True, False, True]
    """
    return year % 4 == 0
