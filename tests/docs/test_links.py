"""Every relative link in the README and the manual leads somewhere, and the index leads to every page."""

import re

from tests.support.world import REPOSITORY

MANUAL = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(MANUAL.glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each as the file that it names, and the anchor in that."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`[^`]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_resolves():
    broken = [
        f"{page.name} links to {file}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]

    assert broken == []


def test_the_index_lists_every_page():
    index = MANUAL / "README.md"

    assert set(MANUAL.glob("*.md")) - {file for file, _ in links(index)} == {index}
