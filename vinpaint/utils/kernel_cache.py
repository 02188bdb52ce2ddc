"""Extensions of Numba's disk cache: safe concurrent writes, read-only directories, and faster loading.

They override private parts of `numba.core.caching`, so the dependency is limited to the tested release series.
"""

import threading
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from llvmlite import binding as llvm  # type: ignore[import-untyped]
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator, UserProvidedCacheLocator
from numba.core.runtime import rtsys

WRITE_LOCK = threading.Lock()
"""Held while a kernel is saved. Numba writes the index before the code, so an exit in between may leave stale code."""
_EMPTY_BITCODE = llvm.parse_assembly("").as_bitcode()


class _Serializer(CompileResultCacheImpl):
    def reduce(self, cres: Any) -> tuple:
        """Omit the environments of Numba's own functions. Loading one imports its module, and with it SciPy.

        Only `print`, object mode and a function's Python wrapper read its environment, and kernels use none of those.
        """
        *fields, environments = super().reduce(cres)
        return *fields, tuple(
            environment for environment in environments if not environment.globals["__name__"].startswith("numba.")
        )

    def rebuild(self, target_context: Any, payload: tuple) -> Any:
        """Load the machine code. The bitcode, which takes longer, is parsed only for linking into a new kernel."""
        (name, kind, (object_code, bitcode)), descriptor, *fields = payload
        symbols = {descriptor.llvm_func_name, descriptor.llvm_cpython_wrapper_name}
        target_context.codegen()._engine._defined_symbols |= symbols
        result = super().rebuild(target_context, ((name, kind, (object_code, _EMPTY_BITCODE)), descriptor, *fields))
        result.library._get_module_for_linking = cache(partial(llvm.parse_bitcode, bitcode))
        return result


class KernelCache(FunctionCache):
    """The cache of one function. The constructor raises RuntimeError if no cache directory is writable."""

    _impl_class: Any = _Serializer

    @cached_property
    def file_lock(self) -> FileLock:
        """The lock that saving requires. Without it, two processes may save different signatures to the same file."""
        return FileLock(Path(self.cache_path, f"{self._impl.filename_base}.lock"))

    def has_signature(self, signature: tuple, target_context: Any) -> bool:
        return self._index_key(signature, target_context.codegen()) in self._cache_file._load_index()

    def load_overload(self, sig: tuple, target_context: Any) -> Any:
        """Load without `target_context.refresh()`, which imports all of Numba and is needed only to compile."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: tuple, data: Any) -> None:
        if self.file_lock.is_locked:
            with WRITE_LOCK:
                super().save_overload(sig, data)


class _ReadOnlyLocatorMixin:
    def ensure_cache_path(self) -> None:
        """Accept the directory, even if it is not writable."""


class _ReadOnlyUserProvidedLocator(_ReadOnlyLocatorMixin, UserProvidedCacheLocator):
    pass


class _ReadOnlyInTreeLocator(_ReadOnlyLocatorMixin, InTreeCacheLocator):
    pass


class _ReadOnlySerializer(_Serializer):
    _locator_classes = (_ReadOnlyUserProvidedLocator, _ReadOnlyInTreeLocator)  # type: ignore[assignment]


class ReadOnlyKernelCache(KernelCache):
    """The cache in NUMBA_CACHE_DIR or beside the package, which Numba ignores if it is not writable.

    In a container image it belongs to the user who ran `vinpaint warmup`, or is on a read-only file system.
    """

    _impl_class = _ReadOnlySerializer
