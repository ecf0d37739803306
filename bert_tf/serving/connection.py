"""Reads requests from clients that may be slow, send too much, or leave."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable
from typing import Any

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from bert_tf.serving.batcher import QueueFullError

_SECONDS_FOR_HEADERS, _SECONDS_FOR_A_BODY = 10, 30
_MOST_HEADER_BYTES = 65_536
# All requests together may hold so many bodies of the largest size. A small one always has room.
_LARGEST_BODIES = 16
_SMALL_BODY_BYTES = 65_536
_CLIENT_LEFT = 499  # As nginx has it. Only the metrics see this status.


class Bodies:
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


async def while_connected(request: Request, answering: Awaitable[Any]) -> Any:
    """Awaits the answer, and cancels it if the client leaves: nothing else can follow the body."""
    answer, leaving = asyncio.ensure_future(answering), asyncio.ensure_future(request.receive())
    leaving.add_done_callback(lambda _: answer.cancel())
    try:
        return await answer
    except asyncio.CancelledError:
        if leaving.done():
            raise HTTPException(_CLIENT_LEFT, "The client has left.") from None
        raise
    finally:
        leaving.cancel()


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
