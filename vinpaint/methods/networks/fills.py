"""Conversion of a network's outputs for one frame to a `Fill` at full resolution."""

import cv2
import numpy as np

from vinpaint.bitmaps import bounds
from vinpaint.methods.networks.inputs import PLATE_SOURCE
from vinpaint.methods.protocol import Fill
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.methods.sltpvi.compositing import (
    SYNTHESIZED_CONFIDENCE,
    Composite,
    composite_candidates,
    composite_frame,
    composite_plate,
    composite_tracks,
    overlay_figures,
)
from vinpaint.methods.sltpvi.postprocessing import create_fill
from vinpaint.methods.sltpvi.source_weights import Candidates, normalize_weights


def create_guided_fill(
    aligned: AlignedWindow, candidates: Candidates, image: np.ndarray, source_weights: np.ndarray
) -> Fill:
    """Return the network's `image`, plus full-resolution detail from the sources with its `source_weights`.

    `image` covers `candidates.rect` at motion resolution, and `source_weights` covers it in blocks of 2x2 pixels.
    """
    candidates = _reweight_candidates(candidates, source_weights[..., :-1], source_weights[..., -1])
    return _create_fill_with_image(aligned, composite_candidates(aligned, candidates), image)


def create_selective_fill(
    aligned: AlignedWindow, candidates: Candidates, image: np.ndarray, source_weights: np.ndarray
) -> Fill:
    """Like `create_guided_fill`, for a network that has the plate as a source. Only the figures on a plate change."""
    if aligned.plate is None:
        track_weights = source_weights[..., :-1] * candidates.features.is_valid
        track_weights[..., PLATE_SOURCE] = 0
        # A missing source equals the propagated fill, which therefore has all the remaining weight.
        candidates = _reweight_candidates(candidates, track_weights, 1 - track_weights.sum(axis=-1))
        return _create_fill_with_image(aligned, composite_tracks(aligned, candidates), image)
    propagated = composite_frame(aligned, candidates.frame_index)
    plate = composite_plate(aligned, aligned.plate, candidates.frame_index)
    opacity = 1 - cv2.resize(source_weights[..., PLATE_SOURCE], None, fx=2, fy=2)[: image.shape[0], : image.shape[1]]
    composite = overlay_figures(aligned, plate, propagated, opacity)
    return _create_fill_with_image(aligned, composite._replace(figure_support=propagated.figure_support), image)


def _reweight_candidates(candidates: Candidates, weights: np.ndarray, fill_weights: np.ndarray) -> Candidates:
    """Return `candidates` with `weights`, plus `fill_weights` distributed by their original weights."""
    weights = (weights + fill_weights[..., None] * candidates.weights) * candidates.features.is_valid
    return candidates._replace(weights=normalize_weights(weights))


def _create_fill_with_image(aligned: AlignedWindow, composite: Composite, image: np.ndarray) -> Fill:
    hole = aligned.crop_holes(composite.frame_index, composite.rect)
    combined_image = composite.image.copy()
    np.copyto(combined_image[..., :3], image, where=hole[..., None])
    return create_fill(aligned, composite, combined_image)


def create_unguided_fill(aligned: AlignedWindow, frame_index: int, image: np.ndarray) -> Fill:
    """Return the network's `image` as a fill. No network is trained on alpha, so that channel keeps its smooth fill."""
    rect = bounds(aligned.holes[frame_index])
    pixels = aligned.window.frames[frame_index][rect.slices].copy()
    np.copyto(pixels[..., :3], image[rect.slices], where=aligned.holes[frame_index][rect.slices][..., None])
    confidence = np.full(pixels.shape[:2], SYNTHESIZED_CONFIDENCE, np.float32)
    return Fill(frame_index, rect, pixels, np.zeros(pixels.shape[:2], bool), confidence, pixels)
