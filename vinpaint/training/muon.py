"""Muon (Jordan et al. 2024) for convolutions. `torch.optim.Muon` takes only matrices, and computes in bfloat16."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEP_COUNT = 5
_ADAM_UPDATE_RMS = 0.2
"""Updates are scaled to this typical RMS of an Adam update, so that both optimizers share one learning rate."""
_NORM_EPSILON = 1e-12


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update, flattened to a matrix, is orthogonalized in `matrix_dtype`.

    With `matches_adam`, the learning rate is on Adam's scale. Otherwise it is the spectral norm of an update.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        *,
        matches_adam: bool = True,
        weight_decay: float = 0.0,
        matrix_dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__([{"params": list(parameters)}], {"lr": 0.0, "momentum": _MOMENTUM})
        self._matches_adam = matches_adam
        self._weight_decay = weight_decay
        self._matrix_dtype = matrix_dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            for parameter in parameters:
                if not self.state[parameter]:
                    self.state[parameter]["momentum"] = torch.zeros_like(parameter)
            if parameters:
                gradients = [parameter.grad for parameter in parameters]
                momenta = [self.state[parameter]["momentum"] for parameter in parameters]
                torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
                updates = [update.contiguous() for update in torch._foreach_lerp(gradients, momenta, group["momentum"])]
                matrices = [update.flatten(1) for update in updates]
                _orthogonalize_in_batches(matrices, self._matrix_dtype)
                if self._matches_adam:
                    torch._foreach_mul_(updates, [_ADAM_UPDATE_RMS * max(matrix.shape) ** 0.5 for matrix in matrices])
                torch._foreach_mul_(parameters, 1 - self._weight_decay * group["lr"])
                torch._foreach_sub_(parameters, updates, alpha=group["lr"])


def _orthogonalize_in_batches(matrices: list[Tensor], dtype: torch.dtype) -> None:
    """Orthogonalize `matrices` in place. Similar ones are padded to one batch, since kernel launches limit a GPU.

    Rows and columns of zeros do not change the result.
    """
    groups: dict[int, list[Tensor]] = defaultdict(list)
    for matrix in matrices:
        groups[(min(matrix.shape) - 1).bit_length()].append(matrix.T if len(matrix) > matrix.shape[1] else matrix)
    for group in groups.values():
        padded = group[0].new_zeros(len(group), max(map(len, group)), max(matrix.shape[1] for matrix in group))
        regions = [(index, slice(len(matrix)), slice(matrix.shape[1])) for index, matrix in enumerate(group)]
        torch._foreach_copy_([padded[region] for region in regions], group)
        results = orthogonalize_matrices(padded.to(dtype)).to(padded.dtype)
        torch._foreach_copy_(group, [results[region] for region in regions])


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of each of `matrices`, (N, rows, columns), towards 1 by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT.contiguous()
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + _NORM_EPSILON)
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = torch.bmm(matrices, matrices.mT)
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices
