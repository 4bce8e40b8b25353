def page_count(items: int, per_page: int) -> int:
    """How many pages the items fill.

    >>> page_count(20, 10), page_count(21, 10), page_count(0, 10)
    (2, 3, 0)
    """
    return items // per_page
