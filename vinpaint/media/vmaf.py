"""Netflix's VMAF, model 0.6.1, through the libvmaf filter in PyAV's wheel."""

import csv
import gc
from contextlib import suppress
from pathlib import Path

import av
import av.filter
import numpy as np

from vinpaint.errors import InputError
from vinpaint.media.pixel_formats import get_component_views

VMAF_DEPTHS = (8, 10, 12, 16)


class VmafScorer:
    """Scores pairs of luma planes. libvmaf reports scores only in `log_path`, which it writes when it is freed."""

    def __init__(self, width: int, height: int, depth: int, log_path: Path) -> None:
        if "libvmaf" not in av.filter.filters_available:
            raise InputError("this PyAV was built without libvmaf; its wheel on PyPI has it")
        self._size = (width, height)
        self._log_path = log_path
        self._pair_count = 0
        self._pixel_format = "yuv420p" if depth == 8 else f"yuv420p{depth}le"
        graph = av.filter.Graph()
        self._graph = graph
        vmaf_filter = graph.add("libvmaf", log_path=str(log_path), log_fmt="csv", model="version=vmaf_v0.6.1")
        for input_index in range(2):
            source = graph.add("buffer", video_size=f"{width}x{height}", pix_fmt=self._pixel_format, time_base="1/1")
            source.link_to(vmaf_filter, 0, input_index)
        vmaf_filter.link_to(graph.add("buffersink"))
        graph.configure()

    def add_pair(self, result: np.ndarray, reference: np.ndarray) -> None:
        for input_index, plane in enumerate((result, reference)):
            frame = av.VideoFrame(*self._size, self._pixel_format)
            for component, values in zip(get_component_views(frame), (plane, 0, 0), strict=True):
                component[...] = values  # The model uses only luma.
            frame.pts = self._pair_count
            self._graph.vpush(frame, input_index)
        self._pair_count += 1
        self._drain_output()

    def read_scores(self) -> list[float]:
        """Close the scorer and return one score for each added pair."""
        self._graph.vpush(None)
        self._drain_output()
        self.close()
        with self._log_path.open(newline="") as file:
            return [float(row["vmaf"]) for row in csv.DictReader(file)]

    def close(self) -> None:
        if vars(self).pop("_graph", None):
            gc.collect()  # A graph and its filters refer to each other.

    def _drain_output(self) -> None:
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                self._graph.vpull()
