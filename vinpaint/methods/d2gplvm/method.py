"""The `d2gplvm` method: fit the model to a window's intact frames, and predict the damaged ones."""

from collections.abc import Generator
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from vinpaint.bitmaps import bounds, compute_inner_distance
from vinpaint.imaging.blending import fill_with_membrane
from vinpaint.methods.d2gplvm.frame_matrices import (
    collect_observations,
    combine_frames,
    compute_centered_gram,
    prefill_training_frames,
    select_training_frames,
)
from vinpaint.methods.d2gplvm.model import Settings, fit_model
from vinpaint.methods.d2gplvm.prediction import Prediction, predict_frames
from vinpaint.methods.protocol import Fill, Needs, Window
from vinpaint.utils.devices import DeviceExecutor
from vinpaint.utils.geometry import Rect

_LIBRARY_BYTES = 300 * 2**20
_BATCH_BYTES = 48 * 2**20
"""The total size of the frames that are predicted in one pass over the window."""
_MIN_PIXEL_VARIANCE = 1e-6
_SEAM_DECAY_PX = 10
"""The distance into the hole over which the boundary correction decays by a factor of e."""
_MAX_DECAY_EXPONENT = 20
_HALF_CONFIDENCE_STD = 0.02
"""The predicted standard deviation at which confidence is 0.5."""


class D2gplvm:
    """Predicts each damaged frame as a linear combination of the window's training frames."""

    name = "d2gplvm"
    needs = Needs(
        memory_bytes=_LIBRARY_BYTES + 2 * _BATCH_BYTES,
        crop_pixel_bytes=80,
        propagates=False,
        invents=False,
        context_frames=12,
        shortest_window=16,
    )

    def __init__(self, device: str = "auto", settings: Settings | None = None) -> None:
        self._executor = DeviceExecutor(device, self.name)
        self._settings = settings or Settings()

    def fill(self, window: Window) -> Generator[Fill]:
        damaged_indices = [index for index in window.wanted if window.holes[index].any()]
        if not damaged_indices:
            return
        training_indices = select_training_frames(window.holes)
        never_visible = np.logical_and.reduce(window.holes)
        prefill_training_frames(window, training_indices, never_visible)
        get_frame_matrix = lru_cache(maxsize=1)(torch.from_numpy(window.frames).flatten(1).to)

        def compute_gram(device: torch.device) -> Tensor:
            return compute_centered_gram(get_frame_matrix(device), training_indices, window.tick)

        def render_batch(weights: Tensor, device: torch.device) -> np.ndarray:
            return combine_frames(get_frame_matrix(device), training_indices, weights)

        prediction = self._fit_and_predict(window, self._executor.run(compute_gram), training_indices, damaged_indices)
        batches = prediction.weights.split(max(_BATCH_BYTES // window.frames[0].nbytes, 1))
        flat_images = (image for batch in batches for image in self._executor.run(partial(render_batch, batch)))
        for index, flat_image, variance in zip(damaged_indices, flat_images, prediction.variance.tolist(), strict=True):
            window.tick()
            image = window.frames[index]
            rect, pixels = _blend_prediction(flat_image.reshape(image.shape), image, window.holes[index])
            found = ~never_visible[rect.slices]
            confidence = found * np.float32(1 / (1 + variance**0.5 / _HALF_CONFIDENCE_STD))
            yield Fill(index, rect, pixels, found, confidence, pixels)

    def _fit_and_predict(
        self, window: Window, gram: Tensor, training_indices: np.ndarray, damaged_indices: list[int]
    ) -> Prediction:
        """Fit the model at unit pixel variance, and return its prediction with the variance in the original units."""
        pixel_variance = max(gram.diagonal().mean().item(), _MIN_PIXEL_VARIANCE)
        normalized_gram = gram / pixel_variance
        model = fit_model(normalized_gram, torch.from_numpy(training_indices).double(), self._settings, window.tick)
        observations = collect_observations(window, training_indices, damaged_indices, pixel_variance)
        weights, variance = predict_frames(model, normalized_gram, observations, window.tick)
        return Prediction(weights, variance.clamp(min=0) * pixel_variance)


def _blend_prediction(predicted: np.ndarray, image: np.ndarray, hole: np.ndarray) -> tuple[Rect, np.ndarray]:
    """Return a rectangle around `hole`, and `predicted` in it plus its boundary error, decaying into the hole."""
    rect = bounds(hole).expand(1).intersection(Rect(0, 0, *hole.shape[::-1]))
    hole = np.ascontiguousarray(hole[rect.slices])
    correction = image[rect.slices] - predicted[rect.slices]
    fill_with_membrane(correction, hole)
    decay_exponent = np.clip((compute_inner_distance(hole) - 1) / _SEAM_DECAY_PX, 0, _MAX_DECAY_EXPONENT)
    correction *= np.exp(-decay_exponent)[..., None]
    return rect, np.add(correction, predicted[rect.slices], out=correction)
