"""Write project files, and serve an editing session on a thread."""

import json
import time
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

from vinpaint.config.project import create_empty_project

WAIT_TIMEOUT_SECONDS = 300
"""Generous, because the first job on a machine compiles its kernels."""


def create_project(*objects, **options):
    """Return a project that uses GrabCut. Each of `objects` is a list of prompts, or a whole entry."""
    entries = [
        entry if isinstance(entry, dict) else {"name": f"Object {number}", "action": "remove", "prompts": entry}
        for number, entry in enumerate(objects, 1)
    ]
    return create_empty_project() | {"objects": entries, "options": {"segmenter": "grabcut", **options}}


def write_project(path, project):
    Path(path).write_text(json.dumps(project), "ascii")
    return path


def wait_until(is_met, timeout_seconds=WAIT_TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout_seconds
    while not is_met():
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(0.03)


@contextmanager
def serve_clip(clip_path):
    """Yield a running `EditServer` on a free loopback port, whose project is clip.vinpaint beside `clip_path`."""
    from vinpaint.ui.server import open_server

    with open_server(clip_path, clip_path.with_name("clip.vinpaint"), 0, {}) as server:
        thread = Thread(target=server.run)
        thread.start()
        try:
            yield server
        finally:
            server.request_shutdown()
            thread.join()
