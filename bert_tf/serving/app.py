"""Puts a service behind HTTP: its routes with their key and their errors, and its two pages."""

import asyncio
import json
import math
import secrets
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from importlib import resources
from typing import Any

import prometheus_client
from fastapi import Depends, FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

import bert_tf
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.serving import schemas
from bert_tf.serving.batcher import QueueFullError
from bert_tf.serving.connection import Bodies, while_connected
from bert_tf.serving.options import KEY_VARIABLE
from bert_tf.serving.service import Route, Service

_log = get_logger(__name__)

_Endpoint = Callable[[Request], Awaitable[Response]]

_PAGE_POLICY = "default-src 'self'; img-src 'self' data:; form-action 'none'; base-uri 'none'"
_DOCS_POLICY = "default-src 'self' 'unsafe-inline'; img-src 'self' data:"
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
# Each status's code for OpenAI's clients, and its meaning.
_ERRORS = {
    400: ("invalid_request", "The body is bad, or the request is too much work."),
    401: ("invalid_api_key", "The API key is missing or wrong."),
    404: ("not_found", "There is no such route or model."),
    408: ("request_timeout", "The body did not arrive in time."),
    413: ("request_too_large", "The body is too large."),
    422: ("invalid_request", "The body is bad, or the request is too much work."),
    500: ("model_failed", "The model failed on this request."),
    503: ("unavailable", "The server is full, or is stopping. Try again soon."),
}
# This only describes the key. `_check_key` checks it, so that the metrics count refusals too.
_BEARER = HTTPBearer(description=f"The server's {KEY_VARIABLE}, if it has one.", auto_error=False)


def make_app(service: Service, key: str | None) -> FastAPI:
    """Returns the routes. With a `key`, all but the pages and `/health` ask for it."""
    # Every address is relative, since a proxy may put the server under a path of its own.
    app = FastAPI(
        title=f"bert-tf: {service.name}",
        version=bert_tf.__version__,
        servers=[{"url": "."}],
        docs_url=None,
        redoc_url=None,
        exception_handlers={HTTPException: _refusal},
    )

    def add(path: str, respond: _Endpoint, statuses: list[int], **about: Any) -> None:
        async def endpoint(request: Request) -> Response:
            started = time.monotonic()
            try:
                _check_key(request, key)
                response = await respond(request)
            except (Exception, asyncio.CancelledError) as error:
                response = await _refusal(request, error)
            service.metrics.count_request(path, response.status_code, time.monotonic() - started)
            return response

        errors: dict[int | str, dict[str, Any]] = {
            status: {"description": _ERRORS[status][1], "model": schemas.Error}
            for status in sorted([401, *statuses])
        }
        about = {"name": respond.__name__, "description": respond.__doc__, **about}
        app.add_api_route(
            path, endpoint, dependencies=[Depends(_BEARER)], responses=errors, **about
        )

    bodies = Bodies(service.options.max_body_bytes)
    for route in service.routes:
        content = {"application/json": {"schema": route.body, "example": route.example}}
        add(
            route.path,
            _posting(route, bodies),
            [_bad_input_status(route.path), 408, 413, 500, 503],
            methods=["POST"],
            name=route.handle.__name__,
            description=route.handle.__doc__,
            response_model=route.answer,
            # FastAPI cannot describe a body that is read by hand, to stop at the limit.
            openapi_extra={"requestBody": {"required": True, "content": content}},
        )

    own = {"id": service.name, "object": "model", "created": int(time.time()), "owned_by": "you"}

    async def list_models(request: Request) -> Response:
        """Lists the one model, as OpenAI's API does."""
        return _as_json({"object": "list", "data": [own]})

    async def get_model(request: Request) -> Response:
        if request.path_params["name"] != service.name:
            raise HTTPException(404, f"This server's one model is {service.name}.")
        return _as_json(own)

    async def metrics(request: Request) -> Response:
        """Counts requests, their delay, the queue and the batches, for Prometheus."""
        counts = prometheus_client.generate_latest(service.metrics.registry)
        return Response(counts, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    add("/v1/models", list_models, [], response_model=schemas.Models)
    add("/v1/models/{name:path}", get_model, [404], include_in_schema=False)
    add("/metrics", metrics, [], response_class=PlainTextResponse)

    overloaded = {"description": "The server is overloaded.", "model": schemas.Health}

    @app.get("/health", response_model=schemas.Health, responses={503: overloaded})
    async def health() -> Response:
        """Says whether a small request would be answered soon, and which fields a record needs."""
        health = {**service.health(), "needs_key": bool(key)}
        return _as_json(health, 200 if health["status"] == "ok" else 503)

    _add_pages(app, service, bool(key))
    return app


def _add_pages(app: FastAPI, service: Service, needs_key: bool) -> None:
    """Adds the page for trying the model, and the one for its API. Neither needs a network."""
    model = {
        "name": service.name,
        "task": service.task,
        "fields": service.fields,
        "optionalFields": service.optional_fields,
        "sample": service.sample,
        "routes": [route.path for route in service.routes],
        "needsKey": needs_key,
    }
    folder = resources.files(__package__) / "page"
    parts = {file.name: file.read_text("utf-8") for file in folder.iterdir()}
    parts["model.js"] = f"export default {json.dumps(model)};"

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse(parts["index.html"], headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/page/{name}", include_in_schema=False)
    async def page_part(name: str) -> Response:
        if name not in parts:
            raise HTTPException(404)
        return Response(parts[name], media_type=_MEDIA_TYPES[name.rpartition(".")[2]])

    app.mount("/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        response = get_swagger_ui_html(
            openapi_url="openapi.json",
            title="bert-tf's API",
            swagger_js_url="swagger/swagger-ui-bundle.js",
            swagger_css_url="swagger/swagger-ui.css",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"tryItOutEnabled": True},
        )
        response.headers["Content-Security-Policy"] = _DOCS_POLICY
        return response


def _posting(route: Route, bodies: Bodies) -> _Endpoint:
    async def respond(request: Request) -> Response:
        async with bodies.holding(request) as body:
            return _as_json(await while_connected(request, route.handle(_parse(body), len(body))))

    return respond


def _check_key(request: Request, key: str | None) -> None:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if key and not (
        scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), key.encode())
    ):
        message = "Send the API key in the header Authorization: Bearer KEY."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _parse(body: bytearray) -> Any:
    try:
        return json.loads(body, strict=False, parse_constant=_finite, parse_float=_finite)
    except UserError:
        raise
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", "it is not UTF-8, or too deep")
        raise UserError(f"The body is not valid JSON ({reason}).") from None


def _finite(spelling: str) -> float:
    """Refuses NaN and 1e999, which Python reads but could not send back as JSON."""
    if not math.isfinite(number := float(spelling)):
        raise UserError("The body has a number that is not finite.")
    return number


def _bad_input_status(path: str) -> int:
    """Returns 400 where the API is that of OpenAI or Cohere, whose clients expect it."""
    return 400 if path.startswith("/v1/") else 422


async def _refusal(request: Request, error: BaseException) -> Response:
    """Returns the answer to a request that has failed."""
    refusal = _as_http_error(error, request.scope["path"])
    status, message = refusal.status_code, refusal.detail
    reason = {
        "message": message,
        "type": "invalid_request_error" if status < 500 else "server_error",
        "param": error.field if isinstance(error, schemas.FieldError) else None,
        "code": _ERRORS.get(status, _ERRORS[400])[0],
    }
    return _as_json({"detail": message, "error": reason}, status, refusal.headers)


def _as_http_error(error: BaseException, path: str) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, UserError):
        return HTTPException(_bad_input_status(path), error.shell_message)
    if isinstance(error, QueueFullError):
        return HTTPException(503, "The queue is full. Try again soon.", {"Retry-After": "1"})
    if isinstance(error, asyncio.CancelledError):
        return HTTPException(503, "The server is stopping.", {"Retry-After": "1"})
    # An exception's message may quote a user's text, so only its class and its place are logged.
    place = "".join(traceback.format_tb(error.__traceback__))
    _log.error("A request failed with %s:\n%s", type(error).__name__, place)
    return HTTPException(500, _ERRORS[500][1])


def _as_json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    body = json.dumps(content, ensure_ascii=False).encode(errors="backslashreplace")
    return Response(body, status, headers, "application/json")
