"""The directory of `--cache-dir`, which has one cache of fills and one of detections for each clip."""

import os
from pathlib import Path

from vinpaint.config.options import RemovalOptions
from vinpaint.config.values import PathLike, parse_path
from vinpaint.execution.detection_cache import DetectionCache
from vinpaint.execution.fingerprints import compute_code_fingerprint, compute_model_fingerprints
from vinpaint.execution.scratch import translate_unwritable
from vinpaint.jobs.configuration import JobConfig
from vinpaint.methods import Method
from vinpaint.pipeline import FillCache
from vinpaint.utils.files import compute_key
from vinpaint.utils.hashing import compute_content_digest


def open_fill_cache(config: JobConfig, method: Method, clip_path: Path | None) -> FillCache | None:
    """Return the cache of the clip at `clip_path`, or None without `--cache-dir`. Clips without a path share one."""
    if config.options.cache_dir is None:
        return None
    directory = _get_clip_directory(config.options.cache_dir, "fills", clip_path)
    arguments = config.method_arguments
    method_digest = compute_content_digest(
        [
            arguments,
            compute_model_fingerprints(arguments),
            compute_code_fingerprint(type(method).__module__),
            config.clip.frame_format,
        ]
    )
    with translate_unwritable(f"--cache-dir {config.options.cache_dir}"):
        return FillCache(directory, method_digest)


def open_detection_cache(
    config: JobConfig, segmenter_name: str | None, clip_path: Path | None
) -> DetectionCache | None:
    """Return the cache of the clip at `clip_path`, or None without `--cache-dir` or for a job without detectors."""
    options = config.options
    if options.cache_dir is None or not isinstance(options, RemovalOptions):
        return None
    return DetectionCache(_get_clip_directory(options.cache_dir, "detections", clip_path), options, segmenter_name)


def _get_clip_directory(cache_dir: PathLike, prefix: str, clip_path: Path | None) -> Path:
    key = compute_key(Path(os.path.realpath(clip_path) if clip_path else ""))
    return parse_path("--cache-dir", cache_dir).absolute() / f"{prefix}-{key}"
