"""An unbounded dataset of examples, cached on disk and augmented when they are loaded."""

from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file
from torch import Tensor

from vinpaint.nn.interface import SOURCE_COUNT, NetworkInputs, concatenate_batches, map_tensors
from vinpaint.training.examples import EXAMPLES_PER_SCENE, Example, ExampleSpec, Targets, generate_examples
from vinpaint.training.footage import FootageSampler
from vinpaint.utils.files import write_atomically

_LARGE_SCENE_PERIOD = 5
"""The last of every this many scenes is large."""
_GUIDED_BYTES_PER_PIXEL = 88
_UNGUIDED_BYTES_PER_PIXEL = 20
_NON_LOCAL_BYTES_PER_PIXEL = 9
"""With the two above, which are for local frames, the approximate size of a frame in a cache file."""

_TIME_AXIS = 1
_CHANNEL_AXIS = 2
_FLIP_PROBABILITY = 0.5
_TIME_REVERSED_SOURCES = [1, 0, 3, 2, 5, 4, 7, 6, 8, 9]
"""The index that each source has after time reversal, which swaps backward and forward candidates."""


class ExampleCache:
    """Examples addressed by (scene index, example index), generated on first use and stored in `directory`.

    An example depends only on its address and on the constructor's arguments, so processes can share `directory`.
    """

    def __init__(
        self, footage: FootageSampler, spec: ExampleSpec, directory: Path, seed: int, is_validation: bool = False
    ) -> None:
        self._footage = footage
        self._spec = spec
        self.directory = directory
        self._seed = seed
        self._is_validation = is_validation
        directory.mkdir(parents=True, exist_ok=True)

    @property
    def example_bytes(self) -> int:
        """The approximate size of one example."""
        spec = self._spec
        local_bytes = _GUIDED_BYTES_PER_PIXEL if spec.is_guided else _UNGUIDED_BYTES_PER_PIXEL
        pixel_bytes = spec.local_frame_count * local_bytes + spec.non_local_frame_count * _NON_LOCAL_BYTES_PER_PIXEL
        return pixel_bytes * spec.crop_height * spec.crop_width

    def estimate_missing_bytes(self, scene_count: int) -> int:
        """Return the approximate disk space that the cache still needs to hold `scene_count` scenes."""
        cached_count = sum(1 for _ in self.directory.glob("*.safetensors"))
        return max(scene_count * EXAMPLES_PER_SCENE - cached_count, 0) * self.example_bytes

    def evict_scene(self, scene_index: int) -> None:
        """Delete the scene's files, starting with the last example, whose presence marks the scene as complete."""
        for example_index in reversed(range(EXAMPLES_PER_SCENE)):
            self._get_path(scene_index, example_index).unlink(missing_ok=True)
        self._get_lock_path(scene_index).unlink(missing_ok=True)

    def load_example(self, scene_index: int, example_index: int, device: torch.device) -> Example:
        """Return one example as a float16 batch of size 1 on `device`."""
        path = self._get_path(scene_index, example_index)
        try:
            tensors = load_file(path, backend="pread")
        except FileNotFoundError:
            self.generate_scene(scene_index)
            tensors = load_file(path, backend="pread")
        groups: dict[str, dict[str, Tensor]] = {"inputs": {}, "targets": {}}
        for key, tensor in tensors.items():
            group_name, field_name = key.split(".")
            groups[group_name][field_name] = tensor.to(device).movedim(-1, _CHANNEL_AXIS)
        return Example(NetworkInputs(**groups["inputs"]), Targets(**groups["targets"]))

    def generate_scene(self, scene_index: int) -> None:
        """Write the scene's examples unless they exist, or wait for another process that is writing them."""
        with FileLock(self._get_lock_path(scene_index)):
            if not self._get_path(scene_index, EXAMPLES_PER_SCENE - 1).exists():
                self._write_scene(scene_index)

    def _write_scene(self, scene_index: int) -> None:
        rng = np.random.default_rng([self._seed, self._is_validation, scene_index])
        is_large = scene_index % _LARGE_SCENE_PERIOD == _LARGE_SCENE_PERIOD - 1
        spec = self._spec.enlarge_scene() if is_large else self._spec
        for example_index, example in enumerate(generate_examples(self._footage, spec, rng, self._is_validation)):
            tensors = {
                f"{group_name}.{field_name}": tensor.movedim(_CHANNEL_AXIS, -1).half().contiguous()
                for group_name, group in example._asdict().items()
                for field_name, tensor in group._asdict().items()
                if tensor is not None
            }
            with write_atomically(self._get_path(scene_index, example_index)) as temporary_path:
                save_file(tensors, temporary_path)

    def _get_path(self, scene_index: int, example_index: int) -> Path:
        return self.directory / f"{scene_index:07}-{example_index}.safetensors"

    def _get_lock_path(self, scene_index: int) -> Path:
        return self.directory / f"{scene_index:07}.lock"


def create_batch(examples: list[Example], rng: np.random.Generator | None = None) -> Example:
    """Return `examples` as one float32 batch. With `rng`, all are augmented alike, which takes few GPU kernels."""
    batch = concatenate_batches(examples)
    return map_tensors(Tensor.float, batch if rng is None else augment_example(batch, rng))


def augment_example(example: Example, rng: np.random.Generator) -> Example:
    """Return `example` randomly flipped horizontally and reversed in time, with consistent flows.

    A guided example is also randomly flipped vertically, and its color channels are permuted.
    """
    is_guided = example.inputs.sources is not None
    probabilities = (_FLIP_PROBABILITY, _FLIP_PROBABILITY if is_guided else 0, _FLIP_PROBABILITY)
    flip_x, flip_y, is_reversed = (rng.random(3) < probabilities).tolist()
    example = _flip_example(example, flip_x, flip_y)
    if is_reversed:
        example = _reverse_time(example)
    if is_guided:
        source_order = _TIME_REVERSED_SOURCES if is_reversed else list(range(SOURCE_COUNT))
        example = _permute_guided_example(example, source_order, rng.permutation(3).tolist())
    return example


def _flip_example(example: Example, flip_x: bool, flip_y: bool) -> Example:
    if flipped_axes := [axis for axis, is_flipped in ((-1, flip_x), (-2, flip_y)) if is_flipped]:
        example = map_tensors(lambda tensor: tensor.flip(flipped_axes), example)
    inputs, targets = example
    flow_signs = inputs.flows.new_tensor([-1 if flip_x else 1, -1 if flip_y else 1] * 2)[:, None, None]
    return Example(inputs._replace(flows=inputs.flows * flow_signs), targets._replace(flows=targets.flows * flow_signs))


def _reverse_time(example: Example) -> Example:
    """Reverse the local frames, and swap the backward and forward flows. Non-local frames keep their order."""
    local_count = example.targets.frames.shape[_TIME_AXIS]
    frame_order = [*reversed(range(local_count)), *range(local_count, example.inputs.frames.shape[_TIME_AXIS])]
    inputs, targets = map_tensors(lambda tensor: tensor[:, frame_order[: tensor.shape[_TIME_AXIS]]], example)
    return Example(
        inputs._replace(flows=inputs.flows.roll(2, _CHANNEL_AXIS)),
        targets._replace(flows=targets.flows.roll(2, _CHANNEL_AXIS)),
    )


def _permute_guided_example(example: Example, source_order: list[int], color_order: list[int]) -> Example:
    inputs, targets = example
    assert inputs.sources is not None and inputs.trust is not None and inputs.signs is not None
    source_channels = [3 * source + color for source in source_order[:-1] for color in color_order]
    inputs = inputs._replace(
        frames=inputs.frames[:, :, color_order],
        sources=inputs.sources[:, :, source_channels],
        trust=_permute_sources(inputs.trust, source_order),
        signs=_permute_sources(inputs.signs, source_order),
    )
    return Example(inputs, targets._replace(frames=targets.frames[:, :, color_order]))


def _permute_sources(tensor: Tensor, source_order: list[int]) -> Tensor:
    """Reorder the `SOURCE_COUNT` equal groups of channels of (B, L, C, h, w) `tensor`."""
    grouped = tensor.unflatten(_CHANNEL_AXIS, (SOURCE_COUNT, -1))
    return grouped[:, :, source_order].flatten(_CHANNEL_AXIS, _CHANNEL_AXIS + 1)
