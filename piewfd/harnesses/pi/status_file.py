"""The file that the daemon shares with a host, for what must be known while the host's event loop is blocked.

The host keeps its `RunningCode` as the first line. After `RUNNING_CODE_BYTES` comes a byte for each exchange, which the
daemon sets to revoke it. The host reads that before it runs the exchange's code or writes its session file.
"""

import os

import msgspec
import psutil

from piewf_protocol.host import RUNNING_CODE_BYTES, RunningCode
from piewfd.system.linux import seconds_without_processor
from piewfd.system.processes import tags_of_children


class HostStatus:
    """What can be learnt about a host, and told to it, without its help."""

    def __init__(self, descriptor: int, pid: int) -> None:
        self._descriptor, self._pid = descriptor, pid

    def running_code(self) -> RunningCode:
        """Return what the host is running. It is nobody's if the line was caught half written."""
        line = os.pread(self._descriptor, RUNNING_CODE_BYTES, 0).partition(b"\n")[0]
        try:
            return msgspec.json.decode(line, type=RunningCode)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return RunningCode(0)

    def state(self) -> str:
        """Return the state of its process, as `psutil` names it."""
        try:
            return psutil.Process(self._pid).status()
        except (psutil.Error, OSError):
            return psutil.STATUS_DEAD

    def tags_of_commands(self) -> set[str]:
        """Return the process tags of the agents whose commands are running. This blocks."""
        return tags_of_children(self._pid)

    def seconds_starved(self) -> float:
        return seconds_without_processor(self._pid)

    def revoke(self, exchange: int) -> None:
        os.pwrite(self._descriptor, b"\1", RUNNING_CODE_BYTES + exchange)
