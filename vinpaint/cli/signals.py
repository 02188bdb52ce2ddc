"""Turn SIGINT, SIGTERM and SIGHUP into an exception, so that the job unwinds and deletes its temporary files."""

import os
import signal
import sys
import time
from types import FrameType

SIGNAL_EXIT_CODE_BASE = 128
"""By shell convention, a process that a signal stops exits with this plus the signal's number."""
_DUPLICATE_SIGNAL_SECONDS = 1.0
"""Tools such as `timeout` send one signal twice: to the process and to its group."""


class StopRequested(BaseException):
    """Raised in the main thread. It is not a KeyboardInterrupt, which typer would turn into a silent exit."""


class StopSignalHandler:
    """Installs itself. The first signal raises `StopRequested`, and a later one ends the process at once."""

    def __init__(self) -> None:
        self.received_signal: signal.Signals | None = None
        self._received_time = 0.0
        signal.signal(signal.SIGINT, self._handle_signal)
        signal.signal(signal.SIGTERM, self._handle_signal)
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Ignored under nohup.
            signal.signal(signal.SIGHUP, self._handle_signal)

    def _handle_signal(self, signal_number: int, _frame: FrameType | None) -> None:
        if self.received_signal is None:
            self._received_time = time.monotonic()
            self.received_signal = signal.Signals(signal_number)
            raise StopRequested
        if time.monotonic() - self._received_time > _DUPLICATE_SIGNAL_SECONDS:
            os._exit(SIGNAL_EXIT_CODE_BASE + signal_number)
