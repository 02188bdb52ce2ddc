"""Print progress bars and messages on stderr. rich and tqdm are imported only when there is something to show."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from vinpaint.config.options import ProgressCallback
from vinpaint.utils.text import escape_unprintable

if TYPE_CHECKING:
    from tqdm import tqdm

UNLIMITED_WIDTH = 10_000
"""A console width at which no table wraps."""

_STYLES_BY_KIND = {
    "error": "bold red",
    "failed": "bold red",
    "stopped": "bold red",
    "note": "bold yellow",
    "found": "bold",
    "check": "bold yellow",
    "wrote": "bold green",
}
_BAR_FORMAT = "{desc:6} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed}, {remaining} left, {rate_noinv_fmt}]"
_UNITS_BY_STAGE = {"train": " steps", "clips": " clips"}
_TERMINAL_REFRESH_SECONDS = 0.2
_LOG_FILE_REFRESH_SECONDS = 10
"""Longer, because a file keeps every update."""


def print_message(kind: str, message: str) -> None:
    """Print `kind: message` without wrapping, so that a path in it can be copied or searched for."""
    from rich.console import Console
    from rich.text import Text

    line = Text.assemble((f"{kind}:", _STYLES_BY_KIND[kind]), " ", escape_unprintable(message))
    Console(stderr=True, soft_wrap=True).print(line)


class _ProgressDisplay(logging.Handler):
    """Shows a progress bar for each stage, and prints log records between its updates."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: tqdm[NoReturn] | None = None
        self._stage = ""

    def update_progress(self, stage: str, done_count: int, total_count: int) -> None:
        if self._bar is None or stage != self._stage:
            from tqdm import tqdm

            tqdm.set_lock(threading.RLock())  # Its default lock, for many processes, starts another interpreter.
            self.close()
            self._stage = stage
            self._bar = tqdm(
                desc=stage,
                total=total_count,
                unit=_UNITS_BY_STAGE.get(stage, " frames"),
                bar_format=_BAR_FORMAT,
                mininterval=_TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else _LOG_FILE_REFRESH_SECONDS,
                smoothing=0,
            )
        self._bar.total = total_count
        self._bar.update(done_count - self._bar.n)

    def emit(self, record: logging.LogRecord) -> None:
        if self._bar is not None:
            self._bar.clear()
        print_message(getattr(record, "kind", "note"), record.getMessage())

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


@contextmanager
def display_progress(quiet: bool) -> Iterator[ProgressCallback | None]:
    """Print the job's log records, and yield its progress callback. With `quiet`, print only warnings and errors."""
    display = _ProgressDisplay()
    logger = logging.getLogger("vinpaint")
    logger.addHandler(display)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        yield None if quiet else display.update_progress
    finally:
        logger.removeHandler(display)
        display.close()
