"""Call `inpaint`, `remove_object` or `restore` with a command's arguments, and print the result."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from vinpaint.cli.terminal import display_progress, print_message
from vinpaint.config.options import RESULT_OUTPUT_NAMES
from vinpaint.config.values import is_manifest
from vinpaint.errors import InputError, JobError

if TYPE_CHECKING:
    from vinpaint.execution.batch import Summary
    from vinpaint.jobs.report import Report

_MAX_LISTED_FRAMES = 5


def run_job_command(job_function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Call `job_function` with the `arguments` that were given, which must include an output."""
    keywords = {name: value for name, value in arguments.items() if value is not None}
    quiet = keywords.pop("quiet")
    output_names = _list_main_outputs(keywords)
    output_paths = [keywords[name] for name in output_names if name in keywords]
    if not output_paths and not is_manifest(keywords["clip"]):
        flags = [f"--{name.replace('_', '-')}" for name in output_names]
        raise InputError(f"give an output with {' or '.join(flags)}")
    with display_progress(quiet) as progress:
        result = job_function(progress=progress, **keywords)
    if "clips" in result:
        _print_batch_summary(result, quiet)
    elif not quiet:
        _print_report(result, output_paths)


def _list_main_outputs(keywords: Mapping[str, Any]) -> list[str]:
    """Return the names of the output options of which the job needs at least one."""
    if keywords.get("preview"):
        return ["preview"]
    return ["save_mask", "report", "review"] if keywords.get("detect_only") else list(RESULT_OUTPUT_NAMES)


def _print_batch_summary(summary: Summary, quiet: bool) -> None:
    """Print the table and the totals, and raise `JobError` if a clip has failed."""
    if summary["dry_run"] or not quiet:
        from vinpaint.cli.batch_table import print_batch_table

        print_batch_table(summary)
    status_counts = Counter(clip["status"] for clip in summary["clips"])
    totals = ", ".join(f"{count} {status}" for status, count in sorted(status_counts.items()))
    if summary["dry_run"]:
        print_message("note", f"dry run, so nothing was written: {totals}")
    elif summary["failed"]:
        raise JobError(f"{totals}; the summary is {summary['path']}")
    elif not quiet:
        print_message("wrote", f"{summary['path']} ({totals})")


def _print_report(report: Report, output_paths: Sequence[str]) -> None:
    if "warnings" in report:
        for warning in report["warnings"]:
            print_message("check", warning["message"])
    elif frame_indices := report["least_certain"][:_MAX_LISTED_FRAMES]:
        noun = "frames" if len(frame_indices) > 1 else "frame"
        print_message("check", f"the fill is least certain on {noun} {', '.join(map(str, frame_indices))}")
    message = " and ".join(output_paths)
    if "defects" in report:
        counts = ", ".join(f"{kind} {count}" for kind, count in report["defects"].items())
        message += f" ({counts or 'no damage found'})"
    if "reused_frames" in report:
        message += f" ({report['reused_frames']} frames reused from --cache-dir)"
    print_message("wrote", message)
