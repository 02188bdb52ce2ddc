"""The images that both priors are trained on, as uint8 RGB arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vinpaint.training.priors.sampler import Sampler

MAX_PHOTOGRAPH_SIDE = 512
MAX_FRAME_SIDE = 768
SEQUENCE_LENGTH = 12
MAX_SEQUENCE_COUNT = 240
_MAX_SEQUENCES_PER_CLIP = 8
_SEQUENCE_STRIDES = 1, 1, 4
_OUTLINE_COLOR = 24, 20, 22


@dataclass(frozen=True)
class TrainingImages:
    """At least one of the two fields is not empty."""

    photographs: Sequence[np.ndarray]
    """Each (H, W, 3), at most `MAX_PHOTOGRAPH_SIDE` a side."""
    sequences: Sequence[np.ndarray] = ()
    """Each (T, H, W, 3): evenly spaced frames of one clip, at most `MAX_FRAME_SIDE` a side."""

    def draw_image(self, sampler: Sampler) -> np.ndarray:
        """Draw a photograph, or a frame of a sequence."""
        index = sampler.draw_int(0, len(self.photographs) + len(self.sequences) - 1)
        if index < len(self.photographs):
            return self.photographs[index]
        sequence = self.sequences[index - len(self.photographs)]
        return sequence[sampler.draw_int(0, len(sequence) - 1)]


def select_sequence_ranges(frame_count: int, clip_count: int) -> list[range]:
    """Return the frame indices of the sequences to keep from a clip of `frame_count` frames, one of `clip_count`."""
    limit = min(_MAX_SEQUENCES_PER_CLIP, MAX_SEQUENCE_COUNT // clip_count, frame_count // SEQUENCE_LENGTH)
    sequence_count = max(limit, 1)
    spacing = frame_count // sequence_count
    ranges = []
    for index in range(sequence_count):
        stride = _SEQUENCE_STRIDES[index % len(_SEQUENCE_STRIDES)]
        ranges.append(range(index * spacing, frame_count, stride)[:SEQUENCE_LENGTH])
    return ranges


def limit_size(image: np.ndarray, max_side: int) -> np.ndarray:
    """Scale `image` down, if necessary, so that neither side exceeds `max_side`."""
    height, width = image.shape[:2]
    scale = max_side / max(height, width)
    if scale >= 1:
        return image
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def generate_cartoon(sampler: Sampler) -> np.ndarray:
    """Return a square image of flat, overlapping shapes, as in cel animation, some of them with eyes."""
    side = MAX_PHOTOGRAPH_SIDE
    palette = (sampler.rng.uniform(0, 165, (7, 3)) + sampler.draw_float(0, 90)).tolist()
    image = np.full((side, side, 3), palette[0], np.uint8)
    outline_px = sampler.draw_item((0, 1, 1, 2, 3))
    radii = sorted((sampler.draw_log_uniform(8, 260) for _ in range(sampler.draw_int(12, 60))), reverse=True)
    for radius in radii:
        center = sampler.rng.uniform(0, side, 2).tolist()
        if sampler.draw_bool(0.5):
            polygon = sampler.draw_polygon(center, radius * 0.7)
        else:
            size = 2 * radius, radius * sampler.draw_float(0.05, 1.5)
            angle = sampler.draw_item((0, 90, sampler.draw_float(0, 180), sampler.draw_float(0, 180)))
            polygon = cv2.boxPoints((center, size, angle)).astype(np.int32)
        cv2.fillPoly(image, [polygon], sampler.draw_item(palette), cv2.LINE_AA)
        if outline_px:
            cv2.polylines(image, [polygon], True, _OUTLINE_COLOR, outline_px, cv2.LINE_AA)
    for _ in range(sampler.draw_int(0, 3)):
        _paint_face(sampler, image)
    return image


def _paint_face(sampler: Sampler, image: np.ndarray) -> None:
    """Paint a head with two outlined eyes, whose white on black resembles a subtitle's glyphs."""
    center = sampler.rng.uniform(0.1, 0.9, 2) * len(image)
    eye_px = sampler.draw_log_uniform(7, 45)
    angle = sampler.draw_float(-25, 25)
    head = sampler.draw_polygon(center.tolist(), 2.4 * eye_px)
    skin = sampler.draw_item(([245, 205, 170], [200, 150, 110], sampler.draw_color().tolist()))
    cv2.fillPoly(image, [head], skin, cv2.LINE_AA)
    cv2.polylines(image, [head], True, _OUTLINE_COLOR, 1, cv2.LINE_AA)
    size = np.array([eye_px, eye_px * sampler.draw_float(0.5, 1.4)])
    offset = eye_px * sampler.draw_float(0.5, 1) * np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
    gaze = sampler.rng.uniform(-0.15, 0.15, 2) * size
    pupil_size = size * sampler.draw_float(0.12, 0.65)
    white = sampler.draw_color(1).tolist()
    outline_px = sampler.draw_int(1, 2)
    for eye in (center - offset, center + offset):
        cv2.ellipse(image, (eye.tolist(), size.tolist(), angle), white, -1, cv2.LINE_AA)
        cv2.ellipse(image, (eye.tolist(), size.tolist(), angle), _OUTLINE_COLOR, outline_px, cv2.LINE_AA)
        cv2.ellipse(image, ((eye + gaze).tolist(), pupil_size.tolist(), angle), _OUTLINE_COLOR, -1, cv2.LINE_AA)
    mouth = (
        (center + np.array([0, 1.3 * eye_px])).tolist(),
        (1.5 * eye_px, sampler.draw_float(0.1, 0.6) * eye_px),
        angle,
    )
    cv2.ellipse(image, mouth, white, -1, cv2.LINE_AA)
    cv2.ellipse(image, mouth, _OUTLINE_COLOR, 1, cv2.LINE_AA)
