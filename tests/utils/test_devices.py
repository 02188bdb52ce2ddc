"""Device selection and out-of-memory recovery. The `meta` device stands in for a GPU."""

import pytest
import torch

import vinpaint
from vinpaint import InputError, JobError
from vinpaint.utils import devices
from vinpaint.utils.devices import DeviceExecutor, choose_device

CPU = torch.device("cpu")
META = torch.device("meta")


@pytest.fixture(autouse=True)
def reset_warnings():
    devices._warn_once.cache_clear()


@pytest.fixture
def fake_gpu(monkeypatch):
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda check_available: torch.device("cuda"))
    monkeypatch.setattr(devices, "_probe_device", lambda name: META)


def test_auto_uses_the_cpu_if_the_accelerator_allocates_but_cannot_compute(monkeypatch, caplog):
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda check_available: META)
    assert choose_device("auto") == choose_device("auto") == CPU
    (message,) = caplog.messages
    assert message.startswith("the device 'meta' cannot be used: ") and message.endswith("; using the CPU")


def test_a_fallback_is_reported_only_by_the_job_in_which_it_occurs(working_directory, monkeypatch):
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda check_available: META)
    options = {"boxes": ["4,4,4,4"], "method": "hstvi"}
    for output, device, expected_count in ("auto/", "auto", 1), ("cpu/", "cpu", 0):
        notices = vinpaint.inpaint("clip", output, device=device, **options)["notices"]
        assert sum(notice.endswith("using the CPU") for notice in notices) == expected_count


def test_the_probe_passes_on_a_working_device():
    assert devices._probe_device("cpu") == CPU


def test_an_unusable_explicit_device_is_an_input_error():
    with pytest.raises(InputError, match=r"^the device 'cuda:99' cannot be used: .+$"):
        choose_device("cuda:99")


def test_workers_take_the_gpus_round_robin(monkeypatch):
    monkeypatch.setenv("VINPAINT_WORKER", "5")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr(devices, "_probe_device", torch.device)
    selected = [str(choose_device(name)) for name in ("auto", "cuda", "cuda:0", "cpu")]
    assert selected == ["cuda:1", "cuda:1", "cuda:0", "cpu"]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)"),
    ],
)
def test_out_of_memory_falls_back_to_the_cpu_only_under_auto(fake_gpu, caplog, error):
    def compute_on_cpu_only(device):
        if device != CPU:
            raise error
        return device

    visited_devices = []
    executor = DeviceExecutor("auto", "LPIPS", visited_devices.append)
    assert executor.run(compute_on_cpu_only) == executor.run(compute_on_cpu_only) == CPU
    assert visited_devices == [META, CPU]
    assert caplog.messages == ["the device meta has too little free memory for LPIPS; using the CPU"]
    assert DeviceExecutor("auto", "LPIPS", compute_on_cpu_only).device == CPU
    with pytest.raises(JobError, match=r"too little free memory for LPIPS: .* --device cpu"):
        DeviceExecutor("cuda", "LPIPS").run(compute_on_cpu_only)


def test_other_errors_propagate_without_a_fallback(fake_gpu):
    executor = DeviceExecutor("auto", "LPIPS")
    with pytest.raises(RuntimeError, match="negative dimension"):
        executor.run(lambda device: torch.empty(-1))
    assert executor.device == META


def test_out_of_memory_on_the_cpu_is_a_job_error():
    with pytest.raises(JobError, match="the device cpu has too little free memory for I3D"):
        DeviceExecutor("cpu", "I3D").run(lambda device: torch.empty(2**60, dtype=torch.uint8))
