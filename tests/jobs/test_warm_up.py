import json
import subprocess
import sys

from vinpaint.utils.precompilation import SIGNATURES_PATH

MIN_LISTED_FRACTION = 0.8
WARMUP_SCRIPT = """
import atexit, json
from vinpaint.cli import main
from vinpaint.utils.jit import KERNELS, LOADED_SIGNATURES

@atexit.register
def print_kernels():
    callees = {name for kernel in KERNELS.values() for name in kernel.py_func.__code__.co_names}
    outermost = [name for name, kernel in KERNELS.items() if kernel.__name__ not in callees]
    print(json.dumps([outermost, [f"{name} {signature!r}" for name, signature in LOADED_SIGNATURES]]))

main()
"""


def test_warmup_reaches_every_kernel_and_mostly_the_listed_signatures():
    """A list that has drifted leaves the first job's compilation to one core."""
    result = subprocess.run([sys.executable, "-c", WARMUP_SCRIPT, "warmup"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    outermost_names, loaded = map(set, json.loads(result.stdout))
    assert not outermost_names - {entry.split()[0] for entry in loaded}, "extend the sample jobs in jobs/warm_up.py"
    listed = {entry for entries in json.loads(SIGNATURES_PATH.read_bytes()).values() for entry in entries}
    assert len(loaded & listed) >= MIN_LISTED_FRACTION * len(loaded | listed), "run: python -m vinpaint.jobs.warm_up"


def test_inpaint_imports_no_detector_and_no_network_library(working_directory):
    script = "import sys, vinpaint; vinpaint.inpaint('clip', 'out/', mask='masks'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "vinpaint.pipeline" in modules
    assert not {"torch", "vinpaint.restoration", "vinpaint.detection.tracking"}.intersection(modules)
