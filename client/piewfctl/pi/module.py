"""Lets extensions in the user's own Pi import "pi-extensible-workflows".

Pi may load them before the shim, so the module must be on disk. Node looks in `~/.node_modules` last, from any folder.
"""

from collections.abc import Callable
from pathlib import Path

from piewf_protocol.locations import NODE_MODULES, Environment, expand_home

_MODULE = NODE_MODULES / "pi-extensible-workflows"


def link_module(env: Environment, tell: Callable[[str], None]) -> None:
    link = _link(env)
    try:
        unlink_module(env)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(_MODULE)
    except FileExistsError as error:
        tell(f"{error.filename2 or error.filename} is not piewf's, and is left as it is.")
    except OSError as error:
        tell(f'Cannot make {link}: {error.strerror}. Until then, Pi loads no extension that imports "{_MODULE.name}".')


def unlink_module(env: Environment) -> None:
    """Any installation's link, even if its target is gone."""
    link = _link(env)
    if link.is_symlink() and link.readlink().parts[-3:] == _MODULE.parts[-3:]:
        link.unlink()
        if not link.parent.is_symlink() and not any(link.parent.iterdir()):
            link.parent.rmdir()


def _link(env: Environment) -> Path:
    return Path(expand_home("~/.node_modules", env), _MODULE.name)
