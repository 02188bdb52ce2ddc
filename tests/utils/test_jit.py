"""The disk cache of kernels, and its filling by helper processes."""

import json
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numba
import pytest
from filelock import FileLock
from numba.core.caching import InTreeCacheLocator, UserProvidedCacheLocator, UserWideCacheLocator

from vinpaint.utils import jit, precompilation

SOURCE = """
from vinpaint.utils.jit import kernel

@kernel
def double(value):
    return 2 * value

@kernel
def negate(value):
    return -value

@kernel
def quadruple(value):
    return double(double(value))
"""
SIGNATURE = (numba.int64,)


@pytest.fixture
def load_kernels(tmp_path, monkeypatch):
    """Return a function that creates the kernels of `SOURCE` as a new process would, with an empty cache at first."""
    (tmp_path / "sample_kernels.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(jit, "KERNELS", {})
    jit._warn_cache_unwritable.cache_clear()
    yield lambda: runpy.run_module("sample_kernels")
    sys.modules.pop("sample_kernels", None)  # Loading a cached kernel imports its module.


def make_caches_unwritable(monkeypatch):
    """File modes do not restrict root, so this patches Numba's test of a directory."""

    def raise_permission_error(_):
        raise PermissionError

    for locator in (UserProvidedCacheLocator, InTreeCacheLocator, UserWideCacheLocator):
        monkeypatch.setattr(locator, "ensure_cache_path", raise_permission_error)


def test_read_only_cache_is_loaded_and_a_miss_is_reported(load_kernels, monkeypatch, caplog):
    assert load_kernels()["double"](2) == 4
    make_caches_unwritable(monkeypatch)
    kernels = load_kernels()
    assert kernels["double"](3) == 6
    assert kernels["double"].stats.cache_hits[SIGNATURE] == 1
    assert not caplog.messages
    assert kernels["negate"](3) == -3
    assert "set NUMBA_CACHE_DIR" in caplog.text


def test_cached_kernel_is_linked_into_a_new_kernel_that_another_process_loads(load_kernels):
    load_kernels()["double"](1)
    kernels = load_kernels()
    assert kernels["quadruple"](3) == 12
    assert kernels["double"].stats.cache_hits[SIGNATURE] == 1
    script = "from sample_kernels import quadruple; print(quadruple(5), len(quadruple.stats.cache_hits))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).split() == [b"20", b"1"]


def test_suspended_lock_holder_delays_a_kernel_only_until_the_timeout(load_kernels, monkeypatch):
    monkeypatch.setattr(jit, "LOCK_TIMEOUT_SECONDS", 0.05)
    double = load_kernels()["double"]
    with FileLock(double.writable_cache.file_lock.lock_file):
        double.precompile_signature(SIGNATURE)
        assert not double.signatures
        assert double(2) == 4
    assert not double.writable_cache.has_signature(SIGNATURE, double.targetctx)


def test_first_miss_starts_a_helper_that_compiles_the_listed_kernels(load_kernels, tmp_path, monkeypatch):
    entries = ["negate (int64,)", "negate (int64, int64)", "renamed (int64,)"]
    signatures_path = tmp_path / "signatures.json"
    signatures_path.write_text(json.dumps({"fill": [f"sample_kernels:{entry}" for entry in entries]}))
    setup = f"import pathlib, {precompilation.__name__} as module; module.SIGNATURES_PATH = pathlib.Path("
    script = f"{setup}{str(signatures_path)!r}); {precompilation._HELPER_SCRIPT}"
    monkeypatch.setattr(precompilation, "_HELPER_SCRIPT", script)
    kernels = load_kernels()
    negate = kernels["negate"]
    with precompilation.compile_in_background(["fill"], helper_count=1):
        kernels["double"](1)
        deadline = time.monotonic() + 60
        while not list(Path(negate.writable_cache.cache_path).glob("*negate*.nbc")) and time.monotonic() < deadline:
            time.sleep(0.05)
    assert negate(1) == -1
    assert negate.stats.cache_hits[SIGNATURE] == 1


def test_warmup_fails_without_a_writable_cache_directory(tmp_path):
    """Numba may only use NUMBA_CACHE_DIR, which is below a file, so that even root cannot create it."""
    (tmp_path / "file").touch()
    environment = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    command = [sys.executable, "-m", "vinpaint.cli", "warmup"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "error: no cache directory is writable: set NUMBA_CACHE_DIR\n")
