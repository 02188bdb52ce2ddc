"""Register a clean plate to a frame, and supply it as a reference to every window of that frame's shot."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from vinpaint.bitmaps import dilate
from vinpaint.errors import InputError
from vinpaint.media import Clip
from vinpaint.motion.camera import make_translation_matrix
from vinpaint.pipeline.hole_store import HoleStore, expand_to_blocks
from vinpaint.pipeline.reference_cache import ReferenceCrop
from vinpaint.pipeline.reference_selection import ReferenceSpec, compute_reference_rect
from vinpaint.pipeline.regions import Region
from vinpaint.pipeline.shots import CameraTrack
from vinpaint.utils.geometry import Rect

_CANDIDATE_FRAME_COUNT = 9
_MAX_MATCHING_PIXELS = 500_000
_MIN_MATCH_COUNT = 12
_MIN_CORRELATION = 0.8
"""The correlation at which a plate with too few feature matches is accepted."""
_ALIGNMENT_INTERVAL_FRAMES = 24
_MIN_FEATURE_ALPHA = 0.5
_MIN_OPAQUE_ALPHA = 0.99
_MAX_FEATURE_COUNT = 3000
_FEATURE_MARGIN_PX = 3
"""The distance that key points keep from hidden pixels, at the matching size."""
_MAX_MATCH_DISTANCE_RATIO = 0.75
"""Lowe's ratio test: the best descriptor distance over the second best."""
_RANSAC_THRESHOLD_PX = 2.0
_MAX_IDENTITY_OFFSET_PX = 0.7
"""A homography whose corners are this close to those of a plain resize is replaced by the resize."""
_MAX_COORDINATE_PX = 1e6
"""Limits the corners under a degenerate homography."""
_MAX_EXTENSION_DIVISOR = 4
"""A plate extends beyond the frame by at most the frame's longer side divided by this."""
_ORIGIN_ALIGNMENT_PX = 8
_MAX_UNFILTERED_SCALE = 1.2
"""A plate that is reduced by more than this factor is area-averaged before the warp."""
_COVARIANCE_EPSILON = 1e-4
_MIN_OVERLAP_FRACTION = 0.1
"""The fraction of the frame that both images must show for their levels to be matched."""
_LEVEL_QUANTILES = np.linspace(0.01, 0.99, 25)
_MAX_LEVEL_SAMPLE_COUNT = 100_000

type _Features = tuple[np.ndarray, np.ndarray | None]
"""Key points and their descriptors, which are None if there is no key point."""


class PlateImage(NamedTuple):
    """An unregistered plate: float32 RGBA in stored orientation. `frame` is its frame index, or None to search."""

    name: str
    image: np.ndarray
    frame: int | None


@dataclass(frozen=True)
class Plate:
    """A registered plate. `image` and `unknown` cover `rect` of frame `frame_index`, and may exceed its bounds."""

    frame_index: int
    shot: range
    affines_to_first: np.ndarray
    """(len(shot), 3, 3): the transform from each frame of the shot to its first."""
    rect: Rect
    image: np.ndarray
    unknown: np.ndarray

    def extract_crops(self, region: Region, camera: CameraTrack) -> Iterator[ReferenceCrop]:
        """Yield the plate's crops of `region`, aligned to every `_ALIGNMENT_INTERVAL_FRAMES`th frame and the last."""
        frames = region.frames
        if frames.start not in self.shot:
            return
        for target in sorted({*frames[::_ALIGNMENT_INTERVAL_FRAMES], frames[-1], *({self.frame_index} & set(frames))}):
            initial_affine = (
                np.linalg.inv(self.affines_to_first[self.frame_index - self.shot.start])
                @ self.affines_to_first[target - self.shot.start]
            )
            aligned = (
                None if target == self.frame_index else camera.align_frames(target, self.frame_index, initial_affine)
            )
            affine = initial_affine if aligned is None else aligned
            rect = compute_reference_rect(region.get_crop_rect(target), affine).intersection(self.rect)
            if rect.area:
                slices = rect.to_relative(self.rect).slices
                yield ReferenceCrop(
                    ReferenceSpec(self.frame_index, rect, target, affine), self.image[slices], self.unknown[slices]
                )


def register_plate(
    plate: PlateImage, clip: Clip, span: range, holes: HoleStore, camera: CameraTrack, shots: Sequence[range]
) -> Plate:
    """Align `plate` and match its levels to the unmasked pixels of a frame. Raise `InputError` if none matches."""
    plate_features = _detect_features(plate.image, plate.image[..., 3] < _MIN_FEATURE_ALPHA)
    candidate_indices: Iterable[int] = (
        span[:: -(-len(span) // _CANDIDATE_FRAME_COUNT)] if plate.frame is None else [plate.frame]
    )
    fits = [
        (*_estimate_homography(plate_features, _detect_features(*_read_unmasked(clip, holes, index))), index)
        for index in candidate_indices
    ]
    match_count, homography, index = max(fits, key=lambda fit: fit[0])
    frame_image, hidden = _read_unmasked(clip, holes, index)
    height, width = plate.image.shape[:2]
    resize_transform = np.diag([clip.width / width, clip.height / height, 1])
    resize_transform = make_translation_matrix(-0.5, -0.5) @ resize_transform @ make_translation_matrix(0.5, 0.5)
    corners = np.array([[[0, 0], [width, 0], [width, height], [0, height]]], float)
    # A plate that was painted on the frame needs no resampling, and may have too little detail to be matched.
    corner_offsets = cv2.perspectiveTransform(corners, homography) - cv2.perspectiveTransform(corners, resize_transform)
    if match_count < _MIN_MATCH_COUNT or np.abs(corner_offsets).max() < _MAX_IDENTITY_OFFSET_PX:
        homography = resize_transform
    outline = (
        cv2.perspectiveTransform(corners, homography).clip(-_MAX_COORDINATE_PX, _MAX_COORDINATE_PX).astype(np.float32)
    )
    max_rect = holes.frame_rect.expand(max(clip.width, clip.height) // _MAX_EXTENSION_DIVISOR)
    rect = (
        Rect(*cv2.boundingRect(outline))
        .union(holes.frame_rect)
        .intersection(max_rect)
        .align_origin(_ORIGIN_ALIGNMENT_PX)
    )
    warped = _warp_plate(plate.image, make_translation_matrix(-rect.x, -rect.y) @ homography, rect)
    unknown = warped[..., 3] < _MIN_OPAQUE_ALPHA
    inside = holes.frame_rect.to_relative(rect).slices
    overlap = ~unknown[inside] & ~hidden
    if not overlap.any():  # The plate is transparent outside the holes.
        is_aligned = plate.frame is not None and plate.image.shape[:2] == hidden.shape
    else:
        is_aligned = (
            match_count >= _MIN_MATCH_COUNT
            or _compute_correlation(warped[inside][overlap], frame_image[overlap]) > _MIN_CORRELATION
        )
    if not is_aligned:
        location = (
            "any sampled frame: give its frame index, as in plate.png@120" if plate.frame is None else f"frame {index}"
        )
        raise InputError(f"--plate {plate.name} does not line up with {location}")
    if overlap.mean() > _MIN_OVERLAP_FRACTION:
        _match_levels(warped, warped[inside][overlap], frame_image[overlap])
    shot = next(shot for shot in shots if index in shot)
    return Plate(
        index,
        shot,
        camera.compute_affines_to_first(shot),
        rect,
        warped[..., : clip.channels].astype(np.float16),
        unknown,
    )


def _read_unmasked(clip: Clip, holes: HoleStore, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return frame `index` with its hidden pixels set to zero, and the mask of those pixels."""
    hidden = expand_to_blocks(holes.read_hidden(index, holes.frame_rect), clip.chroma_block)
    return clip.read_frame(index).read(holes.frame_rect) * ~hidden[..., None], hidden


def _detect_features(image: np.ndarray, hidden: np.ndarray) -> _Features:
    """Return the (N, 2) SIFT key points outside `hidden`, in pixels of `image`, and their descriptors."""
    scale = max(np.sqrt(hidden.size / _MAX_MATCHING_PIXELS), 1)
    gray, hidden_fraction = (
        cv2.resize(array, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
        for array in (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), hidden.astype(np.float32))
    )
    levels = cv2.equalizeHist(cv2.convertScaleAbs(gray.clip(0, 1), alpha=255))
    points, descriptors = cv2.SIFT.create(_MAX_FEATURE_COUNT).detectAndCompute(
        levels, (~dilate(hidden_fraction > 0, _FEATURE_MARGIN_PX)).view(np.uint8)
    )
    return (np.array([point.pt for point in points]).reshape(-1, 2) + 0.5) * scale - 0.5, descriptors


def _estimate_homography(source: _Features, target: _Features) -> tuple[int, np.ndarray]:
    """Return the inlier count and the homography from `source` to `target`; 0 and the identity on failure."""
    source_points, source_descriptors = source
    target_points, target_descriptors = target
    if source_descriptors is None or target_descriptors is None or len(target_descriptors) < 2:
        return 0, np.eye(3)
    pairs: Sequence[Sequence[cv2.DMatch]] = cv2.BFMatcher().knnMatch(source_descriptors, target_descriptors, 2)
    matches = [
        (best.queryIdx, best.trainIdx)
        for best, second in pairs
        if best.distance < _MAX_MATCH_DISTANCE_RATIO * second.distance
    ]
    if len(matches) < _MIN_MATCH_COUNT:
        return 0, np.eye(3)
    source_indices, target_indices = np.transpose(matches)
    homography, inliers = cv2.findHomography(
        source_points[source_indices], target_points[target_indices], cv2.RANSAC, _RANSAC_THRESHOLD_PX
    )
    return (0, np.eye(3)) if homography is None else (len(set(target_indices[inliers[:, 0] > 0])), homography)


def _warp_plate(image: np.ndarray, homography: np.ndarray, rect: Rect) -> np.ndarray:
    """Warp RGBA `image` to the size of `rect`. A larger image is area-averaged first to prevent aliasing."""
    scale = abs(np.linalg.det(homography[:2, :2] / homography[2, 2])) ** -0.5
    if scale > _MAX_UNFILTERED_SCALE:
        image = cv2.resize(image, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
        homography = homography @ make_translation_matrix((scale - 1) / 2, (scale - 1) / 2) @ np.diag([scale, scale, 1])
    warped = cv2.warpPerspective(image, homography, rect[2:], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    warped[..., 3] = cv2.warpPerspective(image[..., 3], homography, rect[2:], flags=cv2.INTER_NEAREST)
    return warped


def _compute_correlation(plate_pixels: np.ndarray, frame_pixels: np.ndarray) -> float:
    """Return the correlation of the green channels of two (N, C) arrays. Two constant arrays give 1."""
    (plate_variance, covariance), (_, frame_variance) = (
        np.cov(plate_pixels[:, 1], frame_pixels[:, 1], bias=True) + _COVARIANCE_EPSILON
    )
    return float(covariance / np.sqrt(plate_variance * frame_variance))


def _match_levels(image: np.ndarray, plate_pixels: np.ndarray, frame_pixels: np.ndarray) -> None:
    """Match the quantiles of each RGB channel of `image` to the frame, in place.

    This compensates for exposure, white balance and a different transfer function.
    """
    step = len(plate_pixels) // _MAX_LEVEL_SAMPLE_COUNT + 1
    for channel in range(3):
        levels, target_levels = (
            np.quantile(pixels[::step, channel], _LEVEL_QUANTILES) for pixels in (plate_pixels, frame_pixels)
        )
        image[..., channel] += np.interp(image[..., channel], levels, target_levels - levels)
