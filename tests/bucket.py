"""An S3 server on 127.0.0.1, which logs its requests and can be made slow or faulty.

with serve() as server:
    bucket = server.bucket()
    url = bucket.upload(folder, "corpus")
    bucket.fail("cut", times=2, when=lambda request: request.key.endswith(".wav"))
"""

import itertools
import logging
import math
import os
import socket
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

ERRORS = {"500": "InternalError", "503": "SlowDown", "403": "AccessDenied"}
PASSING_FAULTS = ("500", "503", "drop", "cut", "short")


class Request(NamedTuple):
    """`method` is LIST for a listing. `key` is relative to `Bucket.url`. `range` is None or (start, end), end open."""

    method: str
    key: str
    range: tuple | None


class Bucket:
    """One test's prefix, in a bucket of its own. Uploads and downloads bypass the log, the delay and the faults."""

    def __init__(self, backend, name):
        self.backend, self.name, self.url = backend, name, f"s3://{name}/data"
        self.log, self.delay = [], 0.0
        self._faults, self._lock = [], threading.Lock()
        backend.create_bucket(name, "us-east-1")

    def upload(self, folder, name):
        """Copy a local folder to `url`/`name`, and return that URL."""
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.write(f"{name}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{name}"

    def write(self, name, content):
        """Make the object `url`/`name`, and return that URL."""
        self.backend.put_object(self.name, f"data/{name}", content)
        return f"{self.url}/{name}"

    def download(self, url, folder):
        """Copy all that is below a URL to a local folder, and return the folder."""
        prefix = url.removeprefix(f"s3://{self.name}/").rstrip("/") + "/"
        for key in list(self.backend.get_bucket(self.name).keys):
            if key.startswith(prefix) and (found := self.backend.get_object(self.name, key)):
                path = Path(folder) / key.removeprefix(prefix)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(found.value)
        return Path(folder)

    def fail(self, fault, times=math.inf, when=lambda request: True):
        """Spoil the next `times` requests for which `when` holds.

        "500", "503" and "403" are S3's errors; "drop" closes the connection with no reply, and "mute" does so after
        carrying the request out. Only for a GET of an object: "cut" closes it half-way through the body, and "short"
        sends half the body as if that were all. A function holds the request up for as long as it runs.
        """
        assert callable(fault) or fault in (*PASSING_FAULTS, "403", "mute")
        self._faults.append([fault, times, when])

    def heal(self):
        self._faults.clear()

    def _note(self, request):
        """Log a request, and say how to spoil it."""
        with self._lock:
            self.log.append(request)
            for entry in self._faults:
                fault, times, when = entry
                if times > 0 and (request.method == "GET" or fault not in ("cut", "short")) and when(request):
                    entry[1] -= 1
                    return fault
        return None


class Server:
    """WSGI middleware round moto's S3."""

    def __init__(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends

        self.app, self.backend = create_backend_app("s3"), s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self.buckets, self.numbers = {}, itertools.count()

    def bucket(self):
        name = f"bucket-{next(self.numbers)}"
        self.buckets[name] = Bucket(self.backend, name)
        return self.buckets[name]

    def __call__(self, environ, start_response):
        from werkzeug import Request as Incoming
        from werkzeug import Response

        incoming = Incoming(environ)
        name, _, key = incoming.path[1:].partition("/")
        fault = None
        if bucket := self.buckets.get(name):
            method = "LIST" if incoming.method == "GET" and not key else incoming.method
            key = (key or incoming.args.get("prefix", "")).removeprefix("data/")
            fault = bucket._note(Request(method, key, incoming.range.ranges[0] if incoming.range else None))
            time.sleep(bucket.delay)
        if callable(fault):
            fault()
            fault = None
        if fault in ERRORS:
            incoming.get_data()
            body = f"<Error><Code>{ERRORS[fault]}</Code><Message>{ERRORS[fault]}</Message></Error>"
            return Response(body, int(fault), mimetype="application/xml")(environ, start_response)
        reply = None if fault == "drop" else Response.from_app(self.app, environ, buffered=True)
        if fault in ("drop", "mute"):
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionAbortedError
        if fault and reply.status_code < 300:
            body = reply.get_data()
            reply.set_data(body[: len(body) // 2])
            if fault == "cut":
                reply.content_length = len(body)
            else:
                for header in [header for header, _ in reply.headers if "checksum" in header.lower()]:
                    del reply.headers[header]
        start_response(reply.status, reply.headers.to_wsgi_list())
        return reply.iter_encoded()


@contextmanager
def serve():
    """Run a server, with the environment set so that this process and its children reach it and nothing else."""
    from moto.moto_server.werkzeug_app import MotoRequestHandler
    from werkzeug.serving import ThreadedWSGIServer

    class Listener(ThreadedWSGIServer):
        request_queue_size = 1024

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    listener = Listener("127.0.0.1", 0, server, MotoRequestHandler)
    threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True).start()
    foreign = ("AWS_", "FSSPEC_", "BOTO_")
    kept = {k: v for k, v in os.environ.items() if not k.startswith(foreign) and not k.lower().endswith("_proxy")}
    ours = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "FSSPEC_CONFIG_DIR": str(Path(os.devnull) / "none"),
        "NO_PROXY": "127.0.0.1",
    }
    with mock.patch.dict(os.environ, kept | ours, clear=True), mock.patch.dict("fsspec.config.conf", clear=True):
        try:
            yield server
        finally:
            listener.shutdown()
