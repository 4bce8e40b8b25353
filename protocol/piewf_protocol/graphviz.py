"""What is said when `dot` fails. A client runs it for `graph`, and the daemon for the page."""

from subprocess import CompletedProcess

from piewf_protocol.errors import Code, WorkflowError


def not_installed() -> WorkflowError:
    message = "Drawing needs Graphviz's `dot`, which is not on PATH. Install it: `sudo apt install graphviz`."
    return WorkflowError(Code.GRAPHVIZ_FAILED, message)


def picture_from(done: CompletedProcess[bytes]) -> bytes:
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise WorkflowError(Code.GRAPHVIZ_FAILED, f"Graphviz's `dot` ended with status {done.returncode}.\n{said}")
    return done.stdout
