"""The routes, their limits and their OpenAPI schema."""

import asyncio
import contextlib
import json
import math
import secrets
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from importlib import resources
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

import bert_tf
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.serving.batcher import QueueFullError
from bert_tf.serving.service import Service

_log = get_logger(__name__)

_SECONDS_FOR_HEADERS, _SECONDS_FOR_A_BODY = 10, 30
_MOST_HEADER_BYTES = 65_536
# All requests together may hold so many bodies of the largest size. A small one always has room.
_LARGEST_BODIES = 16
_SMALL_BODY_BYTES = 65_536
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'"
)
_STATUSES: dict[int | str, dict[str, Any]] = {
    401: {"description": "The API key is missing or wrong."},
    408: {"description": "The body did not arrive in time."},
    413: {"description": "The body is too large."},
    422: {"description": "A record is bad, or the request is too much work."},
    503: {"description": "The server is full, or is stopping. Try again soon."},
}


class _Bodies:
    """Reads requests' bodies, and bounds the memory of those that are arriving or waiting."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._held_bytes = most_bytes, 0

    @contextlib.asynccontextmanager
    async def holding(self, request: Request) -> AsyncIterator[bytearray]:
        self._check_size(int(request.headers.get("Content-Length", 0)))
        body = bytearray()
        try:
            await self._read_into(body, request)
            yield body
        finally:
            self._held_bytes -= len(body)
            body.clear()  # A refusal's traceback would keep it until the next garbage collection.

    async def _read_into(self, body: bytearray, request: Request) -> None:
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                async for part in request.stream():
                    body += part
                    self._held_bytes += len(part)
                    self._check_size(len(body))
        except (TimeoutError, ClientDisconnect):
            message = f"The body did not arrive in {_SECONDS_FOR_A_BODY} s."
            raise HTTPException(408, message, {"Connection": "close"}) from None

    def _check_size(self, size: int) -> None:
        if size > self._most_bytes:
            message = f"The body has over {self._most_bytes:,} bytes. Send it in parts."
            raise HTTPException(413, message)
        if size > _SMALL_BODY_BYTES and self._held_bytes > _LARGEST_BODIES * self._most_bytes:
            raise QueueFullError


def make_app(service: Service, key: str | None) -> FastAPI:
    """Returns the routes. With a `key`, those that predict ask for it."""
    # FastAPI's own pages of documentation load their scripts from the network.
    app = FastAPI(title="bert-tf", version=bert_tf.__version__, docs_url=None, redoc_url=None)
    page = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    bodies = _Bodies(service.options.max_body_bytes)

    def endpoint_for(handle: Callable[[Any, int], Awaitable[Any]]) -> Callable[[Request], Any]:
        async def answer(request: Request) -> Response:
            try:
                _check_key(request, key)
                async with bodies.holding(request) as body:
                    answering = handle(_parse(body), len(body))
                    return _as_json(await _while_connected(request, answering))
            except (Exception, asyncio.CancelledError) as error:
                refusal = _refusal_for(error)
                # FastAPI's clients read `detail`, and OpenAI's read `error`.
                content = {"detail": refusal.detail, "error": {"message": refusal.detail}}
                return _as_json(content, refusal.status_code, refusal.headers)

        return answer

    @app.get("/", response_class=HTMLResponse, include_in_schema=False)
    async def show_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/health", responses={503: {"description": "The server is overloaded."}})
    async def health() -> Response:
        """Says whether a small request would be answered soon, and which fields a record needs."""
        health = {**service.health(), "needs_key": bool(key)}
        return _as_json(health, 200 if health["status"] == "ok" else 503)

    for path, handle, schema in service.routes:
        app.post(
            path,
            name=handle.__name__,
            description=handle.__doc__,
            responses=_STATUSES,
            openapi_extra=_taking(schema),
        )(endpoint_for(handle))
    return app


def _taking(schema: dict[str, Any]) -> dict[str, Any]:
    """Describes a body for OpenAPI, since the routes read theirs by hand, to stop at the limit."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _check_key(request: Request, key: str | None) -> None:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if key and not (
        scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), key.encode())
    ):
        message = "Send the API key in the header Authorization: Bearer KEY."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


async def _while_connected(request: Request, answering: Awaitable[Any]) -> Any:
    """Awaits the answer, and cancels it if the client leaves: nothing else can follow the body."""
    answer, leaving = asyncio.ensure_future(answering), asyncio.ensure_future(request.receive())
    leaving.add_done_callback(lambda _: answer.cancel())
    try:
        return await answer
    finally:
        leaving.cancel()


def _parse(body: bytearray) -> Any:
    try:
        return json.loads(body, strict=False, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is not UTF-8, or too deep")
        raise HTTPException(422, f"The body is not valid JSON ({reason}).") from None


def _finite(spelling: str) -> float:
    """Refuses NaN and 1e999, which Python reads but could not send back as JSON."""
    if not math.isfinite(number := float(spelling)):
        raise HTTPException(422, "The body has a number that is not finite.")
    return number


def _refusal_for(error: BaseException) -> HTTPException:
    """Returns the status and the message with which a failed request is answered."""
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, UserError):
        return HTTPException(422, error.shell_message)
    if isinstance(error, QueueFullError):
        return HTTPException(503, "The queue is full. Try again soon.", {"Retry-After": "1"})
    if isinstance(error, asyncio.CancelledError):  # Or the client has left, and reads nothing.
        return HTTPException(503, "The server is stopping.", {"Retry-After": "1"})
    # An exception's message may quote a user's text, so only its class and its place are logged.
    place = "".join(traceback.format_tb(error.__traceback__))
    _log.error("A request failed with %s:\n%s", type(error).__name__, place)
    return HTTPException(500, "The model failed on this request.")


def _as_json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    body = json.dumps(content, ensure_ascii=False).encode(errors="backslashreplace")
    return Response(body, status, headers, "application/json")


class Connection(HttpToolsProtocol):
    """An HTTP connection that closes if a request's headers come too slowly or are too large.

    uvicorn has no setting for either. Its timer for idle connections starts only after an answer,
    and any byte stops it.
    """

    _timer: asyncio.TimerHandle
    _header_bytes: int | None = None  # None outside the headers.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(_SECONDS_FOR_HEADERS, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > _MOST_HEADER_BYTES:
                self.transport.close()

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._timer.cancel()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:  # This also ends an upload that goes on after its refusal.
            self._timer = self.loop.call_later(_SECONDS_FOR_HEADERS, self.transport.close)
        super().on_response_complete()
