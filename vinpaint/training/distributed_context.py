"""The process group that torchrun starts, and this process's rank and device in it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed

from vinpaint.utils.devices import choose_device


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Only the main process writes outputs and messages."""
        return self.rank == 0

    def average_values(self, *values: float) -> list[float]:
        """Return the mean of each of `values` over all processes. Every process must make this call."""
        if self.world_size == 1:
            return list(values)
        return average_over_processes(torch.tensor(values, dtype=torch.float64)).tolist()

    def wait_for_all_processes(self) -> None:
        self.average_values(0)


def average_over_processes(values: torch.Tensor) -> torch.Tensor:
    """Return the mean of `values` over all processes, on the device of `values`."""
    buffer = values.to("cuda" if distributed.get_backend() == distributed.Backend.NCCL else "cpu")
    buffer = buffer / distributed.get_world_size()
    distributed.all_reduce(buffer)
    return buffer.to(values.device)


@contextmanager
def join_process_group(device_name: str) -> Iterator[DistributedContext]:
    """Join torchrun's process group for the duration of the block. Outside torchrun, yield a context of size 1."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(choose_device(device_name))
        return
    # An explicit index disables the CPU fallback, which would leave the other processes blocked in NCCL.
    if device_name.partition(":")[0] in ("auto", "cuda") and torch.cuda.is_available():
        device_name = f"cuda:{os.environ['LOCAL_RANK']}"
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo")
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
