"""Quasi-Newton minimization over small tensors."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

_LBFGS_HISTORY_SIZE = 10


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch to one thread. The codecs occupy the other cores, so further threads would busy-wait."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def minimize_loss(
    compute_loss: Callable[..., Tensor], initial_arguments: Sequence[Tensor], max_steps: int, tick: Callable[[], None]
) -> list[Tensor]:
    """Run L-BFGS from `initial_arguments`, and return the arguments with the lowest loss that it evaluated."""
    parameters = torch.cat([tensor.flatten() for tensor in initial_arguments]).requires_grad_()
    optimizer = torch.optim.LBFGS(
        [parameters], max_iter=max_steps, history_size=_LBFGS_HISTORY_SIZE, line_search_fn="strong_wolfe"
    )
    best_parameters = parameters.detach().clone()
    best_loss = math.inf

    def unflatten_arguments(values: Tensor) -> list[Tensor]:
        chunks = values.split([tensor.numel() for tensor in initial_arguments])
        return [chunk.view(tensor.shape) for chunk, tensor in zip(chunks, initial_arguments, strict=True)]

    def evaluate_loss() -> Tensor:
        nonlocal best_parameters, best_loss
        tick()
        parameters.grad = None
        loss = compute_loss(*unflatten_arguments(parameters))
        loss.backward()
        if loss.item() < best_loss:
            best_parameters = parameters.detach().clone()
            best_loss = loss.item()
        return loss.detach()

    # A very large trial step can make a Cholesky factorization fail through rounding, which ends the search.
    with suppress(torch.linalg.LinAlgError):
        optimizer.step(evaluate_loss)
    return unflatten_arguments(best_parameters)


def constrain_positive(unconstrained: Tensor, initial: float | Tensor, max_decades: float) -> Tensor:
    """Map `unconstrained` to a positive value that is `initial` at 0, and within a factor 10^`max_decades` of it."""
    max_log_ratio = max_decades * math.log(10)
    return initial * torch.exp(max_log_ratio * torch.tanh(unconstrained / max_log_ratio))
