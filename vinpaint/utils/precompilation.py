"""Compile kernels in helper processes while this process works, because Numba compiles on one thread.

Only a call shows a kernel's argument types, so the helpers take them from a generated list. The list is a hint: a
kernel that it lacks is compiled on first use, and an entry that no longer fits its kernel is skipped.
"""

import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Literal, NoReturn

from numba.core.errors import NumbaError
from numba.core.sigutils import normalize_signature

from vinpaint.utils import jit, kernel_cache
from vinpaint.utils.threads import DEFAULT_THREAD_COUNT

type KernelGroup = Literal["fill", "restore", "high_depth"]

SIGNATURES_PATH = Path(__file__).with_name("kernel_signatures.json")
"""For each `KernelGroup`, its kernels in order of first use, as `module:function (argument types)`."""
_HELPER_SCRIPT = "import sys; from vinpaint.utils.precompilation import run_helper; run_helper(sys.argv[1:])"


def iter_signatures(groups: Sequence[str], *, reverse: bool = False) -> Iterator[tuple[jit.Kernel, tuple]]:
    """Yield each listed kernel of `groups` that exists, with its argument types."""
    entries_by_group = json.loads(SIGNATURES_PATH.read_bytes())
    entries = [entry.split(" ", 1) for group in groups for entry in entries_by_group[group]]
    for name, signature in reversed(entries) if reverse else entries:
        with suppress(ModuleNotFoundError):
            import_module(name.partition(":")[0])
        if name in jit.KERNELS:
            yield jit.KERNELS[name], tuple(normalize_signature(signature)[0])


def precompile_kernels(groups: Sequence[str], *, reverse: bool = False) -> None:
    """Compile the kernels of `groups` that are neither cached nor being compiled by another process."""
    for kernel, signature in iter_signatures(groups, reverse=reverse):
        with suppress(NumbaError, TypeError):  # The kernel's parameters have changed.
            kernel.precompile_signature(signature)


@contextmanager
def compile_in_background(
    groups: Sequence[KernelGroup], helper_count: int = DEFAULT_THREAD_COUNT - 1
) -> Iterator[None]:
    """At the first cache miss, start `helper_count` processes that compile `groups`. They are stopped on exit.

    They begin with the kernels that are used last, while this process compiles those that it reaches.
    """
    has_started = False

    def start_helpers() -> None:
        nonlocal has_started
        if has_started:
            return
        has_started = True
        logging.getLogger("vinpaint").info("compiling kernels for this machine; later runs load them from a cache")
        with suppress(OSError):  # A limit on processes or memory leaves the work to this process.
            for _ in range(helper_count):
                stack.enter_context(_start_helper(groups))

    with ExitStack() as stack:
        jit.CACHE_MISS_CALLBACKS.append(start_helpers)
        try:
            yield
        finally:
            jit.CACHE_MISS_CALLBACKS.remove(start_helpers)


def _start_helper(groups: Sequence[KernelGroup]) -> subprocess.Popen[bytes]:
    """Start a helper. Exiting its context closes its standard input, which stops it, and waits for it."""
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _HELPER_SCRIPT, *groups],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # A signal from the terminal could interrupt a write to the cache.
    )


def run_helper(groups: Sequence[str]) -> NoReturn:
    """Compile `groups`, and exit when that is done or the standard input closes, as it does when the parent dies."""
    # On Windows, loading a DLL queries the standard input, which blocks while another thread is reading from it.
    descriptor = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())

    def exit_on_end_of_input() -> None:
        os.read(descriptor, 1)
        with kernel_cache.WRITE_LOCK:
            os._exit(0)

    threading.Thread(target=exit_on_end_of_input, daemon=True).start()
    precompile_kernels(groups, reverse=True)
    os._exit(0)
