"""Time every subcommand and method, through the command line and the API, beside its floor or peer.

    python benchmarks/everything.py CLIP [--only REGEX] [--all] [--cpu]

CLIP is scaled to each size, and played back and forth to each length. By default each job runs a few cases that between
them cover every size, length and hole; --all runs every combination, which takes hours. Needs ffmpeg on PATH.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import vinpaint

SIZES = {"240p": (432, 240), "1080p": (1920, 1080), "4K": (3840, 2160)}
LENGTHS = {"short": 12, "long": 120}
ENCODER_OPTIONS = {"codec": "libx264", "crf": 18, "preset": "veryfast"}
X264_ARGUMENTS = ["-c:v", "libx264", "-crf", "18", "-preset", "veryfast"]
FFMPEG = ["ffmpeg", "-v", "error", "-y"]
EXTENDED_CASES = "240p short small, 240p long large, 1080p short large, 1080p long small, 4K short small"
BASIC_CASES = "240p long large, 1080p short large, 4K short small"
LOST_HALF_CASES = BASIC_CASES.replace("large", "half").replace("small", "half")
"""d2gplvm refuses a hole whose content no frame shows, such as a person who stays visible between the masks."""


class Case(NamedTuple):
    source: Path
    directory: Path
    size: str
    length: str
    hole: str

    def get_box(self, frame_index: int = 0) -> tuple[int, ...]:
        """Return (x, y, width, height): a static 1.5 % of the frame, a moving 12 %, or its lower half."""
        fractions = {
            "small": (0.82, 0.05, 0.15, 0.1),
            "large": (0.38 + 0.3 * np.sin(frame_index / 30), 0.3, 0.24, 0.5),
            "half": (0, 0.5, 1, 0.5),
        }[self.hole]
        return tuple(int(fraction * side) for fraction, side in zip(fractions, 2 * SIZES[self.size], strict=True))

    @cache  # noqa: B019 (cases last as long as the program)
    def create_clip(self) -> Path:
        """Encode the source at the case's size and length with a logo overlay, and return its path."""
        path = self.directory / f"{self.size}-{self.length}.mp4"
        (width, height) = SIZES[self.size]
        logo = np.zeros((height // 10, width // 7, 4), np.uint8)
        cv2.putText(logo, "TV 7", (2, height // 12), cv2.FONT_HERSHEY_DUPLEX, height / 400, (255,) * 4, height // 120)
        cv2.imwrite(str(self.directory / "logo.png"), logo)
        graph = "[0]trim=end_frame=40,split[a][b];[b]reverse[r];[a][r]concat,loop=-1:80,setpts=N/24/TB,"
        graph += f"scale={width}:{height}[v];[v][1]overlay=0.82*W:0.05*H"
        command_line = [
            "-i",
            self.source,
            "-i",
            self.directory / "logo.png",
            "-filter_complex",
            graph,
            "-an",
            "-r",
            "24",
        ]
        subprocess.run(
            [*FFMPEG, *command_line, "-frames:v", str(LENGTHS[self.length]), *X264_ARGUMENTS, path], check=True
        )
        return path

    @cache  # noqa: B019
    def create_masks(self, interval: int = 1) -> Path:
        """Write masks with the box on every `interval`th frame, and return their directory."""
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        for frame_index in range(LENGTHS[self.length]):
            mask = np.zeros(SIZES[self.size][::-1], np.uint8)
            (x, y, width, height) = self.get_box(frame_index)
            mask[y : y + height, x : x + width] = 255 * (frame_index % interval == interval // 2)
            cv2.imwrite(str(directory / f"{frame_index:05}.png"), mask)
        return directory


class Job(NamedTuple):
    command: str
    options: Callable[[Case], dict[str, object]]
    cases: str
    peer: str = "delogo"


def create_fill_options(method: str, interval: int = 1) -> Callable[[Case], dict[str, object]]:
    return lambda case: {"mask": case.create_masks(interval), "method": method}


def create_tracking_options(segmenter: str) -> Callable[[Case], dict[str, object]]:
    return lambda case: {"boxes": ",".join(map(str, case.get_box())), "segmenter": segmenter, "allow_missing": True}


JOBS = {
    "inpaint auto": Job("inpaint", create_fill_options("auto"), EXTENDED_CASES + ", 1080p long large, 4K long small"),
    "inpaint auto, every third frame": Job("inpaint", create_fill_options("auto", 3), BASIC_CASES),
    "inpaint sltpvi": Job("inpaint", create_fill_options("sltpvi"), EXTENDED_CASES),
    "inpaint dgdvi": Job("inpaint", create_fill_options("dgdvi"), BASIC_CASES),
    "inpaint hstvi": Job("inpaint", create_fill_options("hstvi"), BASIC_CASES),
    "inpaint d2gplvm, every third frame": Job("inpaint", create_fill_options("d2gplvm", 3), LOST_HALF_CASES, "tmedian"),
    "remove-object --box, sam": Job(
        "remove-object", create_tracking_options("sam"), "240p short large, 1080p short large"
    ),
    "remove-object --box, grabcut": Job("remove-object", create_tracking_options("grabcut"), BASIC_CASES),
    "remove-object --moving": Job("remove-object", lambda _: {"moving": True, "allow_missing": True}, BASIC_CASES),
    "remove-object --logo --subtitles": Job(
        "remove-object", lambda _: {"logo": True, "subtitles": True, "allow_missing": True}, EXTENDED_CASES
    ),
    "restore": Job("restore", lambda _: {}, EXTENDED_CASES, "tmedian"),
    "eval": Job("eval", lambda case: {"reference": case.create_clip()}, EXTENDED_CASES, "psnr, ssim"),
    "train, 10 steps": Job(
        "train",
        lambda case: {"validate": case.create_clip(), "steps": 10, "pool": 2, "validation_scenes": 1},
        "240p long small, 1080p long small",
        "decoding",
    ),
}


def create_calls(job: Job, case: Case) -> list[Callable[[], object]]:
    """Return three callables that run `job` on `case`: the command line, the API function and the FFmpeg peer."""
    clip = case.create_clip()
    options = job.options(case)
    output_path = case.directory / ("out.safetensors" if job.command == "train" else "out.mp4")
    arguments = ["hstvi", clip] if job.command == "train" else [clip]
    if job.command != "eval":
        options |= {"output": output_path, "overwrite": True} | (ENCODER_OPTIONS if job.command != "train" else {})
    command_line = [sys.executable, "-m", "vinpaint.cli", job.command, *arguments, "--quiet"]
    for name, value in options.items():
        command_line += [
            "--" + name.replace("_", "-").replace("boxes", "box"),
            *([] if value is True else [str(value)]),
        ]
    function = getattr(vinpaint, {"eval": "evaluate"}.get(job.command, job.command.replace("-", "_")))
    peer_arguments = {
        "delogo": ["-vf", "delogo={}:{}:{}:{}".format(*case.get_box()), *X264_ARGUMENTS, case.directory / "peer.mp4"],
        "tmedian": ["-vf", "tmedian=radius=1", *X264_ARGUMENTS, case.directory / "peer.mp4"],
        "psnr, ssim": ["-i", clip, "-lavfi", "[0][1]psnr;[0][1]ssim", "-f", "null", "-"],
        "decoding": ["-f", "null", "-"],
    }[job.peer]
    return [
        lambda: subprocess.run(command_line, check=True, capture_output=True),
        lambda: function(*arguments, **options),
        lambda: subprocess.run([*FFMPEG, "-i", clip, *peer_arguments], check=True),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--only", default="", help="rows such as 'inpaint auto 4K short small' that match this")
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--cpu", action="store_true", help="count processor time, for a machine that is shared")
    arguments = parser.parse_args()
    clock = (lambda: sum(os.times()[:4])) if arguments.cpu else time.perf_counter
    vinpaint.inpaint(np.random.default_rng(0).random((4, 64, 64, 3)), boxes=(9, 9, 9, 9), method="hstvi")  # Start-up.
    print("| job | case | command, s | function, s | peer | peer, s | command over peer |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as directory:
        for name, job in JOBS.items():
            default_cases = [labels.split() for labels in job.cases.split(",")]
            all_cases = product(SIZES, LENGTHS, sorted({hole for _, _, hole in default_cases}))
            for case_labels in all_cases if arguments.all else default_cases:
                if re.search(arguments.only, " ".join([name, *case_labels])):
                    seconds = []
                    for call in create_calls(job, Case(arguments.clip, Path(directory), *case_labels)):
                        start = clock()
                        call()
                        seconds.append(clock() - start)
                    command_seconds, function_seconds, peer_seconds = seconds
                    ratio = command_seconds / peer_seconds
                    cells = f"{command_seconds:.1f} | {function_seconds:.1f} | {job.peer} | {peer_seconds:.1f}"
                    print(f"| {name} | {', '.join(case_labels)} | {cells} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    main()
