"""Device selection, and recovery from device out-of-memory errors."""

import logging
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from vinpaint.errors import InputError, JobError, summarize_exception

if TYPE_CHECKING:
    import torch

_OUT_OF_MEMORY_MESSAGE = re.compile(r"out of memory|DefaultCPUAllocator|_ALLOC(ATION)?_FAILED|Invalid buffer size")
"""Only CUDA's caching allocator raises its own class. The CPU, Metal, the driver, cuBLAS and cuDNN raise these."""

FALLBACK_NOTICES: list[str] = []
"""One message for each fallback to the CPU in this process. A job reports those added while it ran."""


def choose_device(name: str) -> torch.device:
    """Return the device `name` after probing it. `auto` is the accelerator if it passes the probe, else the CPU."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"there is no device {name!r}; choose from auto, cpu, cuda, cuda:N and mps")
    import torch

    candidate = _find_candidate(name)
    if candidate == "cpu":
        return torch.device("cpu")
    try:
        return _probe_device(candidate)
    except (RuntimeError, AssertionError) as error:  # A build without CUDA raises AssertionError.
        message = f"the device {candidate!r} cannot be used: {summarize_exception(error)}"
        if name != "auto":
            raise InputError(message) from error
    _report_fallback(f"{message}; using the CPU")
    return torch.device("cpu")


def _find_candidate(name: str) -> str:
    """Resolve `auto`, and assign the GPUs of one machine to its workers round-robin."""
    import torch

    worker_index = os.environ.get("VINPAINT_WORKER", "")
    if name in ("auto", "cuda") and worker_index.isdecimal() and torch.cuda.device_count() > 1:
        return f"cuda:{int(worker_index) % torch.cuda.device_count()}"
    if name == "auto":
        return str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    return name


def _probe_device(name: str) -> torch.device:
    """Run an elementwise kernel, a convolution and a matrix product on the device `name`, and wait for the result.

    An allocation alone succeeds on a GPU whose architecture the torch build has no kernels for.
    """
    import torch

    with warnings.catch_warnings(action="ignore"):  # torch describes an unsupported GPU in several paragraphs.
        image = torch.ones(1, 1, 8, 8, device=name) + 1
        matrix = torch.nn.functional.conv2d(image, image[..., :3, :3].contiguous())[0, 0]
        (matrix @ matrix).sum().item()
    return image.device


def _report_fallback(message: str) -> None:
    FALLBACK_NOTICES.append(message)
    _warn_once(message)


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("vinpaint").warning("%s", message)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is a failed allocation in torch, on any device."""
    import torch

    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and _OUT_OF_MEMORY_MESSAGE.search(str(error)) is not None
    )


class DeviceMemoryError(JobError):
    """A device ran out of memory."""


@contextmanager
def translate_out_of_memory(device: torch.device, task_name: str, advice: str) -> Iterator[None]:
    """Raise `DeviceMemoryError` in place of torch's allocation errors."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise DeviceMemoryError(f"the device {device} has too little free memory for {task_name}: {advice}") from error


class DeviceExecutor:
    """Runs the calls of one model on its device, one at a time.

    If the accelerator that `auto` chose runs out of memory, the model moves to the CPU permanently, with a warning, and
    the call is repeated. Any other device raises `DeviceMemoryError`.

    Args:
        device_name: A `--device` value.
        model_name: The model's name in messages.
        move_model: Moves the model's tensors to a device. It is called immediately, and again on a fallback.
    """

    def __init__(
        self, device_name: str, model_name: str, move_model: Callable[[torch.device], object] = lambda device: None
    ) -> None:
        self.device = choose_device(device_name)
        self._allows_fallback = device_name == "auto"
        self._model_name = model_name
        self._move_model = move_model
        self._lock = _get_device_lock(self.device)
        self.run(move_model)

    def run[T](self, function: Callable[[torch.device], T]) -> T:
        """Return `function(device)`. `function` must move its inputs to `device`, and be safe to repeat."""
        import torch

        with self._lock:
            on_cpu = self.device.type == "cpu"
            advice = "close other programs" if on_cpu else "close other programs that use it, or give --device cpu"
            try:
                with translate_out_of_memory(self.device, self._model_name, advice):
                    return function(self.device)
            except DeviceMemoryError:
                if on_cpu or not self._allows_fallback:
                    raise
            # Outside the handler, the traceback no longer references the failed call's tensors.
            _report_fallback(
                f"the device {self.device} has too little free memory for {self._model_name}; using the CPU"
            )
            self.device = torch.device("cpu")
            self.run(self._move_model)
            torch.cuda.empty_cache()
            return self.run(function)


_ACCELERATOR_LOCKS: dict[torch.device, threading.RLock] = {}


def _get_device_lock(device: torch.device) -> threading.RLock:
    """Return a lock that all models on an accelerator share, because MPS is not thread-safe."""
    lock = threading.RLock()
    return lock if device.type == "cpu" else _ACCELERATOR_LOCKS.setdefault(device, lock)
