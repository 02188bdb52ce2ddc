"""Deformation of the plate, which lets it follow a scene that is not quite rigid, such as a seated person."""

import cv2
import numpy as np

from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.methods.sltpvi.alignment import AlignedWindow, build_gray_pyramid
from vinpaint.methods.sltpvi.plate import warp_image, warp_mask
from vinpaint.motion.deformation import LEVEL_COUNT, estimate_deformation, remove_spikes, suppress_noise
from vinpaint.motion.mesh import sample_at_vertices
from vinpaint.utils.threads import map_in_threads

_MIN_VISIBLE_FRACTION = 0.7
"""A pixel is in the template if it is visible in more than this fraction of the samples."""
_PROBE_COUNT = 5
_MIN_DEFORMED_FRACTION = 0.04
"""The plate is rigid if no more than this fraction of the masked vertices moves in the probed frames."""


def estimate_plate_deformations(
    aligned: AlignedWindow, samples: np.ndarray, is_visible: np.ndarray, transforms: np.ndarray
) -> np.ndarray | None:
    """Return `Registration.deformations` from the rigidly aligned `samples` (S, h, w, 3) and `is_visible` (S, h, w)."""
    template = _compute_median_gray(samples, is_visible)
    is_valid = is_visible.mean(axis=0) > _MIN_VISIBLE_FRACTION
    illumination = aligned.compute_illumination(0)
    size = aligned.bounds[2:]

    def align_frame(frame_index: int) -> np.ndarray:
        aligned.window.tick()
        to_frame = np.linalg.inv(transforms[frame_index])
        gain, offset = illumination[frame_index]
        view = (warp_image(template, to_frame, size, cv2.INTER_LINEAR) - offset) / gain
        views = (aligned.images[frame_index], ~aligned.holes[frame_index]), (view, warp_mask(is_valid, to_frame, size))
        return estimate_deformation(
            *(build_gray_pyramid(image, mask.astype(np.float32), LEVEL_COUNT) for image, mask in views)
        )

    probe_indices = np.linspace(0, len(transforms) - 1, _PROBE_COUNT).round().astype(int)
    probes = suppress_noise(np.stack(list(map_in_threads(align_frame, probe_indices))))
    is_masked = np.stack([sample_at_vertices(hole) for hole in aligned.holes[probe_indices]])
    if np.count_nonzero(probes[is_masked].any(axis=-1)) <= _MIN_DEFORMED_FRACTION * np.count_nonzero(is_masked):
        return None
    deformations = np.stack(list(map_in_threads(align_frame, range(len(transforms)))))
    remove_spikes(deformations)
    deformations = suppress_noise(deformations)
    # With the geometry of the first frame, the previous window's plate is continued without resampling.
    return deformations - deformations[0] if aligned.window.carried else deformations


def _compute_median_gray(samples: np.ndarray, is_visible: np.ndarray) -> np.ndarray:
    """Return the median (h, w) of the visible samples, which has sharp edges and no passing figures."""
    grays = np.stack([cv2.cvtColor(sample, cv2.COLOR_RGB2GRAY) for sample in samples], axis=-1)
    grays[~np.moveaxis(is_visible, 0, -1)] = np.inf
    grays.sort(axis=-1)
    counts = is_visible.sum(axis=0)
    median = np.take_along_axis(grays, counts[..., None] // 2, axis=-1)
    fill_with_membrane(median, counts == 0)
    return median[..., 0]
