"""Edits the model aliases in a settings file, and leaves the rest of it as it is. Blocks."""

import json
from collections.abc import Mapping
from pathlib import Path

from piewf_protocol.errors import Code, WorkflowError
from piewfd.settings import models
from piewfd.system.files import make_folder, replace_file


def edit(path: Path, aliases: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """`aliases` are the file's own, which has just been found valid."""
    edited = {name: target for name, target in {**aliases, **changes}.items() if target is not None}
    if fault := models.fault_in(edited):
        raise WorkflowError(Code.CONFIG_ERROR, f"Nothing is changed, because {fault}.")
    path = path.resolve()  # people link such files into a repository of dotfiles
    content, mode = (json.loads(path.read_bytes()), path.stat().st_mode) if path.exists() else ({}, 0o600)
    make_folder(path.parent)
    text = json.dumps(content | {"modelAliases": edited}, indent=2, ensure_ascii=False)
    replace_file(path, f"{text}\n".encode(), durable=True)
    path.chmod(mode)
    return edited
