"""Decorators that compile hot loops with Numba."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from typing import Any, cast

import numba
import numpy as np
from filelock import Timeout
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from vinpaint.utils.kernel_cache import KernelCache, ReadOnlyKernelCache

# Casts for use in kernels, where numbers of different widths mix more freely than type checkers allow.
f32: Any = np.float32
"""Keeps arithmetic in single precision, which a Python float would widen."""
u64: Any = np.uint64
"""An unsigned index avoids the check for negative indices, which prevents vectorisation."""

LOCK_TIMEOUT_SECONDS = 20.0
"""How long a process waits for another that compiles the same kernel. The other one may be suspended."""
KERNELS: dict[str, Kernel] = {}
"""The kernels of the imported modules, by `module:function`."""
LOADED_SIGNATURES: dict[tuple[str, tuple], None] = {}
"""The name and argument types of each kernel that Python has called, as an ordered set."""
CACHE_MISS_CALLBACKS: list[Callable[[], None]] = []
"""Each is called when a kernel is missing from a writable cache, before it is compiled."""

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE_OPTIONS: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}


class Kernel(CPUDispatcher):
    """A compiled function, of which only one process at a time compiles a signature that the caches lack."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, {}, {"nopython": True, **_OPTIONS})
        self.qualified_name = f"{function.__module__}:{function.__name__}"

    @cached_property
    def writable_cache(self) -> KernelCache | None:
        with suppress(RuntimeError):
            return KernelCache(self.py_func)
        return None

    def compile(self, sig: Any) -> Any:
        if not global_compiler_lock.is_locked():  # This thread holds it while it compiles a calling kernel.
            LOADED_SIGNATURES[self.qualified_name, sig] = None
        with global_compiler_lock, ExitStack() as stack:
            if filled_cache := self._find_cache(sig):
                self._cache = filled_cache
            elif self.writable_cache:
                self._cache = self.writable_cache
                for callback in CACHE_MISS_CALLBACKS.copy():
                    callback()
                with suppress(OSError):  # After a timeout, the kernel is compiled but not saved.
                    stack.enter_context(self.writable_cache.file_lock.acquire(LOCK_TIMEOUT_SECONDS))
            else:
                _warn_cache_unwritable()
            return super().compile(sig)

    def precompile_signature(self, signature: tuple) -> None:
        """Compile `signature` into the cache, unless it is there or another process is compiling this kernel."""
        if self.writable_cache and not self._find_cache(signature):
            with suppress(Timeout), self.writable_cache.file_lock.acquire(blocking=False):
                self.compile(signature)

    def _find_cache(self, signature: tuple) -> KernelCache | None:
        """Return the cache that holds `signature`, if there is one."""
        if self.writable_cache and self.writable_cache.has_signature(signature, self.targetctx):
            return self.writable_cache
        with suppress(OSError, RuntimeError):
            if (read_only_cache := ReadOnlyKernelCache(self.py_func)).has_signature(signature, self.targetctx):
                return read_only_cache
        return None


@cache
def _warn_cache_unwritable() -> None:
    logging.getLogger("vinpaint").warning(
        "no cache directory is writable, so every run compiles its kernels: set NUMBA_CACHE_DIR"
    )


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use, without the interpreter lock or bounds checks, and cache it on disk."""
    dispatcher = Kernel(function)
    KERNELS[dispatcher.qualified_name] = dispatcher
    return cast(F, dispatcher)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` into each kernel that calls it. Python cannot call it."""
    return cast(F, numba.njit(**_INLINE_OPTIONS)(function))
