"""Methods that crash or stall. They are registered through entry points, so that worker processes find them."""

import os
import signal
import time
from pathlib import Path

from vinpaint.methods.sltpvi import Sltpvi

_ENTRY_POINTS = """[vinpaint.methods]
crashing = tests.helpers.plugins:CrashingMethod
crashing-once = tests.helpers.plugins:CrashingOnceMethod
stalling = tests.helpers.plugins:StallingMethod
"""


def install_plugins(directory: Path, monkeypatch) -> None:
    """Write the metadata of a distribution with `_ENTRY_POINTS` in `directory`, and add that to `sys.path`."""
    metadata_directory = directory / "plugins-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: plugins\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(_ENTRY_POINTS)
    monkeypatch.syspath_prepend(directory)


class CrashingMethod(Sltpvi):
    """Kills its process in every `fill`."""

    def __init__(self, **_):
        super().__init__()

    def fill(self, window):
        os.kill(os.getpid(), signal.SIGKILL)


class CrashingOnceMethod(CrashingMethod):
    """Kills the first process that gets a window with carried frames. Each process creates filled-by-PID."""

    def fill(self, window):
        Path(f"filled-by-{os.getpid()}").touch()
        if window.carried:
            try:
                Path("crashed").mkdir()
                super().fill(window)
            except FileExistsError:
                pass
        return Sltpvi.fill(self, window)


class StallingMethod(CrashingMethod):
    """Creates stalled-PID, and then loops until the job is stopped."""

    def fill(self, window):
        Path(f"stalled-{os.getpid()}").touch()
        while True:
            window.tick()
            time.sleep(0.02)
