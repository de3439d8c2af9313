"""A disk under a test's control, for processes started with its environment. Linux and gcc only.

`Served(folder, env=slow_sync(5))` has each fsync take 5 ms longer, and changes nothing else.
"""

import atexit
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

AVAILABLE = sys.platform == "linux" and shutil.which("gcc") is not None


@cache
def library():
    folder = tempfile.mkdtemp(prefix="station-disk-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    built, source = Path(folder, "disk.so"), Path(__file__).with_suffix(".c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", built, source, "-ldl"], check=True)
    return built


def slow_sync(milliseconds):
    return {"LD_PRELOAD": library(), "DISK_SYNC_MS": milliseconds}


class Disk:
    """Put data folders under `root`. With `fragile`, `after_power_cut` can be called."""

    def __init__(self, folder, *, fragile=False):
        self.root, self._control = folder.resolve() / "root", folder.resolve() / "control"
        self.root.mkdir(parents=True)
        self._control.mkdir()
        if fragile:
            (self._control / "synced").mkdir()
        self.env = {"LD_PRELOAD": library(), "DISK_ROOT": self.root, "DISK_CONTROL": self._control}

    @contextmanager
    def fault(self, name):
        """One of "full", "writes-fail", "syncs-fail", or "hold", under which syncs wait."""
        (self._control / "holding").unlink(missing_ok=True)
        (self._control / name).touch()
        try:
            yield
        finally:
            (self._control / name).unlink()

    @property
    def holding(self):
        """Whether a sync has been made to wait."""
        return (self._control / "holding").exists()

    def let_one_pass(self):
        (self._control / "holding").unlink(missing_ok=True)

    def after_power_cut(self, target):
        """Build at `target` the least that a drive may keep of `root`: only what was synced."""
        self._rebuild("d", self.root.stat().st_ino, target)
        return target

    def _rebuild(self, kind, inode, path):
        kept = self._control / "synced" / str(inode)
        content = kept.read_bytes() if kept.exists() else b""
        if kind == "f":
            path.write_bytes(content)
            return
        path.mkdir()
        for line in content.decode().split("\0")[:-1]:
            kind, inode, name = line.split("/")
            if name not in (".", ".."):
                self._rebuild(kind, inode, path / name)
