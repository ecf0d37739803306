"""Takes the port, loads the model, and serves it until a signal comes."""

import contextlib
import importlib.util
import ipaddress
import os
import socket
import sys
from typing import TYPE_CHECKING

from bert_tf.base import logs, startup
from bert_tf.base.errors import StoppedBySignal, UserError
from bert_tf.serving.options import KEY_VARIABLE, ServeOptions

if TYPE_CHECKING:
    import uvicorn

    from bert_tf.serving.service import Service

_log = logs.get_logger(__name__)

_EXTRA = ("fastapi", "fastapi_offline", "httptools", "prometheus_client", "uvicorn")
_BACKLOG = 2048
_SECONDS_TO_TAKE_AN_ANSWER = 30


def run(options: ServeOptions) -> None:
    """Serves until SIGTERM or Ctrl-C. The port is taken before the model is read."""
    if not all(map(importlib.util.find_spec, _EXTRA)):
        raise UserError("serve needs more packages. In bert-tf's folder: pip install '.[serve]'")
    from bert_tf.serving.index_service import IndexService
    from bert_tf.serving.model_service import ModelService

    key = os.environ.get(KEY_VARIABLE)
    if key is not None and not key.strip():
        raise UserError(f"{KEY_VARIABLE} is set but empty. Give it a key, or unset it.")
    with _listen(options.host, options.port) as listener:
        if options.prediction.loading.precision == "float32":  # Only oneDNN makes bfloat16 fast.
            startup.prefer_flat_memory()
        service = IndexService(options) if options.index else ModelService(options)
        service.warm_up()
        host, port, *_ = listener.getsockname()
        if not (key or ipaddress.ip_address(host).is_loopback):
            _log.warning("Anyone who reaches %s can use the model. Set %s.", host, KEY_VARIABLE)
        server = _server_for(service, key and key.strip())
        shown = f"[{host}]" if ":" in host else host
        _log.info(
            "Serving %s at http://%s:%d", options.index or options.prediction.model, shown, port
        )
        # Warnings would be about clients' inputs. uvicorn passes a signal on once it has stopped.
        with (
            logs.muted(),
            logs.muted("uvicorn"),
            contextlib.suppress(StoppedBySignal, KeyboardInterrupt),
        ):
            server.run([listener])
        _log.info("Stopped.")
    if service.batcher.is_running:
        os._exit(0)  # Python would wait for the batch, and one that generates can take minutes.


def _server_for(service: "Service", key: str | None) -> "uvicorn.Server":
    import uvicorn

    from bert_tf.serving.app import make_app
    from bert_tf.serving.connection import Connection

    config = uvicorn.Config(
        make_app(service, key),
        http=Connection,
        log_config=None,
        access_log=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=service.options.shutdown_seconds,
    )
    return uvicorn.Server(config)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise UserError(
            f"Cannot listen on {host}, port {port}: {reason}. Give another --port or --host."
        ) from None
    # Connections inherit it. Without it each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A client that stops reading would keep its answer in memory, and the server from ending.
    if sys.platform == "linux":
        milliseconds = 1000 * _SECONDS_TO_TAKE_AN_ANSWER
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener
