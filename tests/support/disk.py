"""An ext4 disk whose power can be cut. It needs root, for the loop device."""

import fcntl
import os
import shutil
import struct
import subprocess
from contextlib import contextmanager, suppress

import psutil

from piewf_protocol import locations
from tests.support.world import until

_SHUT_DOWN, _WITHOUT_FLUSHING = 0x8004587D, 2  # EXT4_IOC_SHUTDOWN, and EXT4_GOING_FLAGS_NOLOGFLUSH


def stop_machine(world):
    """Kill every process of the world at once, and empty its runtime folder as a boot does."""
    world.end_clients()
    while processes := world.processes():
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
    shutil.rmtree(locations.runtime_folder(world.env), ignore_errors=True)


class Disk:
    def __init__(self, world):
        self._world, self._image, self.path = world, world.root / "disk.img", world.root / "disk"

    def mount(self):
        subprocess.run(["mount", "-o", "loop", self._image, self.path], check=True)

    def unmount(self):
        until(lambda: subprocess.run(["umount", self.path], capture_output=True).returncode == 0)

    def cut(self):
        """Drop all that has not reached the device, and start the machine again."""
        descriptor = os.open(self.path, os.O_RDONLY)
        fcntl.ioctl(descriptor, _SHUT_DOWN, struct.pack("I", _WITHOUT_FLUSHING))
        os.close(descriptor)
        stop_machine(self._world)
        self.unmount()
        # A sandbox of another test may still hold the old mount, and the same image would lead back to its dead disk.
        copy = self._image.with_suffix(".copy")
        subprocess.run(["cp", "--sparse=always", self._image, copy], check=True)
        copy.replace(self._image)
        self.mount()


@contextmanager
def on_disk(world):
    """Move the project and the store of a world whose daemon has not started to a new disk."""
    disk, outside = Disk(world), (world.project, world.store)
    disk.path.mkdir()
    subprocess.run(["mke2fs", "-q", "-t", "ext4", world.root / "disk.img", "1G"], check=True, capture_output=True)
    disk.mount()
    try:
        shutil.copytree(world.project, disk.path / "project")
        world.project, world.store = disk.path / "project", disk.path / "store"
        world.env["PIEWF_HOME"] = str(world.store)
        subprocess.run(["sync", "-f", disk.path], check=True)
        yield disk
        assert not world.faults, locations.daemon_log(world.env).read_text()
    finally:
        stop_machine(world)
        disk.unmount()
        world.project, world.store = outside
        world.env["PIEWF_HOME"] = str(world.store)
