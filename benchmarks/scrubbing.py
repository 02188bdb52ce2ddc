"""Measure how fast `vinpaint edit` delivers frames and masks, and its memory. It needs the `ui` and `track` extras.

Usage: python benchmarks/scrubbing.py CLIP [X,Y,W,H]

With a box on frame 0, it also measures the segmentation.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import httpx2
import numpy as np
import psutil

from vinpaint.config.project import create_empty_project

SCRUB_COUNT = 200
STEP_COUNT = 240
JUMP_COUNT = 7


class Probe:
    def __init__(self, url: str, server: psutil.Process) -> None:
        self.client = httpx2.Client(base_url=url, trust_env=False, timeout=None)
        self._server = server

    def measure_requests(self, name: str, paths: Iterable[str]) -> None:
        durations = []
        start_cpu_seconds = sum(self._server.cpu_times()[:2])
        for path in paths:
            start_time = time.perf_counter()
            self.client.get(f"api/{path}").raise_for_status()
            durations.append(time.perf_counter() - start_time)
        cpu_seconds = (sum(self._server.cpu_times()[:2]) - start_cpu_seconds) / len(durations)
        print(
            f"{name:28} median {1000 * statistics.median(durations):6.0f} ms, longest {1000 * max(durations):6.0f} ms, "
            f"mean CPU {1000 * cpu_seconds:6.0f} ms, memory {self._server.memory_info().rss / 1e6:5.0f} MB",
            flush=True,
        )

    def save_prompts(self, *prompts: dict) -> None:
        project = create_empty_project() | {"objects": [{"name": "object", "prompts": prompts}]}
        self.client.put(
            "api/project",
            params={"revision": self.client.get("api/project").json()["revision"]},
            content=json.dumps(project),
            headers={"Content-Type": "application/octet-stream"},
        ).raise_for_status()


def measure_frames(probe: Probe) -> None:
    frame_count = probe.client.get("api/clip").json()["frames"]
    rng = np.random.default_rng(0)
    middle = frame_count // 2
    cases = [
        ("scrub", rng.integers(frame_count, size=SCRUB_COUNT), True),
        ("jump to an exact frame", rng.integers(frame_count, size=JUMP_COUNT), False),
        ("step forward", range(middle, frame_count)[:STEP_COUNT], False),
        ("step forward again", range(middle, frame_count)[STEP_COUNT : 2 * STEP_COUNT], False),
        ("step backward", range(middle, 0, -1)[: STEP_COUNT // 10], False),
    ]
    for name, indices, is_proxy in cases:
        if len(indices):
            probe.measure_requests(name, (f"frames/source/{index}?proxy={is_proxy}" for index in indices))


def measure_segmentation(probe: Probe, box: list[int]) -> None:
    x, y, width, height = box
    box_prompt = {"frame": 0, "box": box}
    point_prompt = {"frame": 0, "point": [x + width // 2, y + height // 2]}
    probe.client.post("api/segmenter/0").raise_for_status()
    cases = [("click", [point_prompt]), ("box", [box_prompt]), ("click in that box", [box_prompt, point_prompt])]
    for name, prompts in cases:
        probe.save_prompts(*prompts)
        probe.measure_requests(name, ["previews/0"])


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        options = "--project", Path(directory, "clip.vinpaint"), "--no-browser"
        command = [sys.executable, "-m", "vinpaint.cli", "edit", sys.argv[1], *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                probe = Probe(server.stdout.readline().strip(), psutil.Process(server.pid))
                measure_frames(probe)
                if len(sys.argv) > 2:
                    measure_segmentation(probe, [int(value) for value in sys.argv[2].split(",")])
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
