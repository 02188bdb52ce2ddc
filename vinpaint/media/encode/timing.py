"""Conversion of source frame times to the time base of an output container."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from vinpaint.errors import InputError
from vinpaint.media.encode.containers import ContainerFormat
from vinpaint.media.timeline import Timeline

# A frame time that changes by at most this is considered preserved.
_TOLERANCE_SECONDS = Fraction(1, 1000)
# AVI stores an empty chunk for each tick without a frame, so its time base has this lower bound.
_MIN_AVI_TIME_BASE = Fraction(1, 600)
# Muxers that store only when each frame starts.
_MUXERS_WITHOUT_DURATIONS = ("mpegts", "mxf", "yuv4mpegpipe")
_CONSTANT_RATE_MUXERS = ("mxf", "yuv4mpegpipe")


@dataclass(frozen=True)
class TimeRange:
    """The written interval of source time, in seconds. `origin` maps to output time 0; a None bound is open."""

    origin: Fraction = Fraction(0)
    start: Fraction | None = None
    end: Fraction | None = None


def create_output_timeline(
    source: Timeline, frame_range: range, origin: Fraction, container: ContainerFormat
) -> tuple[Timeline, list[str]]:
    """Return the timeline of `frame_range` in the container's time base, and notices of changed times."""
    edge_seconds = [
        source.get_start_seconds(index) - origin for index in range(frame_range.start, frame_range.stop + 1)
    ]
    time_base = container.time_base or (
        source.time_base if container.has_timestamps else _select_frame_time_base(source, container)
    )
    edges = [round(time / time_base) for time in edge_seconds]
    edges[-1] = max(edges[-1], edges[-2] + 1)
    durations = np.diff(edges)
    if durations.min() < 1 or (container.muxer in _CONSTANT_RATE_MUXERS and durations[:-1].max(initial=1) > 1):
        raise InputError(f"{container.muxer} cannot hold this clip's frame times; write .mp4 or .mov instead")
    max_error_seconds = max(abs(edge * time_base - time) for edge, time in zip(edges[:-1], edge_seconds, strict=False))
    notices = []
    if max_error_seconds > _TOLERANCE_SECONDS:
        notices.append(f"{container.muxer} rounds frame times, by up to {float(max_error_seconds) * 1000:.0f} ms")
    if container.muxer in _MUXERS_WITHOUT_DURATIONS and _has_irregular_end(durations):
        milliseconds = float(edge_seconds[-1] - edge_seconds[-2]) * 1000
        notices.append(f"{container.muxer} cannot store the last frame's duration of {milliseconds:.0f} ms")
    return Timeline(time_base, edges, source.rate), notices


def _has_irregular_end(durations: np.ndarray) -> bool:
    """Return whether the last duration is far from both estimates that a reader has: the median and the previous."""
    if len(durations) < 2:
        return False
    estimates = (np.median(durations[:-1]), durations[-2])
    return all(abs(durations[-1] - estimate) > estimate / 2 for estimate in estimates)


def _select_frame_time_base(source: Timeline, container: ContainerFormat) -> Fraction:
    """Return the time base for a container without timestamps: one frame, or finer for variable-rate AVI."""
    start_ticks = np.asarray(source.edges[:-1]) - source.edges[0]
    drift_seconds = np.abs(
        start_ticks * float(source.time_base) - np.arange(len(start_ticks)) / float(source.rate)
    ).max()
    if drift_seconds <= _TOLERANCE_SECONDS or container.muxer in _CONSTANT_RATE_MUXERS:
        return 1 / source.rate
    return max(source.time_base * int(np.gcd.reduce(start_ticks)), _MIN_AVI_TIME_BASE)
