"""Evaluation of a network on overlapping tiles. Tiles without a hole are skipped."""

from collections.abc import Callable
from functools import partial
from itertools import product

import torch
from torch import Tensor

from vinpaint.nn.interface import SIZE_MULTIPLE, NetworkOutputs, map_tensors
from vinpaint.nn.tile_layout import compute_tile_weights, split_axis
from vinpaint.utils.geometry import Rect

_MIN_WEIGHT_SUM = 1e-20


def apply_tiled[T: tuple](
    function: Callable[[T], NetworkOutputs], inputs: T, holes: Tensor, max_side_px: int, overlap_px: int
) -> NetworkOutputs:
    """Call `blend_tiles` with `function` applied to crops of `inputs`, whose tensors span the same area as `holes`."""
    height = holes.shape[-2]

    def process_tile(tile: Rect) -> NetworkOutputs:
        return function(map_tensors(partial(_crop_tile, tile, height), inputs))

    return blend_tiles(process_tile, holes, max_side_px, overlap_px)


def blend_tiles(
    process_tile: Callable[[Rect], NetworkOutputs], holes: Tensor, max_side_px: int, overlap_px: int
) -> NetworkOutputs:
    """Cross-fade the outputs of tiles that overlap by at least `overlap_px`.

    `max_side_px` and `overlap_px` are multiples of `SIZE_MULTIPLE`. Every output spans the same area as `holes`
    (..., H, W), downscaled by a factor of up to `SIZE_MULTIPLE`, and is 0 where only skipped tiles cover it.
    """
    height, width = holes.shape[-2:]
    if max(height, width) <= max_side_px:
        return process_tile(Rect(0, 0, width, height))
    hole_union = holes.flatten(0, -3).amax(0).cpu()
    row_spans = split_axis(height, max_side_px, overlap_px, SIZE_MULTIPLE)
    column_spans = split_axis(width, max_side_px, overlap_px, SIZE_MULTIPLE)
    all_tiles = list(product(row_spans, column_spans))
    sums: dict[str, Tensor] = {}
    weight_sums: dict[str, Tensor] = {}
    for rows, columns in [spans for spans in all_tiles if hole_union[spans].any()] or all_tiles[:1]:
        tile = Rect(columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start)
        for name, output in process_tile(tile)._asdict().items():
            if output is None:
                continue
            stride = tile.height // output.shape[-2]
            if name not in sums:
                size = height // stride, width // stride
                sums[name] = output.new_zeros(*output.shape[:-2], *size)
                weight_sums[name] = output.new_zeros(size)
            fade_weights = compute_tile_weights(tile.slices, (height, width), overlap_px, stride)
            weights = torch.from_numpy(fade_weights).to(output)
            _crop_tile(tile, height, sums[name]).addcmul_(output, weights)
            _crop_tile(tile, height, weight_sums[name]).add_(weights)
    return NetworkOutputs(**{name: sums[name].div_(weight_sums[name].clamp(min=_MIN_WEIGHT_SUM)) for name in sums})


def _crop_tile(tile: Rect, full_height: int, tensor: Tensor) -> Tensor:
    """Return the view of `tile` in `tensor`, which may be downscaled from `full_height` by an integer factor."""
    stride = full_height // tensor.shape[-2]
    return tensor[..., tile.y // stride : tile.bottom // stride, tile.x // stride : tile.right // stride]
