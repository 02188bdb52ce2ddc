"""The training losses. Tensors are (B, L, C, H, W), and losses on pixels count only the holes.

Error ratios are in bels (log10), so that a nearly perfect example has as much influence as a poor one.
"""

import torch
from torch import Tensor
from torch.nn import functional

from vinpaint.nn.interface import NetworkOutputs
from vinpaint.nn.tensor_ops import flatten_time, resize_maps, unflatten_time, warp_neighbor
from vinpaint.training.examples import Example

_NON_BATCH_AXES = (1, 2, 3, 4)
_MSE_FLOOR = 1e-5
"""Corresponds to 50 dB, above which an improvement is invisible."""
_MAE_FLOOR = 2e-3
_DETAIL_CELL_PX = 8
_HARM_CELL_PX = 24
_HARM_MSE_FLOOR = 1e-4
"""Added to both errors of a cell, so that invisible errors have a ratio near 1."""
_HARM_TOLERANCE_BELS = 0.1
_EPSILON = 1e-3
"""Keeps a denominator positive where a mask is empty."""


def get_local_holes(example: Example) -> Tensor:
    return example.inputs.holes[:, : example.targets.frames.shape[1]]


def get_local_input_frames(example: Example) -> Tensor:
    return example.inputs.frames[:, : example.targets.frames.shape[1]]


def composite_frames(predicted_frames: Tensor, example: Example) -> Tensor:
    """Return the target frames with `predicted_frames`, resized to match, inside the holes."""
    target_frames = example.targets.frames
    return target_frames.lerp(_resize_like(predicted_frames, target_frames), get_local_holes(example))


def compute_losses(outputs: NetworkOutputs, example: Example, is_guided: bool) -> dict[str, Tensor]:
    """Return the batch mean of each loss that is defined for the fields of `outputs` that are not None."""
    targets = example.targets
    holes = get_local_holes(example)
    compute_pixel_loss = compute_log_mse if is_guided else _compute_mae
    losses = {}
    if outputs.depth is not None:
        losses["depth"] = _compute_mae(outputs.depth, targets.depth, targets.has_depth.expand_as(targets.depth))
    if outputs.rough is not None:
        rough_targets = _resize_like(targets.frames, outputs.rough)
        losses["rough"] = compute_pixel_loss(outputs.rough, rough_targets, _resize_like(holes, outputs.rough))
    if outputs.flows is not None:
        flow_errors = (outputs.flows - _resize_like(targets.flows, outputs.flows)).abs()
        flow_mask = _resize_like(holes, flow_errors) * targets.has_flow
        losses["flow"] = _compute_masked_mean(torch.log1p(flow_errors), flow_mask)
    if outputs.estimate is not None:
        losses["estimate"] = torch.log10(_compute_mae(outputs.estimate, targets.frames, holes) + _MAE_FLOOR)
    if outputs.frames is not None:
        losses["frames"] = compute_pixel_loss(outputs.frames, targets.frames, holes)
        predicted_detail, target_detail = _measure_detail_pair(outputs.frames, example)
        losses["detail"] = _divide_sums((target_detail - predicted_detail).relu(), target_detail)
        if is_guided:
            losses["harm"] = _compute_harm(outputs.frames, get_local_input_frames(example), targets.frames, holes)
            losses["flicker"] = _compute_flicker(outputs.frames, example)
    return {name: values.mean() for name, values in losses.items()}


def compute_log_mse(frames: Tensor, target_frames: Tensor, holes: Tensor) -> Tensor:
    """Return log10(MSE + `_MSE_FLOOR`) in `holes` for each example, which is about -PSNR / 10."""
    return torch.log10(_compute_masked_mean((frames - target_frames).square(), holes) + _MSE_FLOOR)


def compute_detail_ratio(predicted_frames: Tensor, example: Example) -> Tensor:
    """Return, for each example, the predicted amount of detail in the holes divided by the target's amount."""
    return _divide_sums(*_measure_detail_pair(predicted_frames, example))


def compute_generator_loss(fake_logits: Tensor) -> Tensor:
    return -fake_logits.mean()


def compute_discriminator_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """Return the hinge loss."""
    return (1 - real_logits).relu().mean() + (1 + fake_logits).relu().mean()


def _compute_harm(predicted_frames: Tensor, input_frames: Tensor, target_frames: Tensor, holes: Tensor) -> Tensor:
    """Return the mean excess, beyond `_HARM_TOLERANCE_BELS`, of each cell's predicted error over its input error."""

    def pool_cells(values: Tensor) -> Tensor:
        return functional.avg_pool2d((values * holes).mean(2), _HARM_CELL_PX, ceil_mode=True)[:, :, None]

    masked_fractions = pool_cells(holes)
    error_floor = _HARM_MSE_FLOOR * (masked_fractions + _EPSILON)
    predicted_error = pool_cells((predicted_frames - target_frames).square()) + error_floor
    input_error = pool_cells((input_frames - target_frames).square()) + error_floor
    excess_bels = (torch.log10(predicted_error / input_error) - _HARM_TOLERANCE_BELS).relu()
    return _compute_masked_mean(excess_bels, masked_fractions)


def _compute_flicker(predicted_frames: Tensor, example: Example) -> Tensor:
    """Return log10 of the mean squared change of the error along the true flow to the next frame, in the holes."""
    targets = example.targets
    holes = get_local_holes(example)
    errors = (predicted_frames - targets.frames) * holes
    flows = flatten_time(_resize_like(targets.flows, errors))
    next_errors = unflatten_time(warp_neighbor(flatten_time(errors), flows, len(errors), 1), len(errors))
    return compute_log_mse(errors[:, :-1], next_errors[:, :-1], (holes * targets.has_flow)[:, :-1])


def _compute_mae(values: Tensor, target_values: Tensor, mask: Tensor) -> Tensor:
    return _compute_masked_mean((values - target_values).abs(), mask)


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return each example's mean of `values` weighted by the one-channel `mask`, or 0 if its mask is empty."""
    weighted_sums = (values.mean(2, keepdim=True) * mask).sum(_NON_BATCH_AXES)
    return weighted_sums / mask.sum(_NON_BATCH_AXES).clamp(min=_EPSILON)


def _divide_sums(numerator: Tensor, denominator: Tensor) -> Tensor:
    return numerator.sum(_NON_BATCH_AXES) / (denominator.sum(_NON_BATCH_AXES) + _EPSILON)


def _resize_like(tensor: Tensor, template: Tensor) -> Tensor:
    return unflatten_time(resize_maps(flatten_time(tensor), template.shape), len(tensor))


def _measure_detail_pair(predicted_frames: Tensor, example: Example) -> tuple[Tensor, Tensor]:
    """Return the detail of the composited prediction and the detail of the target."""
    holes = get_local_holes(example)
    predicted_detail = _measure_detail(composite_frames(predicted_frames, example), holes)
    return predicted_detail, _measure_detail(example.targets.frames, holes)


def _measure_detail(frames: Tensor, holes: Tensor) -> Tensor:
    """Return the absolute Laplacian of the brightness in `holes`, pooled so that its exact position is irrelevant."""
    gray = frames.mean(2)
    neighbor_sum = gray[..., :-2, 1:-1] + gray[..., 2:, 1:-1] + gray[..., 1:-1, :-2] + gray[..., 1:-1, 2:]
    magnitude = (neighbor_sum - 4 * gray[..., 1:-1, 1:-1]).abs() * holes[:, :, 0, 1:-1, 1:-1]
    return functional.avg_pool2d(magnitude, _DETAIL_CELL_PX, ceil_mode=True)[:, :, None]
