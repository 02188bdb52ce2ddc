"""An inpainting method that runs a network on short chunks of frames, after propagation."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial, reduce

import numpy as np

from vinpaint.bitmaps import dilate, find_components
from vinpaint.methods.networks.fills import create_guided_fill, create_selective_fill, create_unguided_fill
from vinpaint.methods.networks.inputs import (
    PropagatedFrame,
    build_network_inputs,
    halve_rect,
    propagate_frame,
    select_propagation_stages,
)
from vinpaint.methods.protocol import Fill, Needs, Window
from vinpaint.methods.sltpvi import Sltpvi
from vinpaint.methods.sltpvi.alignment import AlignedWindow
from vinpaint.motion.depth import DepthEstimator
from vinpaint.nn.interface import SIZE_MULTIPLE, SOURCE_COUNT, NetworkInputs
from vinpaint.nn.runner import NetworkRunner
from vinpaint.utils.geometry import Rect
from vinpaint.utils.threads import map_in_threads

_CONTEXT_MARGIN_PX = 12
"""The context around the holes that a guided network receives, at motion resolution."""
_MAX_REGION_COUNT = 6
"""More separate regions than this are merged into one."""
_REGION_ORIGIN_MULTIPLE = 4

_TORCH_BYTES = 250 * 2**20
# Memory for each pixel, at motion resolution, of each local frame.
_PROPAGATION_BYTES_PER_PIXEL = 330
_OUTPUT_BYTES_PER_PIXEL = 30


class NetworkMethod:
    """Fills holes with the network of `runner`. A guided network refines the fill of `sltpvi`."""

    def __init__(self, runner: NetworkRunner, estimate_depth: DepthEstimator) -> None:
        self.name = runner.network.method
        self._runner = runner
        self._config = runner.config
        guided = self._config.guided
        self._propagation = Sltpvi(estimate_depth, select_propagation_stages(guided))
        bytes_per_pixel = _OUTPUT_BYTES_PER_PIXEL + _PROPAGATION_BYTES_PER_PIXEL * guided
        self.needs = Needs(
            memory_bytes=_TORCH_BYTES + runner.host_memory_bytes,
            motion_pixel_bytes=self._config.local_frame_count * bytes_per_pixel,
            on_top=guided,
            full_size=not guided,
        )

    def fill(self, window: Window) -> Generator[Fill]:
        yield from self.fill_aligned(*self._propagation.prepare_window(window))

    def fill_aligned(self, aligned: AlignedWindow, frame_indices: list[int]) -> Generator[Fill]:
        """Yield the fills for a result of `Sltpvi.prepare_window`."""
        propagated_frames: dict[int, PropagatedFrame] = {}
        chunks = _split_into_chunks(frame_indices, self._config.local_frame_count, len(aligned.holes))
        propagate = partial(propagate_frame, aligned, self._config.selective)
        for output_indices, local_indices in chunks:
            if not self._config.guided:
                yield from self._fill_unguided_chunk(aligned, output_indices, local_indices)
                continue
            # Consecutive chunks overlap. Frames outside this chunk are released before new ones are propagated.
            propagated_frames = {index: frame for index, frame in propagated_frames.items() if index in local_indices}
            new_indices = [
                index for index in local_indices if index not in propagated_frames and aligned.holes[index].any()
            ]
            propagated_frames.update(zip(new_indices, map_in_threads(propagate, new_indices), strict=True))
            yield from self._fill_guided_chunk(aligned, output_indices, local_indices, propagated_frames)

    def _fill_unguided_chunk(
        self, aligned: AlignedWindow, output_indices: list[int], local_indices: range
    ) -> Iterator[Fill]:
        hole_union = aligned.holes[output_indices].max(axis=0)
        images, _ = self._run_network(aligned, hole_union, _round_up_size(aligned.bounds), local_indices, None)
        for index in output_indices:
            yield create_unguided_fill(aligned, index, images[index - local_indices.start])

    def _fill_guided_chunk(
        self,
        aligned: AlignedWindow,
        output_indices: list[int],
        local_indices: range,
        propagated_frames: dict[int, PropagatedFrame],
    ) -> Iterator[Fill]:
        hole_union = aligned.holes[output_indices].max(axis=0)
        regions = _find_regions(hole_union)
        rect = _round_up_size(reduce(Rect.union, regions))
        images = np.zeros((len(local_indices), rect.height, rect.width, 3), np.float32)
        weights = np.zeros((len(local_indices), rect.height // 2, rect.width // 2, SOURCE_COUNT), np.float32)
        for region in regions:
            region_images, region_weights = self._run_network(
                aligned, hole_union, _round_up_size(region), local_indices, propagated_frames
            )
            assert region_weights is not None
            target = region.to_relative(rect)
            half_target = halve_rect(target)
            images[:, *target.slices] = region_images[:, : target.height, : target.width]
            weights[:, *half_target.slices] = region_weights[:, : half_target.height, : half_target.width]

        def fill_frame(index: int) -> Fill:
            offset = index - local_indices.start
            candidates = propagated_frames[index].candidates
            frame_weights = weights[offset][halve_rect(candidates.rect).to_relative(halve_rect(rect)).slices]
            image = images[offset][candidates.rect.to_relative(rect).slices]
            create = create_selective_fill if self._config.selective else create_guided_fill
            return create(aligned, candidates, image, frame_weights)

        with closing(map_in_threads(fill_frame, output_indices)) as fills:
            yield from fills

    def _run_network(
        self,
        aligned: AlignedWindow,
        hole_union: np.ndarray,
        rect: Rect,
        local_indices: range,
        propagated_frames: dict[int, PropagatedFrame] | None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the local frames (L, h, w, 3) in `rect`, and a guided network's source weights, channels last."""
        distant_indices = self._select_distant_frames(local_indices, len(aligned.holes))
        hole = hole_union[rect.slices]
        hole = np.pad(hole, ((0, rect.height - hole.shape[0]), (0, rect.width - hole.shape[1])))

        def build_tile_inputs(tile: Rect) -> NetworkInputs:
            tile_rect = tile.to_absolute(rect)
            return build_network_inputs(aligned, tile_rect, local_indices, distant_indices, propagated_frames)

        outputs = self._runner.run_network(build_tile_inputs, hole, aligned.window.tick)
        assert outputs.frames is not None
        weights = None if outputs.choice is None else outputs.choice[0].movedim(1, -1).numpy()
        return outputs.frames[0].movedim(1, -1).numpy(), weights

    def _select_distant_frames(self, local_indices: range, frame_count: int) -> list[int]:
        """Return the indices of the non-local frames, evenly spaced over the remainder of the window."""
        remaining_indices = np.setdiff1d(np.arange(frame_count), local_indices)
        distant_count = min(self._config.distant_frame_count, len(remaining_indices))
        positions = (np.arange(distant_count) + 0.5) * len(remaining_indices) / max(distant_count, 1)
        return remaining_indices[positions.astype(int)].tolist()


def _split_into_chunks(
    frame_indices: list[int], max_length: int, frame_count: int
) -> Iterator[tuple[list[int], range]]:
    """Yield the output frames of each network call, and its local frames, which add one frame at each end."""
    while frame_indices:
        output_indices = [index for index in frame_indices if index < frame_indices[0] + max_length - 2]
        yield output_indices, range(max(output_indices[0] - 1, 0), min(output_indices[-1] + 2, frame_count))
        frame_indices = frame_indices[len(output_indices) :]


def _find_regions(hole: np.ndarray) -> list[Rect]:
    """Return disjoint rectangles that cover `hole` and its context margin. The network skips the area between them."""
    regions: list[Rect] = []
    for component_rect, _ in find_components(dilate(hole, _CONTEXT_MARGIN_PX)):
        rect = component_rect.align_origin(_REGION_ORIGIN_MULTIPLE)
        while adjacent := [region for region in regions if region.intersection(rect.expand(_CONTEXT_MARGIN_PX)).area]:
            regions = [region for region in regions if region not in adjacent]
            rect = reduce(Rect.union, adjacent, rect)
        regions.append(rect)
    return regions if len(regions) <= _MAX_REGION_COUNT else [reduce(Rect.union, regions)]


def _round_up_size(rect: Rect) -> Rect:
    """Return `rect` with its width and height rounded up to multiples of `SIZE_MULTIPLE`."""
    return rect._replace(
        width=rect.width + -rect.width % SIZE_MULTIPLE, height=rect.height + -rect.height % SIZE_MULTIPLE
    )
