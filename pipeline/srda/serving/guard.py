"""Decide whether a request may come in, before its body is read."""

import hmac
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from srda.serving.errors import error_response, overloaded
from srda.serving.patience import paced
from srda.serving.static import PAGE
from srda_producers.pictures import MAX_BYTES

MAX_BODY_BYTES = MAX_BYTES + 2**20
MAX_HELD_BYTES = 4 * MAX_BYTES  # over all requests
MAX_POSTS = 256  # whose bodies have arrived, so that stalled uploads keep nobody out
OPEN = {*PAGE, "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


class Guard:
    def __init__(
        self, app: ASGIApp, token: str | None, observe: Callable[[str, int, float], None]
    ) -> None:
        self._app, self._observe = app, observe
        self._credential = f"Bearer {token}".encode() if token else None
        self._posts = self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status, size, post = time.perf_counter(), 500, 0, scope["method"] == "POST"
        receive, arrived = paced(receive), False

        async def counted() -> Message:
            nonlocal size, arrived
            message = await receive()
            size += len(message.get("body", b""))
            self._held += len(message.get("body", b""))
            if post and not arrived and not message.get("more_body"):
                arrived = True
                self._posts += 1
            if problem := self._too_much(size):
                raise problem
            return message

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
            await send(message)

        try:
            app = self._app
            if problem := self._refusal(scope, post):
                app = error_response(scope["path"], problem)
            await app(scope, counted, stamped)
        finally:
            self._posts -= arrived
            self._held -= size
            self._observe(
                getattr(scope.get("route"), "path", ""), status, time.perf_counter() - start
            )

    def _refusal(self, scope: Scope, post: bool) -> HTTPException | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if self._credential:
            # A foreign page has no token, and a browser adds none by itself.
            given = headers.get("authorization", "").encode("latin-1")
            if scope["path"] not in OPEN and not hmac.compare_digest(given, self._credential):
                return HTTPException(
                    401, "send the token: Authorization: Bearer …", {"WWW-Authenticate": "Bearer"}
                )
        elif _hostname(host) not in (*_LOOPBACK, scope["server"][0]):  # DNS rebinding
            return HTTPException(403, "without a token, only localhost is served")
        elif origin not in (None, f"http://{host}") or (
            scope["path"] != "/" and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        ):
            return HTTPException(403, "requests from other web pages are refused")
        length = headers.get("content-length", "")
        return self._too_much(int(length) if length.isdecimal() else 0) if post else None

    def _too_much(self, size: int) -> HTTPException | None:
        if size > MAX_BODY_BYTES:
            return HTTPException(413, f"the body is past the limit of {MAX_BYTES >> 20} MiB")
        if self._posts > MAX_POSTS or self._held > MAX_HELD_BYTES:
            return overloaded()
        return None


def _hostname(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
