"""What `export` and `bundle` share: a command's name, and a place for it that holds nothing of anyone else's."""

import os
import re
from pathlib import Path

from piewf_protocol.errors import Code, WorkflowError
from piewfctl.functions.flags import kebab_case


def command_name(function: str, chosen: str | None) -> str:
    name = kebab_case(function.replace("$", "_")) if chosen is None else chosen
    if not re.fullmatch(r"\w[\w.+-]*", name):
        message = f"{name!r} cannot be a command's name. Give --name a word of letters, digits and hyphens."
        raise WorkflowError(Code.INVALID_METADATA, message)
    return name


def require_vacant(path: Path, *, force: bool) -> None:
    if os.path.lexists(path) and not force:
        raise WorkflowError(Code.INVALID_REQUEST, f"{path} already exists. Add --force to replace it.")
