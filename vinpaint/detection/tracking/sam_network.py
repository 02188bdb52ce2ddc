"""Run the components of SAM 2 (Ravi et al., 2024) on small square images. Importing this module imports torch."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Concatenate, NamedTuple

import numpy as np
import torch
import transformers
from torch.utils._pytree import tree_map_only
from transformers.models.sam2_video.modeling_sam2_video import get_1d_sine_pe

from vinpaint.errors import InputError
from vinpaint.utils.devices import DeviceExecutor
from vinpaint.utils.hub import load_pretrained, locate_model_directory, silence_transformers

INPUT_SIDE_PX = 448
"""Replaces the original 1024. The encoder's windows of 14 tokens tile this size exactly."""
_TOKEN_STRIDE_PX = 16

# SAM's labels of prompt points.
NEGATIVE_LABEL = 0
POSITIVE_LABEL = 1
TOP_LEFT_LABEL = 2
BOTTOM_RIGHT_LABEL = 3
_PADDING_LABEL = -1

_PIXEL_MEAN = np.array([123.675, 116.28, 103.53], np.float32)
_PIXEL_STD = np.array([58.395, 57.12, 57.375], np.float32)


class ImageFeatures(NamedTuple):
    """The image encoder's output."""

    high_resolution_maps: list[torch.Tensor]
    """Each (1, channels, side, side), at 1/4 and 1/8 of `INPUT_SIDE_PX`."""
    tokens: torch.Tensor
    """(token_count, 1, channels), at 1/16 of `INPUT_SIDE_PX`."""
    position_encodings: torch.Tensor


class MaskProposal(NamedTuple):
    """One output of the mask decoder."""

    logits: np.ndarray
    """Positive on the object, at 1/4 of `INPUT_SIDE_PX`."""
    predicted_iou: float
    presence_logit: float
    """Positive if the object is visible."""
    token: torch.Tensor


class FrameMemory(NamedTuple):
    """The memory encoder's output for one frame and mask."""

    tokens: torch.Tensor
    position_encodings: torch.Tensor
    object_pointer: torch.Tensor


def _run_on_device[**P, T](method: Callable[Concatenate[SamNetwork, P], T]) -> Callable[Concatenate[SamNetwork, P], T]:
    """Run `method` through the network's executor, with its tensor arguments moved to the executor's device.

    The arguments may be on another device if they were computed before a fallback to the CPU.
    """

    @wraps(method)
    def wrapper(network: SamNetwork, /, *args: P.args, **kwargs: P.kwargs) -> T:
        def call_method(device: torch.device) -> T:
            moved_args, moved_kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), (args, kwargs))
            with torch.inference_mode():
                return method(network, *moved_args, **moved_kwargs)

        return network._executor.run(call_method)

    return wrapper


class SamNetwork:
    """A SAM 2 video model. `model_name` is a Hugging Face repository or a local directory."""

    @silence_transformers()
    def __init__(self, model_name: str, device_name: str) -> None:
        directory = locate_model_directory(model_name)
        config = transformers.AutoConfig.from_pretrained(directory, local_files_only=True, trust_remote_code=False)
        if config.model_type != "sam2_video":
            raise InputError(f"the model type is {config.model_type}, not SAM 2 for video (sam2_video)")
        config.image_size = INPUT_SIDE_PX
        config.prompt_encoder_config.image_size = INPUT_SIDE_PX
        config.memory_attention_rope_feat_sizes = [INPUT_SIDE_PX // _TOKEN_STRIDE_PX] * 2
        config.mask_decoder_config.dynamic_multimask_via_stability = False
        self._model = load_pretrained(transformers.Sam2VideoModel, directory, config=config)
        self._executor = DeviceExecutor(device_name, "SAM 2", self._model.to)

    @property
    def _device(self) -> torch.device:
        return self._executor.device

    @_run_on_device
    def encode_image(self, image: np.ndarray) -> ImageFeatures:
        """Encode a uint8 RGB `image` of `INPUT_SIDE_PX` by `INPUT_SIDE_PX` pixels."""
        pixels = torch.from_numpy((image - _PIXEL_MEAN) / _PIXEL_STD).permute(2, 0, 1)[None]
        output = self._model.get_image_features(pixels.to(self._device), return_dict=True)
        *high_resolution_tokens, tokens = output.fpn_hidden_states
        high_resolution_maps = [_reshape_to_map(level) for level in high_resolution_tokens]
        return ImageFeatures(high_resolution_maps, tokens, output.fpn_position_encoding[-1])

    @_run_on_device
    def predict_from_points(
        self, features: ImageFeatures, points: np.ndarray, labels: Sequence[int]
    ) -> list[MaskProposal]:
        """Return the single-mask output and then the multimask outputs for the (N, 2) `points` with their `labels`."""
        tokens = features.tokens + self._model.no_memory_embedding
        return [
            proposal
            for multimask in (False, True)
            for proposal in self._decode_masks(features, tokens, points, labels, multimask=multimask)
        ]

    @_run_on_device
    def predict_from_memory(
        self, features: ImageFeatures, prompt_memory: FrameMemory, recent_memories: Sequence[FrameMemory]
    ) -> list[MaskProposal]:
        """Return proposals for the object that the memories show. `recent_memories` ends with the latest frame."""
        model = self._model
        memories = [prompt_memory, *recent_memories]
        ages = [0, *range(len(recent_memories), 0, -1)]
        age_encodings = model.memory_temporal_positional_encoding  # The last entry is for prompted frames.
        tokens = [memory.tokens for memory in memories]
        encodings = [
            memory.position_encodings + age_encodings[age - 1] for memory, age in zip(memories, ages, strict=True)
        ]
        normalized_ages = torch.tensor([age / (model.config.max_object_pointers_in_encoder - 1) or 1 for age in ages])
        pointer_encodings = model.temporal_positional_encoding_projection_layer(
            get_1d_sine_pe(normalized_ages.to(self._device), model.hidden_dim)
        )
        pointers = torch.cat([memory.object_pointer for memory in memories]).reshape(-1, 1, model.mem_dim)
        tokens.append(pointers)
        encodings.append(pointer_encodings.repeat_interleave(model.hidden_dim // model.mem_dim, dim=0)[:, None])
        attended = model.memory_attention(
            features.tokens, torch.cat(tokens), features.position_encodings, torch.cat(encodings), len(pointers)
        )
        conditioned_tokens = attended.reshape(features.tokens.shape)
        return self._decode_masks(features, conditioned_tokens, np.zeros((1, 2)), [_PADDING_LABEL], multimask=True)

    @_run_on_device
    def encode_memory(self, features: ImageFeatures, mask: np.ndarray, proposal: MaskProposal) -> FrameMemory:
        """Encode a frame with its float32 `mask` (0 to 1, input size). `proposal` gives the object pointer."""
        config = self._model.config
        scaled_mask = torch.from_numpy(mask * config.sigmoid_scale_for_mem_enc + config.sigmoid_bias_for_mem_enc)
        outputs = self._model.memory_encoder(_reshape_to_map(features.tokens), scaled_mask[None, None].to(self._device))
        tokens, position_encodings = (output.flatten(2).permute(2, 0, 1) for output in outputs)
        return FrameMemory(tokens, position_encodings, self._model.object_pointer_proj(proposal.token))

    def _decode_masks(
        self,
        features: ImageFeatures,
        tokens: torch.Tensor,
        points: np.ndarray,
        labels: Sequence[int],
        *,
        multimask: bool,
    ) -> list[MaskProposal]:
        sparse_embeddings, dense_embeddings = self._model.prompt_encoder(
            input_points=torch.tensor(points, dtype=torch.float32, device=self._device)[None, None],
            input_labels=torch.tensor(labels, device=self._device)[None, None],
            input_boxes=None,
            input_masks=None,
        )
        masks, ious, mask_tokens, presence_logit = self._model.mask_decoder(
            image_embeddings=_reshape_to_map(tokens),
            image_positional_embeddings=self._model.get_image_wide_positional_embeddings(),
            sparse_prompt_embeddings=sparse_embeddings,
            dense_prompt_embeddings=dense_embeddings,
            multimask_output=multimask,
            high_resolution_features=features.high_resolution_maps,
        )
        return [
            MaskProposal(mask.cpu().numpy(), float(iou), float(presence_logit), token)
            for mask, iou, token in zip(masks[0, 0], ious[0, 0], mask_tokens[0, 0], strict=True)
        ]


def _reshape_to_map(tokens: torch.Tensor) -> torch.Tensor:
    """Reshape (side * side, 1, channels) `tokens` to (1, channels, side, side)."""
    side = round(len(tokens) ** 0.5)
    return tokens.permute(1, 2, 0).reshape(1, -1, side, side)
