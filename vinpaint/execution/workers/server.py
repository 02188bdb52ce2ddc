"""The main loop of a local worker process."""

import gc
import logging
import os
import pickle
import signal
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import NoReturn

_STDIN_DESCRIPTOR = 0
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


def serve_requests() -> NoReturn:
    """Run the pickled calls from the standard input, and write their pickled results to the standard output.

    When the standard input closes, the current call is interrupted, so that it cleans up, and the process exits.
    """
    replies = os.fdopen(os.dup(_STDOUT_DESCRIPTOR), "wb")
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)  # Text that a library prints must not corrupt the replies.
    # On Windows, loading a DLL queries the standard input, which blocks while another thread is reading from it.
    request_descriptor = os.dup(_STDIN_DESCRIPTOR)
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN_DESCRIPTOR)
    logging.getLogger("vinpaint").addHandler(logging.NullHandler())  # Notices reach the parent in the reports.
    pickled_calls = SimpleQueue[bytes | None]()
    gc.freeze()

    def read_requests() -> None:
        with suppress(EOFError, pickle.UnpicklingError), open(request_descriptor, "rb", closefd=False) as requests:
            while True:
                pickled_calls.put(pickle.load(requests))
        pickled_calls.put(None)
        os.kill(os.getpid(), signal.SIGTERM)

    try:
        signal.signal(signal.SIGTERM, _handle_sigterm)
        Thread(target=read_requests, daemon=True).start()
        while pickled_call := pickled_calls.get():
            pickle.dump(pickle.loads(pickled_call)(), replies)
            replies.flush()
    finally:
        os._exit(128 + signal.SIGTERM)


def _handle_sigterm(*_: object) -> NoReturn:
    """Unwind the main thread, and ignore any further SIGTERM, which would interrupt the cleanup."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit
