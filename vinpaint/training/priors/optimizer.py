"""The optimizer of both priors."""

from collections.abc import Iterable
from copy import deepcopy

import torch
from torch import Tensor, nn

from vinpaint.training.muon import Muon

_MAX_GRADIENT_NORM = 1.0
_WEIGHT_DECAY = 0.02
_ADAM_RATE_RATIO = 0.1
_ADAM_BETAS = 0.9, 0.99
_MIN_AVERAGE_WEIGHT = 0.002
_AVERAGE_WARMUP_STEPS = 10


def clip_gradients(parameters: Iterable[Tensor], max_norm: float) -> None:
    """Limit the joint norm of the gradients to `max_norm`. If any is not finite, all become zero."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    norm = nn.utils.get_total_norm(gradients)
    torch._foreach_mul_(gradients, (max_norm / norm).clamp(max=1))
    for gradient in gradients:
        gradient.nan_to_num_(0)


class AveragingOptimizer:
    """Muon for the U-Net's kernels and Adam for other parameters, with a moving average of the weights."""

    def __init__(self, network: nn.Module, matrix_dtype: torch.dtype) -> None:
        self.average = deepcopy(network).requires_grad_(False)
        self._parameters: list[Tensor] = list(network.parameters())
        self._average_parameters: list[Tensor] = list(self.average.parameters())
        self._step_count = 0
        kernels: list[Tensor] = []
        adam_parameters: list[Tensor] = []
        for name, parameter in network.named_parameters():
            is_kernel = name.startswith("unet.") and parameter.ndim == 4
            (kernels if is_kernel else adam_parameters).append(parameter)
        self._muon = Muon(kernels, matches_adam=False, weight_decay=_WEIGHT_DECAY, matrix_dtype=matrix_dtype)
        self._adam = torch.optim.Adam(adam_parameters, betas=_ADAM_BETAS)

    @torch.no_grad()
    def apply_gradients(self, learning_rate: float, momentum: float) -> None:
        """Update the weights and their average, and clear the gradients."""
        clip_gradients(self._parameters, _MAX_GRADIENT_NORM)
        self._muon.param_groups[0].update(lr=learning_rate, momentum=momentum)
        self._adam.param_groups[0]["lr"] = _ADAM_RATE_RATIO * learning_rate
        for optimizer in (self._muon, self._adam):
            optimizer.step()
            optimizer.zero_grad()
        weight = max(_AVERAGE_WARMUP_STEPS / (_AVERAGE_WARMUP_STEPS + self._step_count), _MIN_AVERAGE_WEIGHT)
        torch._foreach_lerp_(self._average_parameters, self._parameters, weight)
        self._step_count += 1
