"""Serve an editing session on the loopback interface."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn

from vinpaint.errors import InputError
from vinpaint.ui.access import AccessGuard
from vinpaint.ui.app import create_app
from vinpaint.ui.session import EditSession, open_session

_LOOPBACK_ADDRESS = "127.0.0.1"


class EditServer:
    """`listener` already accepts connections, so a browser may be opened before `run` is called."""

    def __init__(self, session: EditSession, listener: socket.socket) -> None:
        self.session = session
        self._listener = listener
        guard = AccessGuard(create_app(session))
        origin = f"http://{_LOOPBACK_ADDRESS}:{listener.getsockname()[1]}"
        self.page_url = origin + guard.page_path
        self.launch_url = origin + guard.launch_path
        config = uvicorn.Config(guard, lifespan="off", ws="none", proxy_headers=False, log_level="warning")
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until a signal arrives or `request_shutdown` is called."""
        self._server.run([self._listener])

    def request_shutdown(self) -> None:
        self._server.should_exit = True


@contextmanager
def open_server(
    clip_path: Path, project_path: Path, port: int, job_keywords: Mapping[str, Any]
) -> Iterator[EditServer]:
    """Bind `port`, or a free one if it is 0, and open the session."""
    try:
        listener = socket.create_server((_LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise InputError(f"--port {port} cannot be used: {os.strerror(error.errno or 0)}") from None
    # asyncio sets this only on its own listeners. Without it, each small response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener, open_session(clip_path, project_path, job_keywords) as session:
        yield EditServer(session, listener)
