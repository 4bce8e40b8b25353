"""Remembers for which projects the user lets graphs open pull requests. No file of a project can say so."""

from pathlib import Path

from piewfd.store.layout import project_name
from piewfd.system.files import make_folder, replace_file


def consent_file(home: Path, checkout: str) -> Path:
    """Return the file that exists if the user has said yes for that checkout. Removing it takes that back."""
    return home / "pull-requests" / project_name(checkout)


def record_consent(file: Path) -> bool:
    """Store a yes, and return whether it is new. This blocks."""
    if file.exists():
        return False
    make_folder(file.parent)
    replace_file(file, b"", durable=True)
    return True
