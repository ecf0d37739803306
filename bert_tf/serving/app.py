"""The routes, their limits and their OpenAPI schema."""

import asyncio
import json
import math
import secrets
import traceback
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

import bert_tf
from bert_tf.errors import UserError
from bert_tf.logs import get_logger
from bert_tf.serving.batcher import QueueFullError
from bert_tf.serving.service import Service

_log = get_logger(__name__)

_SECONDS_FOR_A_BODY = 30  # A stalled client must not hold up the end of the server.
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'"
)
_STATUSES: dict[int | str, dict[str, Any]] = {
    401: {"description": "The API key is missing or wrong."},
    408: {"description": "The body did not arrive in time."},
    413: {"description": "The body is too large."},
    422: {"description": "A record is bad, or there are too many."},
    503: {"description": "The queue is full. Try again soon."},
}


class _RefusedError(Exception):
    def __init__(self, status: int, message: str, **headers: str) -> None:
        self.status, self.message, self.headers = status, message, headers


def make_app(service: Service, key: str | None) -> FastAPI:
    # FastAPI's own pages of documentation load their scripts from the network.
    app = FastAPI(title="bert-tf", version=bert_tf.__version__, docs_url=None, redoc_url=None)
    page = resources.files(__package__).joinpath("page.html").read_text("utf-8")

    async def answer(request: Request, handle: Callable[[Any], Awaitable[Any]]) -> Response:
        try:
            _check_key(request, key)
            return _as_json(await handle(await _read_json(request, service.options.max_body_bytes)))
        except Exception as error:
            return _as_error(_refusal_for(error))

    @app.get("/", response_class=HTMLResponse, include_in_schema=False)
    async def show_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Says that the model is loaded, and which fields a record needs."""
        return {**service.health(), "needs_key": bool(key)}

    record = _object_of(dict.fromkeys(service.fields, {"type": "string"}), service.fields)
    records = {"type": "array", "items": record, "examples": [[service.sample]]}

    @app.post("/predict", responses=_STATUSES, openapi_extra=_taking(records))
    async def predict(request: Request) -> Response:
        """Takes a list of the records that `bert-tf predict` reads, and gives those it writes."""
        return await answer(request, service.predict)

    if service.embeds:
        fields = {
            "input": {
                "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]
            },
            "model": {"type": "string"},
            "encoding_format": {"enum": ["float", "base64"]},
        }
        body = _taking(_object_of(fields, ["input"]))

        @app.post("/v1/embeddings", responses=_STATUSES, openapi_extra=body)
        async def embeddings(request: Request) -> Response:
            """Gives each text's vector, as OpenAI's API does."""
            return await answer(request, service.embeddings)

    return app


def _object_of(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required}


def _taking(schema: dict[str, Any]) -> dict[str, Any]:
    """The routes read their bodies themselves, to stop at the limit."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _check_key(request: Request, key: str | None) -> None:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if key and not (
        scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), key.encode())
    ):
        message = "Send the API key in the header Authorization: Bearer KEY."
        raise _RefusedError(401, message, **{"WWW-Authenticate": "Bearer"})


async def _read_json(request: Request, most_bytes: int) -> Any:
    too_large = _RefusedError(413, f"The body has over {most_bytes:,} bytes. Send it in parts.")
    if int(request.headers.get("Content-Length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_SECONDS_FOR_A_BODY):
            async for part in request.stream():
                body += part
                if len(body) > most_bytes:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise _RefusedError(408, f"The body did not arrive in {_SECONDS_FOR_A_BODY} s.") from None
    try:
        return json.loads(body, strict=False, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is not UTF-8, or too deep")
        raise _RefusedError(422, f"The body is not valid JSON ({reason}).") from None


def _finite(spelling: str) -> float:
    """Python reads NaN and 1e999, but could not send them back as JSON."""
    if not math.isfinite(number := float(spelling)):
        raise _RefusedError(422, "The body has a number that is not finite.")
    return number


def _refusal_for(error: Exception) -> _RefusedError:
    if isinstance(error, _RefusedError):
        return error
    if isinstance(error, UserError):
        return _RefusedError(422, error.shell_message)
    if isinstance(error, QueueFullError):
        return _RefusedError(503, "The queue is full. Try again soon.", **{"Retry-After": "1"})
    # An exception's message may quote a user's text, so only its class and its place are logged.
    place = "".join(traceback.format_tb(error.__traceback__))
    _log.error("A request failed with %s:\n%s", type(error).__name__, place)
    return _RefusedError(500, "The model failed on this request.")


def _as_error(refusal: _RefusedError) -> Response:
    """FastAPI's clients look for `detail`, and OpenAI's for `error`."""
    content = {"detail": refusal.message, "error": {"message": refusal.message}}
    return _as_json(content, refusal.status, refusal.headers)


def _as_json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    body = json.dumps(content, ensure_ascii=False).encode(errors="backslashreplace")
    return Response(body, status, headers, "application/json")
