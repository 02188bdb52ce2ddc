"""Learned perceptual image patch similarity (Zhang et al. 2018), version 0.1 on VGG16."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from vinpaint.errors import InputError
from vinpaint.evaluation.metrics.differences import get_max_sample_value
from vinpaint.nn.pretrained_tensors import load_tensors, move_tensors
from vinpaint.nn.vgg16 import VGG_BLOCKS, iter_vgg_activations, load_vgg_tensors
from vinpaint.utils.devices import DeviceExecutor
from vinpaint.utils.hub import VGG16_REPOSITORY

_INPUT_MEAN = (-0.030, -0.088, -0.188)
_INPUT_STD = (0.458, 0.448, 0.450)
"""With `_INPUT_MEAN`, ImageNet's RGB statistics for samples in [-1, 1]."""
_TILE_SIZE_PX = 768
"""A multiple of the coarsest feature stride."""
_TILE_MARGIN_PX = 96
"""A multiple of the coarsest feature stride that covers the receptive field, so that tiling changes no feature."""
_NORM_EPSILON = 1e-10
_MIN_HOLE_WEIGHT = 1e-9


def build_calibration_shapes() -> dict[str, tuple[int, ...]]:
    """Return the name and shape of each block's channel weights in the `lpips` package's checkpoint."""
    return {f"lin{level}.model.1.weight": (1, channels, 1, 1) for level, (channels, _) in enumerate(VGG_BLOCKS)}


class Lpips:
    """The sum over five VGG16 blocks of the mean calibrated squared distance between unit-length feature vectors."""

    def __init__(self, vgg_source: str, device_name: str) -> None:
        # Only a data file of the package is required. Importing the package would import torchvision.
        package_spec = find_spec("lpips")
        if package_spec is None or package_spec.origin is None:
            raise InputError(
                "LPIPS needs the calibration weights in its authors' package: install vinpaint with its 'lpips' extra"
            )
        calibration_path = Path(package_spec.origin).parent / "weights" / "v0.1" / "vgg.pth"
        calibration = load_tensors(
            str(calibration_path), build_calibration_shapes(), "the LPIPS calibration", "reinstall lpips"
        )
        self._tensors = calibration | load_vgg_tensors(vgg_source or VGG16_REPOSITORY)
        self._executor = DeviceExecutor(device_name, "LPIPS", partial(move_tensors, self._tensors))

    def __call__(
        self, result: np.ndarray, reference: np.ndarray, hole: np.ndarray | None = None
    ) -> tuple[float, float | None]:
        """Return the distance over the frame and over `hole`. In `hole`, a feature's weight is its masked fraction."""
        frame_distance = 0.0
        hole_distance = 0.0
        hole_tensor = None if hole is None else torch.from_numpy(hole.astype(np.float32))[None]
        distance_maps = self._executor.run(partial(self._compute_distance_maps, result, reference))
        for level, distances in enumerate(distance_maps):
            frame_distance += float(distances.mean())
            if hole_tensor is not None:
                weights = functional.avg_pool2d(hole_tensor, 2**level)[0]
                hole_distance += float((distances * weights).sum() / weights.sum().clamp(min=_MIN_HOLE_WEIGHT))
        return frame_distance, None if hole is None else hole_distance

    @torch.inference_mode()
    def _compute_distance_maps(
        self, result: np.ndarray, reference: np.ndarray, device: torch.device
    ) -> list[torch.Tensor]:
        """Return a float64 (H >> level, W >> level) map on the CPU for each block, computed tile by tile."""
        height, width = result.shape[:2]
        maps = [torch.empty(height >> level, width >> level, dtype=torch.float64) for level in range(len(VGG_BLOCKS))]
        for y, x in product(range(0, height, _TILE_SIZE_PX), range(0, width, _TILE_SIZE_PX)):
            top = max(y - _TILE_MARGIN_PX, 0)
            left = max(x - _TILE_MARGIN_PX, 0)
            context = np.s_[top : y + _TILE_SIZE_PX + _TILE_MARGIN_PX, left : x + _TILE_SIZE_PX + _TILE_MARGIN_PX]
            feature_pairs = zip(
                self._iter_features(result[context], device),
                self._iter_features(reference[context], device),
                strict=True,
            )
            for level, (result_features, reference_features) in enumerate(feature_pairs):
                channel_weights = self._tensors[f"lin{level}.model.1.weight"]
                distances = functional.conv2d((result_features - reference_features).square_(), channel_weights)
                tile_size = _TILE_SIZE_PX >> level
                tile = distances[0, 0, (y - top) >> level :, (x - left) >> level :][:tile_size, :tile_size]
                maps[level][y >> level :, x >> level :][: tile.shape[0], : tile.shape[1]] = tile.cpu()
        return maps

    def _iter_features(self, frame: np.ndarray, device: torch.device) -> Iterator[torch.Tensor]:
        """Yield the (1, C, h, w) output of each block, normalized to unit length along C."""
        normalized = ((frame * (2 / get_max_sample_value(frame)) - 1 - _INPUT_MEAN) / _INPUT_STD).astype(np.float32)
        image = torch.from_numpy(normalized)[None].permute(0, 3, 1, 2).to(device)
        for features in iter_vgg_activations(self._tensors, image):
            yield features / (torch.linalg.vector_norm(features, dim=1, keepdim=True) + _NORM_EPSILON)
