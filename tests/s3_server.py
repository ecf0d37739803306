"""moto's S3 on loopback, behind a gate that counts bytes, checks the key and fails on request."""

import contextlib
import logging
import threading
import uuid

import httpx2
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from bert_tf.base import files


def _error(status, code):
    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status)


class S3Server:
    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._one_at_a_time = threading.Lock()  # moto's objects are not safe among threads.
        self.sent_bytes = 0
        # Gets each request, and may return a status with which to fail it.
        self.fault = lambda request: None

    @contextlib.contextmanager
    def running(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield self
        server.shutdown()

    def put_nothing(self, path):
        httpx2.put(f"{self.url}/{path}", trust_env=False).raise_for_status()

    def new_bucket(self):
        self.put_nothing(name := uuid.uuid4().hex)
        return files.named_path(f"s3://{name}")

    def _answer(self, environ, start_response):
        request = Request(environ, shallow=True, populate_request=False)
        if "Credential=wrong" in request.headers.get("Authorization", ""):
            response = _error(403, "InvalidAccessKeyId")
        elif status := self.fault(request):
            Request(environ).get_data()
            response = _error(status, "InternalError" if status >= 500 else "InvalidRequest")
        else:
            with self._one_at_a_time:
                response = Response.from_app(self._moto, environ, buffered=True)
            self.sent_bytes += len(response.data)
        return response(environ, start_response)
