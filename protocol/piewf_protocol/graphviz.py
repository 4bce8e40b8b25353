"""The errors for a failed run of Graphviz's `dot`, which both the CLI and the daemon run."""

from subprocess import CompletedProcess

from piewf_protocol.errors import Code, WorkflowError


def not_installed() -> WorkflowError:
    message = "Drawing needs Graphviz's `dot`, which is not on PATH. Install it: `sudo apt install graphviz`."
    return WorkflowError(Code.GRAPHVIZ_FAILED, message)


def image_from(done: CompletedProcess[bytes]) -> bytes:
    """Return the image that `dot` wrote, or raise if it failed."""
    if done.returncode:
        stderr = done.stderr.decode(errors="replace").strip()
        raise WorkflowError(Code.GRAPHVIZ_FAILED, f"Graphviz's `dot` ended with status {done.returncode}.\n{stderr}")
    return done.stdout
