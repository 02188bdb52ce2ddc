"""Relative depth from a pretrained monocular network."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import cv2
import numpy as np

from vinpaint.errors import InputError, summarize_exception
from vinpaint.motion.depth import MAX_DEPTH, subtract_quadratic_surface
from vinpaint.motion.mesh_flow import MeshFlow
from vinpaint.utils.devices import DeviceExecutor
from vinpaint.utils.hub import load_pretrained, locate_model_directory, silence_transformers

if TYPE_CHECKING:
    import torch

_NORMALIZATION_PERCENTILES = (2, 40, 98)
"""The prediction is shifted so that the middle percentile is 0, and divided by the range of the outer two."""
_MIN_PREDICTION_RANGE = 1e-6
_SURFACE_TOLERANCE = 0.1
"""The tolerance of the background surface, as a fraction of the prediction range."""


class MonocularDepthEstimator:
    """A `DepthEstimator` that runs a Transformers model of relative inverse depth, and ignores the flows.

    `name` is a Hugging Face repository or a local directory.
    """

    def __init__(self, name: str, device: str) -> None:
        try:
            import transformers
        except ImportError as error:
            raise InputError(f"--depth-model needs {error.name}: install vinpaint with its 'depth' extra") from error
        try:
            directory = locate_model_directory(name, ["preprocessor_config.json", "processor_config.json"])
            with silence_transformers():
                self._model = load_pretrained(transformers.AutoModelForDepthEstimation, directory)
                self._processor = transformers.AutoImageProcessor.from_pretrained(
                    directory, local_files_only=True, trust_remote_code=False
                )
        except Exception as error:  # The config, the weights and the processor raise unrelated exception classes.
            raise InputError(f"cannot load the depth model {name!r}: {summarize_exception(error)}") from error
        self._executor = DeviceExecutor(device, "the depth model", self._model.to)

    def _predict_inverse_depth(self, image_uint8: np.ndarray, device: torch.device) -> np.ndarray:
        import torch

        with torch.inference_mode():
            inputs = self._processor(images=image_uint8, input_data_format="channels_last", return_tensors="pt")
            return self._model(**inputs.to(device)).predicted_depth[0].float().cpu().numpy()

    def __call__(self, image: np.ndarray, flows: Sequence[MeshFlow]) -> np.ndarray:
        image_uint8 = (np.clip(image[..., :3], 0, 1) * 255).round().astype(np.uint8)
        prediction = self._executor.run(partial(self._predict_inverse_depth, image_uint8))
        inverse_depth = cv2.resize(prediction, image.shape[1::-1], interpolation=cv2.INTER_AREA)
        low, center, high = np.percentile(inverse_depth, _NORMALIZATION_PERCENTILES)
        normalized = (inverse_depth - center) / max(high - low, _MIN_PREDICTION_RANGE)
        field = np.dstack([normalized, np.zeros_like(normalized)]).astype(np.float32)
        residual = subtract_quadratic_surface(field, np.ones(normalized.shape, np.float32), _SURFACE_TOLERANCE)
        return np.clip(residual[..., 0] * MAX_DEPTH, 0, MAX_DEPTH)
