"""`benchmark`: apply holes to clean clips, fill them with each method, and score the results."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vinpaint.config.values import PathLike, parse_path, validate_non_negative_integer
from vinpaint.errors import InputError, JobError
from vinpaint.evaluation import davis_protocol
from vinpaint.evaluation.clip_masks import EvaluationMasks, MaskMatcher
from vinpaint.evaluation.comparison import Comparison, LabeledClip
from vinpaint.evaluation.gates import split_option_values
from vinpaint.evaluation.options import EvaluationOptions
from vinpaint.evaluation.report import EvaluationReport, ScoreValues, normalize_scores
from vinpaint.evaluation.runner import EvaluationRunner
from vinpaint.execution.discovery import ClipCollection
from vinpaint.jobs.inputs import open_source, parse_path_or_array
from vinpaint.media import Clip, Frame
from vinpaint.media.decode.image_clip import swap_red_and_blue
from vinpaint.media.decode.rgb_readers import RgbReader
from vinpaint.methods import list_method_names
from vinpaint.training.holes import HOLE_KINDS, MIN_FRAME_SIDE_PX, iter_holes
from vinpaint.utils.precompilation import compile_in_background, precompile_kernels
from vinpaint.utils.threads import map_in_threads

_USER_HOLE_KIND = "given"
"""The hole kind in reports when the holes come from `mask` or `boxes`."""
_BYTES_PER_MB = 1e6


def benchmark(
    clips: PathLike,
    methods: str | Sequence[str],
    *,
    holes: str | Sequence[str] = (),
    seed: int = 0,
    frames: int | None = None,
    **keywords: Any,
) -> EvaluationReport:
    """Measure the quality, time and peak memory of each method on each clip, with each kind of hole.

    Args:
        clips: A clean clip, or a directory of clean clips.
        methods: Names that `--method` takes, each alone or as `NAME=WEIGHTS`.
        holes: Any of fixed, object, overlay, block and scattered. The default is all, unless there is a `mask`.
        seed: The methods' seed. Together with each clip's name, it also determines the holes.
        frames: The maximum number of frames to use from the start of each clip.
        keywords: The fields of `EvaluationOptions`, as for `evaluate`.
    """
    options = EvaluationOptions.from_keywords(keywords)
    clips_path = parse_path("CLIPS", clips)
    if options.has_mask and holes:
        raise InputError("give either --holes, or custom holes as --mask or --box")
    if options.uses_protocol:
        clips_path, dataset_masks = davis_protocol.find_dataset_directories(clips_path)
        if options.mask is None and not holes:
            options = replace(options, mask=dataset_masks)
    method_specs = _parse_choices("--method", methods, list_method_names())
    hole_kinds = [_USER_HOLE_KIND] if options.has_mask else _parse_choices("--holes", holes or HOLE_KINDS, HOLE_KINDS)
    validate_non_negative_integer("--seed", seed)
    if frames is not None and (not isinstance(frames, int) or frames < 1):
        raise InputError(f"--frames {frames}: expected a whole number, 1 or more")
    arguments = {"clips": clips, "methods": method_specs, "holes": hole_kinds, "seed": seed, "frames": frames}
    runner = EvaluationRunner("benchmark", arguments, options, has_reference=True, has_mask=True)

    clean_clips = _open_clean_clips(ClipCollection("CLIPS", clips_path), frames, runner)
    clip_shapes = {
        f"{method_spec}/{hole_kind}/{clip.name}": clip.shape
        for clip, hole_kind, method_spec in product(clean_clips, hole_kinds, method_specs)
    }
    input_files = [file for clip in clean_clips for file in clip.input_files]
    with runner.open_session(clip_shapes, len(clean_clips), input_files) as work_directory:
        with compile_in_background(["fill"]):  # Otherwise the first method's time would include compilation.
            precompile_kernels(["fill"])
        case_directory = work_directory / "case"
        for clip, hole_kind in product(clean_clips, hole_kinds):
            has_hole_flags = clip.write_case(hole_kind, seed, case_directory)
            for method_spec in method_specs:
                group_name = f"{method_spec}/{hole_kind}"
                case_name = f"{group_name}/{clip.name}"
                try:
                    performance = _run_method(method_spec, case_directory, seed, options.device)
                except JobError as error:
                    runner.record_failure(case_name, group_name, clip.shape, str(error))
                else:
                    _score_case(runner, case_name, group_name, case_directory, has_hole_flags, performance)
            shutil.rmtree(case_directory)
        return runner.finish_report()


class _CleanClip:
    """The first `max_frame_count` frames of `clip`, as ground truth. Without `masks`, its holes are generated."""

    def __init__(
        self, name: str, clip: Clip, masks: EvaluationMasks | None, max_frame_count: int | None, uses_protocol: bool
    ) -> None:
        self.name = name
        self._masks = masks
        self._uses_protocol = uses_protocol
        self._reader = RgbReader(clip, interpolate=True)
        self._frame_count = min(max_frame_count or clip.frame_count, clip.frame_count)
        width, height = davis_protocol.FRAME_SIZE if uses_protocol else self._reader.size
        self.shape = (width, height, self._frame_count)
        self.input_files = clip.input_files + (masks.input_files if masks else [])
        if min(width, height) < MIN_FRAME_SIDE_PX:
            raise InputError(
                f"{name} is {width}x{height}, but a benchmark needs at least {MIN_FRAME_SIDE_PX} pixels a side"
            )

    def write_case(self, hole_kind: str, seed: int, directory: Path) -> list[bool]:
        """Write PNG sequences to truth/, masks/ and input/ in `directory`, and return whether each frame has a hole.

        The holes are black in input/.
        """
        for subdirectory in ("truth", "masks", "input"):
            (directory / subdirectory).mkdir(parents=True)

        def write_frame(pair: tuple[Frame, np.ndarray]) -> bool:
            frame, hole = pair
            truth = swap_red_and_blue(self._reader.read_rgb(frame))
            if self._uses_protocol:
                truth = davis_protocol.resize_frame(truth)
            images = {"truth": truth, "masks": hole * np.uint8(255), "input": truth * ~hole[..., None]}
            for subdirectory, image in images.items():
                path = directory / subdirectory / f"{frame.index:05}.png"
                path.write_bytes(cv2.imencode(".png", image)[1].tobytes())
            return bool(hole.any())

        with closing(self._reader.clip.iter_frames(0, self._frame_count)) as frames:
            pairs = zip(frames, self._iter_holes(hole_kind, seed), strict=False)
            has_hole_flags = list(map_in_threads(write_frame, pairs))
        if not any(has_hole_flags):
            raise InputError(f"{self.name} has no hole in its first {len(has_hole_flags)} frames")
        return has_hole_flags

    def _iter_holes(self, hole_kind: str, seed: int) -> Iterator[np.ndarray]:
        """Return the holes. Generated holes do not depend on the other clips, hole kinds or methods of the run."""
        if self._masks:
            return self._masks.iter_holes()
        width, height, frame_count = self.shape
        rng = np.random.default_rng([seed, zlib.crc32(os.fsencode(f"{hole_kind}/{self.name}"))])
        return iter_holes(hole_kind, rng, frame_count, height, width)


def _parse_choices(option: str, values: str | Sequence[str], choices: Sequence[str]) -> list[str]:
    """Return the unique items of `values`, of which there must be at least one. An item may end in `=ARGUMENT`."""
    items = list(dict.fromkeys(split_option_values(values)))
    for item in items or [""]:
        if item.partition("=")[0] not in choices:
            raise InputError(f"{option}: there is no {item!r}; choose from {', '.join(choices)}")
    return items


def _open_clean_clips(clips: ClipCollection, max_frame_count: int | None, runner: EvaluationRunner) -> list[_CleanClip]:
    options = runner.options
    if options.uses_protocol and options.mask is not None:  # The papers' masks cover only a subset of a data set.
        mask_names = ClipCollection("--mask", parse_path_or_array("--mask", options.mask)).clips_by_name
        if clips_with_masks := {name: source for name, source in clips.clips_by_name.items() if name in mask_names}:
            clips.clips_by_name = clips_with_masks
    mask_matcher = MaskMatcher(clips, options, runner.notify)
    clean_clips = []
    for name, source in clips.clips_by_name.items():
        clip = open_source(source, None)
        masks = mask_matcher.open_masks(name, clip)
        clean_clips.append(_CleanClip(name, clip, masks, max_frame_count, options.uses_protocol))
    return clean_clips


def _run_method(method_spec: str, case_directory: Path, seed: int, device_name: str) -> ScoreValues:
    """Fill input/ into result/ in `case_directory`, and return the performance scores.

    The method runs in a subprocess, so that the peak memory is its own.
    """
    method_name, _, weights = method_spec.partition("=")
    report_path = case_directory / "report.json"
    option_values = {
        "output": case_directory / "result",
        "mask": case_directory / "masks",
        "report": report_path,
        "work-dir": case_directory,
        "method": method_name,
        "seed": seed,
        "device": device_name,
    }
    if weights:
        option_values["weights"] = weights
    command = [sys.executable, "-P", "-m", "vinpaint.cli", "inpaint", str(case_directory / "input")]
    command += ["--overwrite", "--quiet", *(f"--{option}={value}" for option, value in option_values.items())]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if process.returncode:
        error_message = process.stderr.partition("error: ")[2].strip()
        raise JobError(error_message or f"the process exited with status {process.returncode}")
    job_report = json.loads(report_path.read_bytes())
    seconds = job_report["seconds"]["survey"] + job_report["seconds"]["render"]
    peak_bytes = job_report["peak_memory_bytes"]
    memory_mb = None if peak_bytes is None else peak_bytes / _BYTES_PER_MB
    return normalize_scores({"seconds": seconds, "fps": job_report["clip"]["frames"] / seconds, "memory_mb": memory_mb})


def _score_case(
    runner: EvaluationRunner,
    case_name: str,
    group_name: str,
    case_directory: Path,
    has_hole_flags: list[bool],
    performance: ScoreValues,
) -> None:
    """Score and record result/. Except for `outside`, frames without a hole are excluded, as they score perfectly."""
    result = LabeledClip("result", case_directory / "result")
    reference = LabeledClip("reference", case_directory / "truth")
    masks = EvaluationMasks(reference.clip, case_directory / "masks", EvaluationOptions(), notify=lambda _: None)
    comparison = Comparison(case_name, result, reference, masks, uses_protocol=runner.options.uses_protocol)
    measurements = runner.score_clip(comparison)
    for score_name, values in measurements.per_frame.items():
        if score_name != "outside":
            values[:] = [value if has_hole else None for value, has_hole in zip(values, has_hole_flags, strict=True)]
    runner.record_clip(group_name, comparison, measurements, performance)
