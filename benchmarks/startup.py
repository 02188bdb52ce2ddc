"""Time a first job, a warm one, `vinpaint warmup`, and three jobs at once against one.

    python benchmarks/startup.py CLIP [--only cold,warmup,warm,shared]

The first two fill a logo box in one second of CLIP at 432x240. The concurrent jobs fill a larger box in all of CLIP.
Every command runs with cached bytecode, as after `pip install`, and without thread settings. Needs a POSIX system.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from batch import LOGO_BOX, get_child_cpu_seconds, time_commands, write_clips

VINPAINT = [sys.executable, "-m", "vinpaint.cli"]
PARTS = "cold,warmup,warm,shared"
WARM_RUN_COUNT = 7
CONCURRENT_JOB_COUNT = 3
CONCURRENT_BOX = "200,100,120,120"
CONCURRENT_METHODS = "auto", "hstvi"
CLEARED_VARIABLE_PREFIXES = "OMP_", "MKL_", "OPENBLAS_", "OPENCV_", "VINPAINT_", "PYTHONDONTWRITEBYTECODE"
IMPORT_SCRIPT = "import numba, vinpaint.api, vinpaint.cli.app, vinpaint.jobs.warm_up; numba.njit(lambda: 0)()"


def time_concurrent_commands(commands: list[list]) -> tuple[float, float]:
    """Start `commands` together, and return the wall-clock seconds until the last ends, and their CPU seconds."""
    start_seconds = time.perf_counter()
    start_cpu_seconds = get_child_cpu_seconds()
    processes = [subprocess.Popen(command) for command in commands]
    if any(exit_codes := [process.wait() for process in processes]):
        sys.exit(f"the jobs exited with {exit_codes}")
    return time.perf_counter() - start_seconds, get_child_cpu_seconds() - start_cpu_seconds


def print_row(title: str, seconds: float, cpu_seconds: float) -> None:
    print(f"| {title} | {seconds:.2f} | {cpu_seconds:.2f} |", flush=True)


def time_shared_machine(clip: Path, directory: Path) -> None:
    for method in CONCURRENT_METHODS:
        inpaint = [*VINPAINT, "inpaint", clip, "-q", "--overwrite", "--box", CONCURRENT_BOX, "--method", method]
        commands = [[*inpaint, "-o", directory / f"{index}.mp4"] for index in range(CONCURRENT_JOB_COUNT)]
        time_commands([[*commands[0], "--end", "5", "--trim"]])
        single_seconds = time_commands(commands[:1])
        concurrent_seconds = time_concurrent_commands(commands)
        print_row(f"One `{method}` job", *single_seconds)
        ratio = concurrent_seconds[0] / single_seconds[0]
        print_row(f"{CONCURRENT_JOB_COUNT} at once, {ratio:.2f} times one", *concurrent_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--only", default=PARTS, help=f"the parts to run (default: {PARTS})")
    arguments = parser.parse_args()
    parts = arguments.only.split(",")
    for name in [name for name in os.environ if name.startswith(CLEARED_VARIABLE_PREFIXES)]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        os.environ["PYTHONPYCACHEPREFIX"] = str(directory / "bytecode")
        time_commands([[sys.executable, "-c", IMPORT_SCRIPT]])
        (short_clip,) = write_clips(arguments.clip, directory, 1)
        inpaint = [*VINPAINT, "inpaint", short_clip, "-q", "--overwrite", "-o", directory / "out.mp4"]
        inpaint += ["--box", ",".join(map(str, LOGO_BOX))]
        print("| Command | Seconds | CPU seconds |\n|---|---|---|")
        cold_runs = {"cold": ("A first `inpaint`", inpaint), "warmup": ("`vinpaint warmup`", [*VINPAINT, "warmup"])}
        for part, (title, command) in cold_runs.items():
            if part in parts:
                os.environ["NUMBA_CACHE_DIR"] = str(directory / part)
                print_row(title, *time_commands([command]))
        if "warm" in parts:
            time_commands([inpaint])
            timings = [time_commands([inpaint]) for _ in range(WARM_RUN_COUNT)]
            print_row(
                f"A later `inpaint`, median of {WARM_RUN_COUNT}", *map(statistics.median, zip(*timings, strict=True))
            )
        if "shared" in parts:
            time_shared_machine(arguments.clip, directory)


if __name__ == "__main__":
    main()
