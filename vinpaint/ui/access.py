"""Admit only the user's own page: a loopback Host, the same Origin, and a secret token as the first path segment."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.status import HTTP_403_FORBIDDEN
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_TOKEN_BYTES = 24
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
"""Any port is accepted, because an SSH tunnel may use another one."""
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessGuard:
    """An ASGI application that serves `app` under `page_path`.

    `launch_path` redirects there once. It is for the browser's command line, which other users of the machine can read.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self.page_path = f"/{secrets.token_urlsafe(_TOKEN_BYTES)}/"
        self.launch_path = f"/{secrets.token_urlsafe(_TOKEN_BYTES)}"
        self._is_launched = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        handler = self._intercept_request(scope) or self._app
        await handler({**scope, "root_path": self.page_path.rstrip("/")}, receive, send_with_headers)

    def _intercept_request(self, scope: Scope) -> Response | None:
        """Return the response to a request that must not reach `app`."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not _LOOPBACK_HOST.fullmatch(host):
            return PlainTextResponse("The Host header must be 127.0.0.1 or localhost.", HTTP_403_FORBIDDEN)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("The Origin header names another site.", HTTP_403_FORBIDDEN)
        path = scope["path"].encode()
        if secrets.compare_digest(path[: len(self.page_path)], self.page_path.encode()):
            return None
        if not self._is_launched and secrets.compare_digest(path, self.launch_path.encode()):
            self._is_launched = True
            return RedirectResponse(self.page_path)
        return PlainTextResponse("The token is wrong. Open the URL that `vinpaint edit` printed.", HTTP_403_FORBIDDEN)
