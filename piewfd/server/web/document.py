"""Assembles the web page into one HTML document, for the server or for a report. These functions block.

The modules are concatenated, each after those that it imports. So they must import by name only, and no two may
declare the same top-level name. The content security policy allows that script and that style only.
"""

import base64
import hashlib
import json
import re
from pathlib import Path
from string import Template

from piewf_protocol.states import ENDED, FINISHED, INACTIVE

_PAGE = Path(__file__).with_name("page")
_IMPORT = re.compile(r'^import \{[^}]*\} from "([^"]+)";\n', re.MULTILINE)
_STATES = json.dumps({"ended": sorted(ENDED | FINISHED), "inactive": sorted(INACTIVE)})


def document(report: bytes | None = None) -> tuple[bytes, str]:
    """Return the page and its content security policy. With the JSON of a `report`, the page asks no daemon."""
    script = "".join(_modules(_PAGE / "main.js", {}).values())
    style = "".join(sheet.read_text("utf-8") for sheet in sorted(_PAGE.glob("style/*.css")))
    directives = {
        "default-src": "'none'",
        "script-src": _hash(script),
        "style-src": _hash(style),
        "img-src": "data:",
        "connect-src": "'self'" if report is None else "'none'",
        "base-uri": "'none'",
        "form-action": "'none'",
        "require-trusted-types-for": "'script'",
    }
    policy = "; ".join(f"{name} {sources}" for name, sources in directives.items())
    data = (report or b"null").decode().replace("<", "\\u003c")  # so that no text can close its element
    page = Template((_PAGE / "index.html").read_text("utf-8"))
    html = page.substitute(policy=policy, style=style, script=script, states=_STATES, report=data)
    return html.encode(), policy


def _modules(path: Path, found: dict[Path, str]) -> dict[Path, str]:
    """Add a module's source to `found`, after the modules that it imports."""
    if path not in found:
        source = path.read_text("utf-8")
        for imported in _IMPORT.findall(source):
            _modules((path.parent / imported).resolve(), found)
        found[path] = _IMPORT.sub("", source)
    return found


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
