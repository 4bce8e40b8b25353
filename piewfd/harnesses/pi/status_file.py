"""The file that the daemon shares with a host, for what must be known while the host's event loop is blocked.

The host keeps its `Activity` as the first line. After `ACTIVITY_BYTES` comes a byte for each exchange, which the daemon
sets to revoke it. The host reads that before it runs the exchange's code or writes its session file.
"""

import os

import msgspec
import psutil

from piewf_protocol.host import ACTIVITY_BYTES, Activity
from piewfd.system.linux import seconds_without_processor


class HostStatus:
    """What can be learnt about a host, and told to it, without its help."""

    def __init__(self, descriptor: int, pid: int) -> None:
        self._descriptor, self._pid = descriptor, pid

    def activity(self) -> Activity:
        """Return what the host is running. It is nobody's if the line was caught half written."""
        try:
            return msgspec.json.decode(os.pread(self._descriptor, ACTIVITY_BYTES, 0).partition(b"\n")[0], type=Activity)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return Activity(0)

    def state(self) -> str:
        """Return the state of its process, as `psutil` names it."""
        try:
            return psutil.Process(self._pid).status()
        except (psutil.Error, OSError):
            return psutil.STATUS_DEAD

    def seconds_starved(self) -> float:
        return seconds_without_processor(self._pid)

    def revoke(self, exchange: int) -> None:
        os.pwrite(self._descriptor, b"\1", ACTIVITY_BYTES + exchange)
