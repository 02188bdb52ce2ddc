"""`vinpaint warmup`: compile the kernels of the three jobs before the first one runs.

Running this module regenerates the list of signatures in `vinpaint.utils.precompilation`.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from vinpaint.errors import JobError
from vinpaint.media import ArrayClip
from vinpaint.methods import create_method
from vinpaint.pipeline.analysis import analyze_clip
from vinpaint.pipeline.hole_store import expand_to_blocks
from vinpaint.pipeline.rendering import render_clip
from vinpaint.restoration.defects import DetectorFrame, detect_defects
from vinpaint.restoration.spot_repair import RepairFrame, repair_frame
from vinpaint.utils import jit, precompilation
from vinpaint.utils.precompilation import KernelGroup


def warm_up_kernels() -> None:
    """Compile the kernels into the disk cache, on every core. Raise `JobError` if no cache directory is writable."""
    if not all(kernel.writable_cache for kernel in jit.KERNELS.values()):
        raise JobError("no cache directory is writable: set NUMBA_CACHE_DIR")
    with precompilation.compile_in_background(list(_SAMPLE_JOBS)):
        precompilation.precompile_kernels(list(_SAMPLE_JOBS))
        for run_job in _SAMPLE_JOBS.values():
            run_job()


def trace_signatures() -> Iterator[tuple[KernelGroup, list[str]]]:
    """Yield each group with the signatures that its sample job adds to those already loaded in this process."""
    for group, run_job in _SAMPLE_JOBS.items():
        loaded_count = len(jit.LOADED_SIGNATURES)
        run_job()
        yield group, [f"{name} {signature!r}" for name, signature in list(jit.LOADED_SIGNATURES)[loaded_count:]]


def _create_texture() -> np.ndarray:
    return cv2.GaussianBlur(np.random.default_rng(0).random((96, 160, 3), np.float32), (0, 0), 1)


def _fill_sample_clips(*sample_types: type[np.number]) -> None:
    """Fill tiny clips with each of `sample_types`: a still one that needs a plate, and a pan at two motion scales."""
    texture = _create_texture()
    mask = np.zeros((96, 96), bool)
    mask[30:60, 30:60] = True
    expand_to_blocks(mask, (2, 2))  # The clips below have no subsampled chroma.
    still_frames = np.stack([texture[:, :96]] * 6)
    panning_frames = np.stack([texture[:, x : x + 96] for x in range(0, 64, 4)])
    for index, frame in (*enumerate(still_frames), *enumerate(panning_frames[:6])):
        frame[50:80, 10 + 2 * index : 40 + 2 * index] = 2 * texture[:30, 100:130] - 0.5
    cases = (still_frames, 1), (panning_frames, 1), (panning_frames, 2)
    for sample_type, (frames, scale) in product(sample_types, cases):
        peak = np.iinfo(sample_type).max if issubclass(sample_type, np.integer) else 1
        clip = ArrayClip((frames * peak).astype(sample_type))
        frame_range = range(len(frames))
        with tempfile.TemporaryDirectory() as directory:
            plan = analyze_clip(clip, [mask] * len(frames), Path(directory), span=frame_range)
            for window in plan.windows:
                window.regions[:] = [replace(region, scale=scale) for region in window.regions]
            for _ in render_clip(clip, plan, create_method("auto"), frames=frame_range, seed=0):
                pass


def _restore_sample_clip() -> None:
    """Draw a faint speck, a spot, a dropout and two blocks into a tiny clip, then detect them and repair the spot."""
    samples = _create_texture() + np.random.default_rng(0).random((6, 96, 160, 1), np.float32) / 50
    samples[:, :32, 96:] = 0.5
    samples[2, 12:15, 126:129] = 0.6
    samples[2, 10:16, 10:16] = 1
    samples[2, 84, 30:130] = 1
    samples[3, 40:72, 40:72] = 1
    samples[4, 40:72, 80:112] = 1
    frames = list(ArrayClip((samples.clip(0, 1) * 255).astype(np.uint8)).iter_frames())
    detector_frames = (DetectorFrame(frame.compute_luma(1)) for frame in frames)
    masks = [defects.mask for defects in detect_defects(detector_frames, sensitivity=1)]
    previous_frame = RepairFrame.from_frame(frames[1], masks[1])
    damaged_frame = RepairFrame.from_frame(frames[2], masks[2])
    repair_frame(damaged_frame, masks[2], [(previous_frame, np.eye(3))], np.random.default_rng(0))


_SAMPLE_JOBS: dict[KernelGroup, Callable[[], None]] = {
    "fill": partial(_fill_sample_clips, np.uint8),
    "restore": _restore_sample_clip,
    "high_depth": partial(_fill_sample_clips, np.uint16, np.float32),
}

if __name__ == "__main__":
    precompilation.SIGNATURES_PATH.write_text(json.dumps(dict(trace_signatures()), indent=1) + "\n", "ascii")
