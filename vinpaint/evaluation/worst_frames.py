"""Selecting the worst-scoring frames for the HTML report, and rendering their image panels."""

from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

import cv2
import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.evaluation.comparison import Comparison
from vinpaint.evaluation.metrics.alignment import FrameAlignment
from vinpaint.evaluation.metrics.catalog import HOLE_PREFIX, SCORES
from vinpaint.evaluation.metrics.differences import convert_to_uint8
from vinpaint.evaluation.report import ScoreSeries, drop_missing_values
from vinpaint.media.decode.image_clip import swap_red_and_blue

MAX_ILLUSTRATED_CLIPS = 12
_FRAMES_PER_CLIP = 3
_PREFERRED_RANKING_SCORES = (HOLE_PREFIX + "psnr", "psnr", "flicker")
_MAX_PANEL_SIDE_PX = 854
_JPEG_QUALITY = 88
_DIFFERENCE_GAIN = 4
_HOLE_COLOR = np.array([255, 0, 255], np.uint8)


@dataclass(frozen=True)
class RankedFrame:
    index: int
    score_name: str
    value: float
    panels: dict[str, bytes] = field(default_factory=dict)
    """JPEG data, by caption."""

    @property
    def severity(self) -> float:
        """`value`, signed so that higher is worse."""
        return -self.value if SCORES[self.score_name].higher_is_better else self.value


class WorstFrameCollector:
    """Keeps the worst frames of the `MAX_ILLUSTRATED_CLIPS` worst clips, which bounds the size of the report."""

    def __init__(self) -> None:
        self.frames_by_clip_name: dict[str, list[RankedFrame]] = {}
        """Each list starts with the clip's worst frame."""

    def add_clip(self, comparison: Comparison, per_frame: ScoreSeries) -> None:
        """Rank the clip's frames by `per_frame`, and decode the worst again to render their panels."""
        score_name = _select_ranking_score(per_frame)
        if score_name is None:
            return
        ranked_frames = [
            RankedFrame(index, score_name, value)
            for index, value in enumerate(per_frame[score_name])
            if value is not None
        ]
        worst_frames = sorted(ranked_frames, key=lambda frame: -frame.severity)[:_FRAMES_PER_CLIP]
        panels_by_index = {frame.index: frame.panels for frame in worst_frames}
        with closing(comparison.iter_holes()) as holes:
            for index, hole in enumerate(islice(holes, max(panels_by_index) + 1)):
                if index in panels_by_index:
                    images = _render_panels(comparison, index, hole)
                    panels_by_index[index] |= {caption: _encode_jpeg(image) for caption, image in images.items()}
        retained = self.frames_by_clip_name
        retained[comparison.name] = worst_frames
        if len(retained) > MAX_ILLUSTRATED_CLIPS:
            del retained[min(retained, key=lambda name: retained[name][0].severity)]


def _select_ranking_score(per_frame: ScoreSeries) -> str | None:
    """Return the first preferred score that has values or, failing that, the first metric's, preferring its hole."""
    available_names = [name for name, values in per_frame.items() if drop_missing_values(values)]
    if not available_names:
        return None
    candidates = (*_PREFERRED_RANKING_SCORES, HOLE_PREFIX + available_names[0], available_names[0])
    return next(name for name in candidates if name in available_names)


def _render_panels(comparison: Comparison, index: int, hole: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return uint8 RGB images of the input, result, reference and difference of frame `index`, by caption."""
    frame = comparison.read_frame(index, hole)
    original = comparison.read_original_frame(index)
    result = convert_to_uint8(frame.result)
    if frame.reference is None:
        previous = convert_to_uint8(comparison.read_frame(max(index - 1, 0), None).result)
        reference_caption = "frame before, aligned"
        reference = FrameAlignment(previous, result).warp_previous(previous)
    else:
        reference_caption = "reference"
        reference = convert_to_uint8(frame.reference)
    panels = {}
    if original is not None:
        panels["input"] = convert_to_uint8(original)
        if hole is not None:
            outline_width_px = 1 + max(hole.shape) // _MAX_PANEL_SIDE_PX
            panels["input"][dilate(hole, outline_width_px) & ~hole] = _HOLE_COLOR
    elif hole is not None:
        panels["input, with the hole in magenta"] = np.where(hole[..., None], _HOLE_COLOR, result)
    difference = cv2.convertScaleAbs(cv2.absdiff(result, reference).max(axis=2), alpha=_DIFFERENCE_GAIN)
    heat_map = swap_red_and_blue(cv2.applyColorMap(difference, cv2.COLORMAP_INFERNO))
    difference_caption = f"difference, 0 to {256 // _DIFFERENCE_GAIN} levels"
    return panels | {"result": result, reference_caption: reference, difference_caption: heat_map}


def _encode_jpeg(image: np.ndarray) -> bytes:
    """Return the RGB `image` as JPEG data, downscaled to at most `_MAX_PANEL_SIDE_PX`."""
    scale = min(_MAX_PANEL_SIDE_PX / max(image.shape), 1)
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    resized = cv2.resize(swap_red_and_blue(image), size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
