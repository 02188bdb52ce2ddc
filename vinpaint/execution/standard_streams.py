"""`-` as the clip or as the output: the standard input and output are spooled through files in the work directory.

A job reads its clip more than once, and its output is final only when it has succeeded, so neither can be streamed.
"""

import os
import select
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np

from vinpaint.config.declarations import Role, list_option_specs
from vinpaint.config.options import AnyJobOptions, ProgressCallback, validate_options
from vinpaint.config.values import STANDARD_STREAM, is_directory_output, parse_path, resolve_work_parent
from vinpaint.errors import InputError, JobError, VinpaintError
from vinpaint.execution.executor import JobExecutor
from vinpaint.execution.outputs import Output, validate_outputs
from vinpaint.execution.scratch import create_work_directory
from vinpaint.jobs.report import Report

_OUTPUT_FORMATS = ("mkv", "nut", "y4m", "webm", "ts")
"""The containers that a program can read without seeking. The first is the default."""
_FORMATS_BY_SIGNATURE = {b"YUV4MPEG2": "y4m", b"nut/multimedia": "nut"}
_SIGNATURE_BYTES = 16
_STREAM_LABELS = {"clip": "the standard input", "output": "the standard output"}
_CLOSED_OUTPUT_MESSAGE = "the program that reads the standard output has closed it"


def list_streamed_options(options: AnyJobOptions) -> list[str]:
    """Return those of "clip" and "output" whose value is `-`."""
    return [
        name for name in _STREAM_LABELS if isinstance(value := getattr(options, name), str) and value == STANDARD_STREAM
    ]


def run_streamed_job(options: AnyJobOptions) -> Report | np.ndarray:
    """Run a job whose clip or output is `-`. The standard output receives nothing unless the job succeeds."""
    streamed_names = list_streamed_options(options)
    output_format = None
    if "output" in streamed_names:
        output_format = _parse_output_format(options.format)
        descriptor = _get_descriptor(sys.stdout, "--output -", _STREAM_LABELS["output"])
        options = replace(options, format=None, progress=_watch_reader(descriptor, options.progress))
    _validate_before_spooling(options, streamed_names)
    with create_work_directory(resolve_work_parent(options.work_dir)) as directory:
        input_path = directory / "input"
        output_path = directory / "output"
        if "clip" in streamed_names:
            with (
                open(_get_descriptor(sys.stdin, "CLIP -", _STREAM_LABELS["clip"]), "rb", closefd=False) as stream,
                input_path.open("wb") as file,
            ):
                shutil.copyfileobj(stream, file)
            options = replace(options, clip=input_path)
        if "output" in streamed_names:
            output_path = output_path.with_suffix(f".{output_format or _detect_format(input_path)}")
            options = replace(options, output=output_path)
        try:
            result = JobExecutor(options, streamed_names=streamed_names).run()
        except VinpaintError as error:
            message = str(error).replace(str(input_path), _STREAM_LABELS["clip"])
            error.args = (message.replace(str(output_path), _STREAM_LABELS["output"]),)
            raise
        if output_path.exists():  # It does not after --detect-only or --preview.
            input_path.unlink(missing_ok=True)
            _copy_to_descriptor(output_path, descriptor)
        return result


def _parse_output_format(format_name: str | None) -> str | None:
    name = None if format_name is None else format_name.lower().removeprefix(".")
    if name is not None and name not in _OUTPUT_FORMATS:
        raise InputError(f"--format {format_name}: for --output -, expected one of {', '.join(_OUTPUT_FORMATS)}")
    return name


def _detect_format(input_path: Path) -> str:
    """Return the format of the spooled input if it is Y4M or NUT, and otherwise the default."""
    if not input_path.exists():
        return _OUTPUT_FORMATS[0]
    with input_path.open("rb") as file:
        header = file.read(_SIGNATURE_BYTES)
    names = (name for signature, name in _FORMATS_BY_SIGNATURE.items() if header.startswith(signature))
    return next(names, _OUTPUT_FORMATS[0])


def _get_descriptor(stream: TextIO | None, option: str, label: str) -> int:
    """Return the file descriptor of `stream`. Raise `InputError` if it has none or is a terminal."""
    try:
        descriptor = -1 if stream is None else stream.fileno()
        os.fstat(descriptor)
    except OSError, ValueError:
        raise InputError(f"{option}: {label} is closed, or is not a file or a pipe") from None
    if os.isatty(descriptor):
        raise InputError(f"{option}: {label} is a terminal; connect it to a pipe or a file")
    return descriptor


def _validate_before_spooling(options: AnyJobOptions, streamed_names: list[str]) -> None:
    """Raise the errors that do not depend on the clip, because the standard input can be read only once."""
    if options.dry_run:
        raise InputError("--dry-run needs paths, not -")
    validate_options(options)
    outputs = [
        Output(spec.label, parse_path(spec.label, value))
        for spec in list_option_specs(type(options), Role.OUTPUT)
        if spec.name not in streamed_names
        and (value := getattr(options, spec.name)) is not None
        and not is_directory_output(value)
    ]
    validate_outputs(outputs, [], options.overwrite)


def _watch_reader(descriptor: int, progress: ProgressCallback | None) -> ProgressCallback | None:
    """Return a progress callback that also stops the job once the pipe `descriptor` has no reader."""
    if sys.platform != "linux":  # Other systems do not report that to the writer without a write.
        return progress
    poller = select.poll()
    poller.register(descriptor, select.POLLERR)

    def report_progress(stage: str, done_count: int, total_count: int) -> None:
        if poller.poll(0):
            raise JobError(_CLOSED_OUTPUT_MESSAGE)
        if progress:
            progress(stage, done_count, total_count)

    return report_progress


def _copy_to_descriptor(path: Path, descriptor: int) -> None:
    try:
        with path.open("rb") as file, open(descriptor, "wb", closefd=False) as stream:
            shutil.copyfileobj(file, stream)
    except BrokenPipeError:
        raise JobError(_CLOSED_OUTPUT_MESSAGE) from None
    except OSError as error:
        raise JobError(f"cannot write {_STREAM_LABELS['output']}: {error.strerror}") from None
