"""Inference of a video network on a device, in tiles that fit its memory."""

import logging
import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from vinpaint.nn.interface import SIZE_MULTIPLE, NetworkInputs, NetworkOutputs, map_tensors
from vinpaint.nn.network import Network
from vinpaint.nn.tiling import blend_tiles
from vinpaint.utils.devices import DeviceExecutor, is_out_of_memory
from vinpaint.utils.geometry import Rect

_TILE_OVERLAP_PX = 32
_MIN_TILE_SIDE_PX = 96
_TILE_SHRINK_FACTOR = 0.7
"""Applied to the tile side after an out-of-memory error."""

_FREE_MEMORY_FRACTION = 0.8
"""The fraction of an accelerator's free memory that a tile may use."""
_LOW_MEMORY_LIMIT_BYTES = 5e9
_LOW_MEMORY_TILE_BYTES = 140e6
"""A tile's host memory below `_LOW_MEMORY_LIMIT_BYTES`. It is constant, so a limit suggested in an error suffices."""
_MEMORY_LIMIT_DIVISOR = 5
"""With a higher memory limit, a tile's host memory is the limit divided by this."""


class NetworkRunner:
    """Runs `network` on the device `device_name`, with a tile size that respects `max_memory_bytes`."""

    def __init__(self, network: Network, device_name: str, max_memory_bytes: int | None) -> None:
        self.network = network.eval()
        self.config = network.inference_config
        self._max_memory_bytes = max_memory_bytes
        frame_count = self.config.local_frame_count + self.config.distant_frame_count
        self._bytes_per_tile_pixel = self.config.bytes_per_pixel * frame_count
        self._device: torch.device | None = None
        self._executor = DeviceExecutor(device_name, network.method, self._move_network)

    @property
    def host_memory_bytes(self) -> int:
        """The host memory that one tile uses."""
        return self.tile_side_px**2 * self._bytes_per_tile_pixel if self._executor.device.type != "cuda" else 0

    def run_network(
        self, build_inputs: Callable[[Rect], NetworkInputs], holes: np.ndarray, tick: Callable[[], None]
    ) -> NetworkOutputs:
        """Return the outputs `frames` and `choice`, on the CPU, for the area that `holes` (H, W) spans.

        `build_inputs` returns the inputs of one tile. After an out-of-memory error, this call and all later ones use
        smaller tiles.
        """
        return self._executor.run(partial(self._run_tiles, build_inputs, holes, tick))

    def _move_network(self, device: torch.device) -> None:
        """Move the network to `device`, and choose the tile side for its memory."""
        is_fallback = self._device is not None
        self._device = device
        self.network.to(device)
        max_side_px = math.sqrt(_compute_tile_budget(device, self._max_memory_bytes) / self._bytes_per_tile_pixel)
        self.tile_side_px = _round_tile_side(min(max_side_px, self.config.max_tile_side_px))
        if is_fallback and self._max_memory_bytes is not None:
            self.tile_side_px = _MIN_TILE_SIDE_PX  # The job's memory budget includes no host memory for tiles.

    def _run_tiles(
        self,
        build_inputs: Callable[[Rect], NetworkInputs],
        holes: np.ndarray,
        tick: Callable[[], None],
        device: torch.device,
    ) -> NetworkOutputs:
        def run_tile(tile: Rect) -> NetworkOutputs:
            tick()
            outputs = self.network(map_tensors(lambda tensor: tensor.to(device), build_inputs(tile)))
            return map_tensors(torch.Tensor.cpu, NetworkOutputs(outputs.frames, choice=outputs.choice))

        while True:
            attempted_side_px = min(self.tile_side_px, max(holes.shape))
            try:
                with torch.inference_mode():
                    return blend_tiles(run_tile, torch.from_numpy(holes)[None], self.tile_side_px, _TILE_OVERLAP_PX)
            except RuntimeError as error:
                if not is_out_of_memory(error) or attempted_side_px <= _MIN_TILE_SIDE_PX:
                    raise
            self.tile_side_px = _round_tile_side(_TILE_SHRINK_FACTOR * attempted_side_px)
            logging.getLogger("vinpaint").info("out of memory; retrying with tiles of %d pixels", self.tile_side_px)


def _compute_tile_budget(device: torch.device, max_memory_bytes: int | None) -> float:
    """Return the number of bytes that one tile may use on `device`."""
    limit_bytes = max_memory_bytes or math.inf
    if device.type == "cuda":
        return _FREE_MEMORY_FRACTION * min(torch.cuda.mem_get_info(device)[0], limit_bytes)
    free_bytes = torch.mps.recommended_max_memory() if device.type == "mps" else math.inf
    is_low_limit = limit_bytes < _LOW_MEMORY_LIMIT_BYTES
    host_bytes = _LOW_MEMORY_TILE_BYTES if is_low_limit else limit_bytes / _MEMORY_LIMIT_DIVISOR
    return min(_FREE_MEMORY_FRACTION * free_bytes, host_bytes)


def _round_tile_side(side_px: float) -> int:
    return max(int(side_px) // SIZE_MULTIPLE * SIZE_MULTIPLE, _MIN_TILE_SIDE_PX)
