"""Access control for the review server: the token, the host name and the origin of each request."""

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessControlMiddleware:
    """Requires `token` as the first path segment. A cookie would also be sent to every other port of the host."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        violation = self._find_violation(scope["path"], Headers(scope=scope))
        await (PlainTextResponse(violation, 403) if violation else self.app)(scope, receive, send_with_headers)

    def _find_violation(self, path: str, headers: Headers) -> str | None:
        host = headers.get("host", "")
        if _parse_host_name(host) not in LOOPBACK_NAMES:  # any port is allowed, since SSH may forward another
            return "This page answers only as 127.0.0.1 or localhost."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "Requests from other pages are refused."
        if not secrets.compare_digest(path[1:].partition("/")[0].encode(errors="replace"), self.token.encode()):
            return "Open the whole address that `ittd review` printed. It is a new one at each start."
        return None


def _parse_host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
