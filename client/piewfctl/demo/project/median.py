def median(numbers: list[float]) -> float:
    """The middle value, or the mean of the middle two.

    >>> median([3, 1, 2]), median([4, 1, 3, 2])
    (2.0, 2.5)
    """
    ordered = list(numbers)
    middle = len(ordered) // 2
    return (ordered[middle] + ordered[~middle]) / 2
